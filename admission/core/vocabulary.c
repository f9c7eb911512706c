/* Requests that only tokenize. A loaded model serves them. Otherwise an engine with only the
 * model's vocabulary does, in room that is free: nothing is ever evicted for it, and it is the
 * first to go when its room is wanted. */
#include "admission/core/internal.h"

enum {
    LINGER_MS = 10000 /* clients count in bursts, and a large vocabulary takes a second to open */
};

static struct model *running_vocabulary(const struct core *core, uint64_t key)
{
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_live(core->holders[i]) && holder_is_vocabulary(core->holders[i]) &&
            core->holders[i]->run.model->spec->key == key)
            return core->holders[i]->run.model;
    return NULL;
}

static void move_to(struct core *core, struct request *request, struct model *vocabulary)
{
    vocabulary->users++;
    model_release(core, request->model);
    request->model = vocabulary;
}

static bool is_count_needless(const struct core *core, const struct request *request)
{
    if (request->ask.doubt == PROMPT_DOUBT_NONE)
        return false;
    bool may_evict = false;
    for (size_t i = 0; i < core->holder_count; i++) {
        const struct holder *holder = core->holders[i];
        if (!holder_is_live(holder) || holder_is_vocabulary(holder))
            continue;
        if (holder->run.model == request->model)
            return true;
        may_evict = true;
    }
    return request->ask.doubt == PROMPT_DOUBT_SLIGHT && !may_evict;
}

bool vocabulary_join(struct core *core, struct request *request)
{
    if (is_count_needless(core, request)) {
        request_finish(core, request);
        return true;
    }
    if (request_join(core, request))
        return true;
    struct model *vocabulary = running_vocabulary(core, request->model->spec->key);
    if (!vocabulary || vocabulary->holder->run.draining)
        return false;
    move_to(core, request, vocabulary);
    return request_join(core, request);
}

static void start(struct core *core, struct request *request, struct need need,
                  const struct verdict *verdict)
{
    struct model *vocabulary = model_create_vocabulary(core, request->ask.spec);
    if (!vocabulary) {
        fault_no_memory(&request->fault);
        request_fail(core, request);
        return;
    }
    move_to(core, request, vocabulary);
    struct engine_order order = {.context = CONTEXT_UNKNOWN, .need = need};
    if (engines_start(core, request, order, verdict) < 0)
        request_fail(core, request);
}

/* Whether the model will soon be loaded, or the room will soon be free. */
static bool is_worth_waiting(const struct core *core, const struct request *request,
                             const struct asker *asker)
{
    const struct holder *holder = request->model->holder;
    struct budget budget = core_budget(core, false);
    struct charge returning = room_returning(core, &budget);
    return (holder && holder_is_starting(holder)) ||
           budget_decide(&budget, &asker->demand, &returning).outcome == OUTCOME_FITS;
}

static void refuse(struct core *core, struct request *request, const struct asker *asker)
{
    struct forecast *forecast = &request->forecast;
    room_forecast_as_is(core, asker, forecast);
    forecast->is_estimate = forecast->verdict.bound_by == TERM_ALLOCATOR;
    /* Idle models may stay for ever, and nothing here evicts them. */
    if (!ledger_awaits_reading(core, &forecast->verdict) && !ledger_lease_count(core) &&
        room_with_idle(core, asker).outcome == OUTCOME_FITS)
        forecast->verdict.retryable = false;
    refusal_send(core, request, asker->name);
}

void vocabulary_step(struct core *core, struct request *request, const struct set_aside *aside)
{
    const struct model_spec *spec = request->ask.spec;
    if (vocabulary_join(core, request) || running_vocabulary(core, spec->key))
        return;
    struct vocabulary_name name = vocabulary_name_of(spec);
    struct asker asker = {
        .name = name.text,
        .demand.need = engine_vocabulary_need(spec->info.token_count, spec->info.merge_count),
        .priority = spec->settings->priority};
    struct verdict verdict = room_as_is(core, &asker, aside);
    if (verdict.outcome == OUTCOME_FITS)
        start(core, request, asker.demand.need, &verdict);
    else if (request->ask.doubt != PROMPT_DOUBT_NONE)
        request_finish(core, request);
    else if (!is_worth_waiting(core, request, &asker))
        refuse(core, request, &asker);
}

struct vocabulary_name vocabulary_name_of(const struct model_spec *spec)
{
    struct vocabulary_name name;
    (void)snprintf(name.text, sizeof name.text, "%s (vocabulary)", spec->id);
    return name;
}

bool vocabulary_is_wanted(const struct core *core, const struct holder *vocabulary)
{
    for (size_t i = 0; i < core->holder_count; i++) {
        const struct holder *holder = core->holders[i];
        if (holder_is_in(holder, RUN_READY) && !holder_is_vocabulary(holder) &&
            !holder->run.draining && holder->run.launched->key == vocabulary->run.launched->key)
            return false;
    }
    return core->now_ms - vocabulary->run.last_used_ms < LINGER_MS;
}
