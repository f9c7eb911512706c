/* Checks the core's decisions against the world's own account, with none of its arithmetic. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/sim.h"

enum {
    ANSWER_WITHIN_MS = 900000,
    SETTLED_AFTER_MS = 10000,
};

/* The only request that waited for room when the pass began, if the world then stood still. */
static const struct request *lone_asker;

void violation(const char *kind, const char *format, ...)
{
    printf("%s: ", kind);
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    printf(" (at %" PRId64 " ms, event %" PRId64 ")\n", world.now_ms, world.tally.events);
    fflush(stdout);
    _Exit(1);
}

static void add(struct need *sum, struct need part, int factor)
{
    sum->device_bytes += factor * part.device_bytes;
    sum->host_bytes += factor * part.host_bytes;
}

/* Engines that will go on, and leases. A dead holder's lease counts if `dead_too`. */
static struct need promises(bool dead_too)
{
    struct need sum = {0};
    for (int i = 0; i < ENGINES_MAX; i++)
        if (world.engines[i].phase != PHASE_UNUSED && world.engines[i].phase < PHASE_ENDING)
            add(&sum, world.engines[i].promised, 1);
    for (size_t i = SIM_CLIENTS; i < COUNT_OF(world.clients); i++)
        if (dead_too || !world.clients[i].dead)
            add(&sum, world.clients[i].promised, 1);
    return sum;
}

static struct need leaving(void)
{
    struct need sum = {0};
    for (int i = 0; i < ENGINES_MAX; i++)
        if (world.engines[i].phase >= PHASE_ENDING)
            add(&sum, world.engines[i].actual, 1);
    return sum;
}

/* By how much `ours` passes the tightest limit, beside the neighbour and `other`. GTT is no limit
 * to a decision on what is not `on_device`. */
static int64_t excess_bytes(struct need ours, struct need other, bool on_device)
{
    int64_t limit_bytes = world.config.memory_limit_bytes;
    int64_t over_bytes = limit_bytes < 0 ? INT64_MIN : need_total_bytes(ours) - limit_bytes;
    add(&ours, other, 1);
    add(&ours, world.neighbour_when_read, 1);
    over_bytes = MAX(over_bytes, need_total_bytes(ours) + SYSTEM_BYTES +
                                     world.config.host_reserve_bytes - RAM_BYTES);
    if (!on_device)
        return over_bytes;
    return MAX(over_bytes, ours.device_bytes + world.config.gpu_reserve_bytes - world.gtt_bytes);
}

void oracle_admitted(bool on_device)
{
    const struct readings *read = &world.sample.readings;
    if (read->host.state == READING_LATE || (on_device && read->gtt.state == READING_LATE))
        violation("admission on a late counter", "of source %d", (int)world.late_source);
    /* An engine that takes no requests cannot grow. */
    struct need ours = promises(false);
    bool borrowed = false;
    for (const struct engine *engine = world.engines; engine < world.engines + ENGINES_MAX;
         engine++) {
        if (engine->phase != PHASE_READY || !engine->owner->run.borrower)
            continue;
        add(&ours, engine->promised, -1);
        add(&ours, engine->actual, 1);
        borrowed = true;
    }
    world.tally.loans += borrowed;
    int64_t over_bytes = excess_bytes(ours, leaving(), on_device);
    if (over_bytes > 0)
        violation("over-commit", "%" PRId64 " bytes", over_bytes);
}

void oracle_started(const struct engine *engine)
{
    for (const struct engine *other = world.engines; other < world.engines + ENGINES_MAX; other++)
        if (other->phase != PHASE_UNUSED && other->phase < PHASE_ENDING &&
            other->model->spec.key == engine->model->spec.key &&
            other->vocabulary_only == engine->vocabulary_only)
            violation("second copy", "%s has the engine of %s", engine->model->spec.id,
                      other->model->spec.id);
}

/* The strongest claim that any name of its load has on it. */
static struct model_settings claim_on(const struct engine *engine)
{
    struct model_settings claim = {.priority = INT32_MIN};
    for (const struct sim_model *name = world.models; name < world.models + SIM_MODELS; name++) {
        if (name->removed || name->spec.key != engine->model->spec.key)
            continue;
        claim.pinned |= name->settings.pinned;
        claim.priority = MAX(claim.priority, name->settings.priority);
    }
    return claim;
}

static bool may_evict(const struct engine *engine, int32_t priority)
{
    if (engine->phase != PHASE_READY)
        return false;
    if (engine->vocabulary_only)
        return true;
    struct model_settings claim = claim_on(engine);
    bool held = world.now_ms - engine->last_used_ms < world.config.priority_hold_ms;
    return engine->users == 0 && !claim.pinned && !(held && claim.priority > priority);
}

