/* What follows when an engine fails: its requests' answers, back-off, and the allocator's cap. */
#include "admission/core/internal.h"

enum {
    CAP_LIFE_MS = 60000,
    FIRST_PAUSE_MS = 5000,
    PAUSE_MAX_MS = 59000, /* the SDKs ignore a longer Retry-After */
    PAUSE_DOUBLINGS_MAX = 4,
    STABLE_AFTER_MS = 30000, /* an engine that served this long starts the crash count afresh */
    FIRST_BACKOFF_MS = 500,
    BACKOFF_DOUBLINGS_MAX = 7, /* 64 s */
    BAD_FILE_MEMORY_MS = 5000, /* so that a burst of requests starts one engine, not one each */
};

static int64_t shortfall_bytes(const struct holder *holder, const struct engine_failure *failure,
                               enum side side)
{
    if (failure->refused_bytes > 0)
        return failure->refused_bytes;
    return MAX(need_side_bytes(holder->need, side) - need_side_bytes(holder->peak, side), 1);
}

/* The GPU's refusal harms nobody, and may have ended unseen, so the first costs no pause. Running
 * out of host memory can kill other programs. */
static int64_t next_pause_ms(const struct core *core, const struct holder *holder, enum side side)
{
    if (side == SIDE_HOST)
        return PAUSE_MAX_MS;
    struct refusal_run *run = &holder->run.model->refused;
    uint64_t key = holder->run.launched->key;
    if (run->key != key || core->now_ms - run->last_ms > 2 * (int64_t)CAP_LIFE_MS)
        *run = (struct refusal_run){.key = key};
    run->last_ms = core->now_ms;
    int doublings = MIN(run->count - 1, PAUSE_DOUBLINGS_MAX);
    run->count++;
    return doublings < 0 ? 0 : MIN(FIRST_PAUSE_MS << doublings, PAUSE_MAX_MS);
}

static struct allocation_refusal refusal_met(const struct core *core, const struct holder *holder,
                                             const struct engine_failure *failure)
{
    bool device = failure->on_device && holder->need.device_bytes > 0;
    enum side side = device ? SIDE_DEVICE : SIDE_HOST;
    struct budget budget = core_budget(core, false);
    struct charge own = ledger_refund(&budget, holder);
    int64_t baseline_bytes = budget_side_headroom(&budget, side, &own).bytes;
    if (!holder->run.loaded)
        baseline_bytes = MIN(baseline_bytes, holder->run.admitted_headroom_bytes[side]);
    struct allocator_cap cap = {.active = true,
                                .refused_need_bytes = need_side_bytes(holder->need, side),
                                .short_bytes = shortfall_bytes(holder, failure, side),
                                .baseline_bytes = baseline_bytes};
    return (struct allocation_refusal){.side = side, .cap = cap, .need = holder->need};
}

static void set_cap(struct core *core, const struct holder *holder,
                    const struct allocation_refusal *refusal)
{
    enum side side = refusal->side;
    core->caps[side] = refusal->cap;
    core->cap_ends_ms[side] = core->now_ms + CAP_LIFE_MS;
    core->cap_yields_ms[side] = core->now_ms + next_pause_ms(core, holder, side);
}

void engine_failure_refuse(struct core *core, struct request *request, struct model *model,
                           const char *words)
{
    struct asker asker = loads_engine_asker(model, model->last_refusal.need);
    request->forecast = (struct forecast){0};
    room_forecast_refused(core, &asker, &model->last_refusal, &request->forecast);
    refusal_word(core, request, request->ask.spec->id);
    if (*words) {
        fault_set(&request->fault, FAULT_NO_ROOM, "%s; %s", request->fault.message, words);
        COPY_TEXT(request->fault.param, "model");
    }
    int64_t rest_ms = MIN(model->retry_at_ms - core->now_ms, PAUSE_MAX_MS);
    request->retry_after_s = (int32_t)MAX(request->retry_after_s, (rest_ms + 999) / 1000);
    request_fail(core, request);
}

static void back_off(struct core *core, const struct holder *holder)
{
    struct model *model = holder->run.model;
    enum fault_kind kind = model->failure.kind;
    if (kind == FAULT_BAD_FILE || kind == FAULT_INVALID) {
        model->retry_at_ms = core->now_ms + BAD_FILE_MEMORY_MS;
        return;
    }
    if (holder->run.loaded && core->now_ms - holder->run.ready_ms >= STABLE_AFTER_MS)
        model->crashes = 0;
    /* The first crash costs nothing: the next request loads it again at once. */
    int doublings = MIN(model->crashes - 1, BACKOFF_DOUBLINGS_MAX);
    model->retry_at_ms = core->now_ms + (doublings < 0 ? 0 : FIRST_BACKOFF_MS << doublings);
    model->crashes++;
}

void engine_failure_handle(struct core *core, struct holder *holder,
                           const struct engine_failure *failure, bool oom_killed)
{
    struct model *model = holder->run.model;
    const char *id = holder_name(holder);
    bool no_room = oom_killed || failure->fault.kind == FAULT_NO_ROOM;
    struct fault cause = failure->fault;
    if (cause.kind == FAULT_BAD_FILE && !holder->run.loaded && model->spec->ollama.is_stored)
        fault_set(&cause, cause.kind, "%.700s. " OLLAMA_FORM_ADVICE, cause.message);
    model->failure = cause;
    model->lost |= holder->run.loaded || holder->run.reshaped;
    if (oom_killed)
        fault_set(&model->failure, FAULT_NO_ROOM, "the kernel killed it for lack of memory");
    note(core, EVENT_FAILED, id, "the engine of '%s' failed: %s", id, model->failure.message);
    if (no_room)
        model->last_refusal = refusal_met(core, holder, failure);
    /* A cap refuses and evicts others, so it takes more than what an unknown program prints. */
    if (oom_killed || (no_room && !failure->quotes_command))
        set_cap(core, holder, &model->last_refusal);
    else
        back_off(core, holder);
    /* A smaller shape may yet fit, and those who wait for the load go on waiting for that. */
    bool again = no_room && !holder->run.loaded && reshape_has_extra(holder) && !model->holder;
    if (again) {
        reshape_begin(core, holder, holder->run.step + 1);
        model->reshape.refused = true;
    }

    for (struct request *request = TAILQ_FIRST(&core->requests), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->holder != holder)
            continue;
        if (again) {
            request->holder = NULL;
        } else if (no_room) {
            engine_failure_refuse(core, request, model,
                                  failure->quotes_command ? cause.message : "");
        } else {
            request->fault = cause;
            request_fail(core, request);
        }
    }
}

void engine_failure_lift_caps(struct core *core)
{
    if (!core->caps[SIDE_DEVICE].active && !core->caps[SIDE_HOST].active)
        return;
    struct budget budget = core_budget(core, false);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        if (core->now_ms >= core->cap_ends_ms[side] ||
            budget_cap_short_bytes(&budget, side, &(struct charge){0}) <= 0)
            core->caps[side].active = false;
}

bool engine_failure_yield_caps(struct core *core)
{
    bool lifted = false;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        if (core->caps[side].active && core->now_ms >= core->cap_yields_ms[side]) {
            core->caps[side].active = false;
            lifted = true;
        }
    }
    return lifted;
}

int64_t engine_failure_pause_left_ms(const struct core *core)
{
    int64_t left_ms = 0;
    for (enum side side = 0; side < SIDE_COUNT; side++)
        if (core->caps[side].active)
            left_ms = MAX(left_ms, core->cap_yields_ms[side] - core->now_ms);
    return left_ms;
}