void oracle_stopped(struct engine *engine)
{
    const struct events *events = &world.core->events;
    if (engine->users > 0)
        violation("cut off", "%s was answering", engine->model->spec.id);
    const struct reshape *reshape = &engine->owner->run.model->reshape;
    world.tally.shrunk += reshape->pending && reshape->step > engine->owner->run.step;
    world.tally.regrown += reshape->pending && reshape->step < engine->owner->run.step;
    const struct event *last = &events->ring[(events->count - 1) % EVENTS_MAX];
    if (last->kind != EVENT_EVICTING || last->at_ms != world.now_ms ||
        strcmp(last->name, holder_name(engine->owner)) != 0)
        return;
    if (claim_on(engine).pinned && !engine->vocabulary_only)
        violation("pointless eviction", "%s is pinned", engine->model->spec.id);
    world.evicted[world.evicted_count++] = engine;
    world.tally.evicted++;
}

static struct need basic_need(const struct sim_model *model)
{
    return model->plan.steps[model->spec.options.smaller_count].total;
}

/* What it has beyond its basic shape, and must give up when it is idle. */
static struct need idle_extra(const struct engine *engine)
{
    struct need extra = {0};
    if (engine->phase != PHASE_READY || engine->users > 0 || engine->vocabulary_only ||
        engine->promised.device_bytes <= basic_need(engine->model).device_bytes)
        return extra;
    add(&extra, engine->promised, 1);
    add(&extra, basic_need(engine->model), -1);
    return extra;
}

/* Of the models between two shapes, other than `but`: their next shapes, or their basic ones. */
static struct need between_shapes(const struct sim_model *but, bool basic)
{
    struct need sum = {0};
    const struct model *model;
    TAILQ_FOREACH (model, &world.core->models, link) {
        const struct sim_model *own = (const struct sim_model *)model->spec;
        if (model->reshape.pending && (!but || own->spec.key != but->spec.key))
            add(&sum, basic ? basic_need(own) : own->plan.steps[model->reshape.step].total, 1);
    }
    return sum;
}

/* The least that would serve a request, or the most that it may evict for. */
static struct need need_of(const struct request *request, bool most)
{
    const struct sim_model *model = (const struct sim_model *)request->ask.spec;
    if (request->ask.kind == REQUEST_TOKENIZE)
        return engine_vocabulary_need(model->spec.info.token_count, 0);
    if (model)
        return model->spec.options.min_context && !most
                   ? model->plan.steps[model->plan.step_count - 1].total
                   : basic_need(model);
    struct need need = {request->ask.lease.device_bytes, MAX(request->ask.lease.host_bytes, 0)};
    need.device_bytes -= ((const struct client *)request)->promised.device_bytes;
    return need;
}

static int32_t priority_of(const struct request *request)
{
    return request->ask.spec ? request->ask.spec->settings->priority : 0;
}

/* True if the core's view may rightly differ from the world's. */
static bool is_blurred(void)
{
    bool blurred = world.changed_ms >= world.sample_began_ms || world_is_late() ||
                   world.core->caps[SIDE_DEVICE].active || world.core->caps[SIDE_HOST].active;
    for (size_t i = SIM_CLIENTS; i < COUNT_OF(world.clients); i++)
        blurred |= world.clients[i].dead;
    struct need used = world_used();
    return blurred || used.device_bytes > world.gtt_bytes ||
           need_total_bytes(used) + world.config.host_reserve_bytes > RAM_BYTES;
}

static bool is_settled(void)
{
    bool settled = true;
    for (size_t i = 0; i < world.core->holder_count; i++)
        settled &= holder_is_in(world.core->holders[i], RUN_READY) ||
                   holder_is_lease(world.core->holders[i]);
    return settled && need_total_bytes(leaving()) == 0;
}

void oracle_left_kept_room(const struct engine *engine)
{
    struct need ours = between_shapes(engine->model, false);
    if (!ours.device_bytes || !engine->context || engine->vocabulary_only || world_is_late() ||
        world.now_ms - world.outsiders_ms < SETTLED_AFTER_MS)
        return;
    for (int i = 0; i < ENGINES_MAX; i++)
        if (world.engines[i].phase == PHASE_READY && world.engines[i].owner->run.borrower)
            return;
    world.tally.kept_rooms++;
    add(&ours, promises(false), 1);
    if (excess_bytes(ours, (struct need){0}, true) > 0)
        violation("over-commit", "%s took the room of a model's next shape",
                  engine->model->spec.id);
}

void oracle_refused(const struct request *request)
{
    world.tally.refused++;
    struct need need = need_of(request, false);
    if (request->forecast.is_estimate || is_blurred() || between_shapes(NULL, true).device_bytes)
        return;
    struct need ours = promises(true);
    add(&ours, need, 1);
    for (int i = 0; i < ENGINES_MAX && request->ask.kind != REQUEST_TOKENIZE; i++) {
        const struct engine *engine = &world.engines[i];
        add(&ours, may_evict(engine, priority_of(request)) ? engine->promised : idle_extra(engine),
            -1);
    }
    /* Memory that is freed late must be waited for, unless others' moves hide its return. */
    bool hidden = world.now_ms - world.outsiders_ms < SETTLED_AFTER_MS;
    int64_t over_bytes = excess_bytes(ours, hidden ? leaving() : (struct need){0},
                                      request->ask.kind != REQUEST_TOKENIZE);
    if (over_bytes <= 0)
        violation("refusal of what fits", "%s", request->fault.message);
    if (!is_settled())
        return;
    world.tally.exact_refusals++;
    if (over_bytes != request->forecast.verdict.over_bytes)
        violation("wrong figure", "%" PRId64 " bytes over, but: %s", over_bytes,
                  request->fault.message);
}

void oracle_before_pass(void)
{
    int askers = 0;
    const struct request *request;
    TAILQ_FOREACH (request, &world.core->requests, link) {
        if (request->granted || request->ask.kind == REQUEST_PLAN)
            continue;
        askers++;
        lone_asker = request;
    }
    if (askers != 1 || lone_asker->ask.kind == REQUEST_UNLOAD || is_blurred() || !is_settled() ||
        (lone_asker->model && lone_asker->model->plan.dry_run.step_count == 0))
        lone_asker = NULL;
    world.evicted_count = 0;
}

static void check_evictions(const struct request *request)
{
    if (request->ask.kind == REQUEST_TOKENIZE)
        violation("pointless eviction", "the request only tokenizes");
    struct need least = promises(true);
    for (int i = 0; i < ENGINES_MAX; i++) /* busy ones that are to follow those evicted */
        if (world.engines[i].phase == PHASE_READY && world.engines[i].vocabulary_only &&
            world.engines[i].owner->run.draining)
            add(&least, world.engines[i].promised, -1);
    struct need most = least;
    add(&least, between_shapes(NULL, false), 1);
    /* No model is evicted for anybody's extra. */
    add(&most, between_shapes(NULL, true), 1);
    struct need extras = {0};
    for (int i = 0; i < ENGINES_MAX; i++)
        add(&extras, idle_extra(&world.engines[i]), 1);
    add(&least, need_of(request, false), 1);
    add(&most, need_of(request, true), 1);
    if (excess_bytes(least, (struct need){0}, true) > 0)
        violation("pointless eviction", "the request still does not fit");
    for (size_t i = 0; i < world.evicted_count; i++) {
        struct engine spared = *world.evicted[i];
        spared.phase = PHASE_READY;
        struct need with = most;
        add(&with, spared.promised, 1);
        add(&with, idle_extra(&spared), -1);
        add(&with, extras, spared.vocabulary_only ? 0 : -1);
        if (excess_bytes(with, (struct need){0}, true) <= 0)
            violation("pointless eviction", "%s could have stayed", spared.model->spec.id);
        if (!may_evict(&spared, priority_of(request)))
            violation("pointless eviction", "%s outranks the request", spared.model->spec.id);
    }
    world.tally.exact_evictions++;
}

void oracle_after_pass(void)
{
    if (lone_asker && world.evicted_count > 0)
        check_evictions(lone_asker);

    struct need charged = promises(true);
    for (int i = 0; i < ENGINES_MAX; i++)
        if (world.engines[i].phase == PHASE_ENDING)
            add(&charged, world.engines[i].promised, 1);
    int64_t extra_bytes =
        core_budget(world.core, false).terms[TERM_LIMIT].pending_bytes - need_total_bytes(charged);
    for (size_t i = 0; i < world.core->holder_count; i++) {
        const struct holder *holder = world.core->holders[i];
        if (!holder_is_running(holder) || !holder->run.borrower)
            continue;
        extra_bytes += holder->run.lent.bytes[TERM_LIMIT];
        if (holder->engine->users > 0)
            violation("over-commit", "%s answers with room that it lent", holder_name(holder));
    }
    if (extra_bytes != 0)
        violation(extra_bytes > 0 ? "leaked reservation" : "over-commit",
                  "the ledger is off by %" PRId64 " bytes", extra_bytes);

    for (size_t i = 0; i < COUNT_OF(world.clients); i++) {
        const struct request *request = &world.clients[i].request;
        if (world.clients[i].open && request->state < TICKET_GRANTED &&
            world.now_ms - request->arrived_ms > ANSWER_WITHIN_MS)
            violation("unanswered request", "of kind %d", (int)request->ask.kind);
    }
}

void oracle_at_rest(void)
{
    if (world.core->holder_count > 0 || !TAILQ_EMPTY(&world.core->requests))
        violation("leaked reservation", "%zu holders are left", world.core->holder_count);
    core_free(world.core);
    for (int i = 0; i < SIM_MODELS; i++)
        if (world.models[i].references != 0)
            violation("leaked reservation", "%s is still referenced", world.models[i].spec.id);
}
