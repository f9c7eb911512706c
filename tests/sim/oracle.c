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
    printf("on host %td\n", host - world.hosts);
    for (const struct engine *engine = host->engines; engine < host->engines + SIM_ENGINES;
         engine++)
        if (engine->phase != PHASE_UNUSED)
            printf("  %s, in phase %d, holds %s of %s\n",
                   engine->model ? engine->model->spec.id : "an RPC server", (int)engine->phase,
                   size_format(need_total_bytes(engine->actual)).text,
                   size_format(need_total_bytes(engine->promised)).text);
    fflush(stdout);
    _Exit(1);
}

static void add(struct need *sum, struct need part, int factor)
{
    sum->device_bytes += factor * part.device_bytes;
    sum->host_bytes += factor * part.host_bytes;
}

/* Engines and RPC servers that will go on, and leases. A dead holder's lease counts if `dead_too`.
 */
static struct need promises(bool dead_too)
{
    struct need sum = {0};
    for (int i = 0; i < SIM_ENGINES; i++)
        if (host->engines[i].phase != PHASE_UNUSED && host->engines[i].phase < PHASE_ENDING)
            add(&sum, host->engines[i].promised, 1);
    for (size_t i = SIM_CLIENTS; i < SIM_FIRST_LOAN; i++)
        if (dead_too || !host->clients[i].dead)
            add(&sum, host->clients[i].promised, 1);
    return sum;
}

static struct need leaving(void)
{
    struct need sum = {0};
    for (int i = 0; i < SIM_ENGINES; i++)
        if (host->engines[i].phase >= PHASE_ENDING)
            add(&sum, host->engines[i].actual, 1);
    return sum;
}

/* By how much `ours` passes the tightest limit, beside the neighbour and `other`. GTT is no limit
 * to a decision on what is not `on_device`. */
static int64_t excess_bytes(struct need ours, struct need other, bool on_device)
{
    int64_t limit_bytes = host->config.memory_limit_bytes;
    int64_t over_bytes = limit_bytes < 0 ? INT64_MIN : need_total_bytes(ours) - limit_bytes;
    add(&ours, other, 1);
    add(&ours, host->neighbour_when_read, 1);
    over_bytes = MAX(over_bytes, need_total_bytes(ours) + SYSTEM_BYTES +
                                     host->config.host_reserve_bytes - RAM_BYTES);
    if (!on_device)
        return over_bytes;
    return MAX(over_bytes, ours.device_bytes + host->config.gpu_reserve_bytes - host->gtt_bytes);
}

void oracle_admitted(bool on_device)
{
    const struct readings *read = &host->sample.readings;
    if (read->host.state == READING_LATE || (on_device && read->gtt.state == READING_LATE))
        violation("admission on a late counter", "of source %d", (int)host->late_source);
    /* An engine that takes no requests cannot grow. */
    struct need ours = promises(false);
    bool borrowed = false;
    for (const struct engine *engine = host->engines; engine < host->engines + SIM_ENGINES;
         engine++) {
        if (engine->phase != PHASE_READY || !engine->owner->run.borrower)
            continue;
        add(&ours, engine->promised, -1);
        add(&ours, engine->actual, 1);
        borrowed = true;
    }
    world.tally.dry_run_loans += borrowed;
    int64_t over_bytes = excess_bytes(ours, leaving(), on_device);
    if (over_bytes > 0)
        violation("over-commit", "%" PRId64 " bytes", over_bytes);
}

void oracle_started(const struct engine *engine)
{
    for (const struct engine *other = host->engines; other < host->engines + SIM_ENGINES; other++)
        if (other->phase != PHASE_UNUSED && other->phase < PHASE_ENDING && other->model &&
            other->model->spec.key == engine->model->spec.key &&
            other->vocabulary_only == engine->vocabulary_only)
            violation("second copy", "%s has the engine of %s", engine->model->spec.id,
                      other->model->spec.id);
}

/* The strongest claim that any name of its load has on it. */
static struct model_settings claim_on(const struct engine *engine)
{
    struct model_settings claim = {.priority = INT32_MIN};
    for (const struct sim_model *name = host->models; name < host->models + SIM_MODELS; name++) {
        if (name->removed || name->spec.key != engine->model->spec.key)
            continue;
        claim.pinned |= name->settings.pinned;
        claim.priority = MAX(claim.priority, name->settings.priority);
    }
    return claim;
}

static bool is_superseded(const struct engine *engine)
{
    return claim_on(engine).priority == INT32_MIN;
}

static bool may_evict(const struct engine *engine, int32_t priority)
{
    if (engine->phase != PHASE_READY)
        return false;
    if (engine->vocabulary_only)
        return true;
    struct model_settings claim = claim_on(engine);
    bool held = host->core->now_ms - engine->last_used_ms < host->config.priority_hold_ms;
    return engine->users == 0 && !claim.pinned && !(held && claim.priority > priority);
}

void oracle_stopped(struct engine *engine)
{
    const struct events *events = &host->core->events;
    if (engine->users > 0)
        violation("cut off", "%s was answering", engine->model->spec.id);
    const struct reshape *reshape = &engine->owner->run.model->reshape;
    world.tally.shrunk += reshape->pending && reshape->step > engine->owner->run.step;
    world.tally.regrown += reshape->pending && reshape->step < engine->owner->run.step;
    world.tally.superseded += is_superseded(engine) && !engine->vocabulary_only;
    world.tally.cut_off += engine->cut_off && reshape->pending;
    const struct event *last = &events->ring[(events->count - 1) % EVENTS_MAX];
    if (last->kind != EVENT_EVICTING || last->at_ms != world.now_ms ||
        strcmp(last->name, holder_name(engine->owner)) != 0)
        return;
    if (claim_on(engine).pinned && !engine->vocabulary_only)
        violation("pointless eviction", "%s is pinned", engine->model->spec.id);
    world.tally.evicted_for_peer += strstr(last->message, "on peer") != NULL;
    host->evicted[host->evicted_count++] = engine;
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
        engine->split || is_superseded(engine) ||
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
    TAILQ_FOREACH (model, &host->core->models, link) {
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
    bool blurred = host->changed_ms >= host->sample_began_ms || host_is_late() ||
                   host->core->caps[SIDE_DEVICE].active || host->core->caps[SIDE_HOST].active;
    for (size_t i = SIM_CLIENTS; i < COUNT_OF(host->clients); i++)
        blurred |= host->clients[i].dead;
    for (const struct engine *engine = host->engines; engine < host->engines + SIM_ENGINES;
         engine++)
        blurred |= engine->actual.device_bytes > engine->promised.device_bytes;
    struct need used = host_used();
    return blurred || used.device_bytes > host->gtt_bytes ||
           need_total_bytes(used) + host->config.host_reserve_bytes > RAM_BYTES;
}

static bool is_settled(const struct holder *but)
{
    bool settled = true;
    for (size_t i = 0; i < host->core->holder_count; i++)
        settled &= host->core->holders[i] == but ||
                   holder_is_in(host->core->holders[i], RUN_READY) ||
                   host->core->holders[i]->kind == HOLDER_LEASE ||
                   holder_is_lending(host->core->holders[i]);
    return settled && need_total_bytes(leaving()) == 0;
}

void oracle_left_kept_room(const struct engine *engine)
{
    struct need ours = between_shapes(engine->model, false);
    if (!ours.device_bytes || !engine->context || engine->vocabulary_only || host_is_late() ||
        world.now_ms - host->outsiders_ms < SETTLED_AFTER_MS)
        return;
    for (int i = 0; i < SIM_ENGINES; i++)
        if (host->engines[i].phase == PHASE_READY && host->engines[i].owner->run.borrower)
            return;
    world.tally.kept_rooms++;
    add(&ours, promises(false), 1);
    if (excess_bytes(ours, (struct need){0}, true) > 0)
        violation("over-commit", "%s took the room of a model's next shape",
                  engine->model->spec.id);
}

void oracle_context(const struct engine *engine)
{
    const struct sim_model *model = engine->model;
    int32_t basic = model->plan.steps[model->spec.options.smaller_count].context;
    if (!engine->context || engine->context >= basic || engine->vocabulary_only)
        return;
    world.tally.halved_contexts++;
    if (!model->spec.options.min_context || engine->context < model->spec.options.min_context)
        violation("short context", "%s got %d", model->spec.id, engine->context);
}

/* What would stay promised if all were evicted or shrunk that may be. */
static struct need firm_promises(int32_t priority)
{
    struct need ours = promises(true);
    for (const struct engine *engine = host->engines; engine < host->engines + SIM_ENGINES;
         engine++)
        add(&ours, may_evict(engine, priority) ? engine->promised : idle_extra(engine), -1);
    return ours;
}

static bool is_calm(const struct holder *but)
{
    return !is_blurred() && is_settled(but) && !between_shapes(NULL, true).device_bytes;
}

void oracle_split(const struct engine *engine)
{
    struct need ours = firm_promises(engine->model->settings.priority);
    add(&ours, basic_need(engine->model), 1);
    if (is_calm(engine->owner) && excess_bytes(ours, (struct need){0}, true) <= 0)
        violation("needless split", "of %s", engine->model->spec.id);
}

void oracle_offered(struct room offer)
{
    const struct readings *read = &host->core->readings;
    int64_t offered_bytes = MIN(offer.device_bytes, offer.total_bytes);
    if (offered_bytes && (read->host.state == READING_LATE || read->gtt.state == READING_LATE))
        violation("admission on a late counter", "an offer of %" PRId64 " bytes", offered_bytes);
    if (!offered_bytes || host->sample_stage || !is_calm(NULL))
        return;
    world.tally.exact_offers++;
    struct need ours = firm_promises(0);
    ours.device_bytes += offered_bytes;
    int64_t over_bytes = excess_bytes(ours, (struct need){0}, true);
    if (over_bytes != 0)
        violation("wrong figure", "an offer to the peer is off by %" PRId64 " bytes", over_bytes);
}

void oracle_server_stopped(const struct engine *server)
{
    const struct client *loan = server->loan;
    bool silent = world.now_ms - loan->heard_ms >= SIM_LOAN_TTL_MS;
    world.tally.expired_loans += silent;
    world.tally.outgrown_loans += loan->outgrown_ms > 0;
    if (!silent && !loan->outgrown_ms && loan->request.ask.kind != REQUEST_LEASE_RELEASE &&
        !host->core->closed)
        violation("lost lease", "loan %s ended while its borrower renewed it", loan->lease_id);
}

/* The peer cannot evict what one of this host's own splits holds there. */
static void check_peer_refusal(const struct request *request)
{
    world.tally.peer_refusals++;
    if (!request->forecast.verdict.retryable || request->holder->engine->context)
        return;
    for (const struct engine *engine = host->engines; engine < host->engines + SIM_ENGINES;
         engine++)
        if (engine->split && may_evict(engine, priority_of(request)))
            violation("refusal of what fits", "%s is idle on the peer", engine->model->spec.id);
}

void oracle_refused(const struct request *request)
{
    world.tally.refused++;
    if (request->peer_figures) {
        check_peer_refusal(request);
        return;
    }
    struct need need = need_of(request, false);
    if (request->forecast.is_estimate || is_blurred() || between_shapes(NULL, true).device_bytes)
        return;
    struct need ours = request->ask.kind == REQUEST_TOKENIZE ? promises(true)
                                                             : firm_promises(priority_of(request));
    add(&ours, need, 1);
    /* Memory that is freed late must be waited for, unless others' moves hide its return. */
    bool hidden = world.now_ms - host->outsiders_ms < SETTLED_AFTER_MS;
    int64_t over_bytes = excess_bytes(ours, hidden ? leaving() : (struct need){0},
                                      request->ask.kind != REQUEST_TOKENIZE);
    if (over_bytes <= 0)
        violation("refusal of what fits", "%s", request->fault.message);
    if (!is_settled(NULL))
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
    TAILQ_FOREACH (request, &host->core->requests, link) {
        if (request->granted || request->ask.kind == REQUEST_PLAN)
            continue;
        askers++;
        lone_asker = request;
    }
    if (askers != 1 || lone_asker->ask.kind == REQUEST_UNLOAD || is_blurred() ||
        !is_settled(NULL) || (lone_asker->model && lone_asker->model->plan.dry_run.step_count == 0))
        lone_asker = NULL;
    /* What a split needs here is not known before its plan. */
    if (lone_asker && lone_asker->model && lone_asker->ask.spec->settings->peers.count)
        lone_asker = NULL;
    host->evicted_count = 0;
}

static void check_evictions(const struct request *request)
{
    if (request->ask.kind == REQUEST_TOKENIZE)
        violation("pointless eviction", "the request only tokenizes");
    struct need least = promises(true);
    for (int i = 0; i < SIM_ENGINES; i++) /* busy ones that are to follow those evicted */
        if (host->engines[i].phase == PHASE_READY && host->engines[i].vocabulary_only &&
            host->engines[i].owner->run.draining)
            add(&least, host->engines[i].promised, -1);
    struct need most = least;
    add(&least, between_shapes(NULL, false), 1);
    /* No model is evicted for anybody's extra. */
    add(&most, between_shapes(NULL, true), 1);
    struct need extras = {0};
    for (int i = 0; i < SIM_ENGINES; i++)
        add(&extras, idle_extra(&host->engines[i]), 1);
    add(&least, need_of(request, false), 1);
    add(&most, need_of(request, true), 1);
    if (excess_bytes(least, (struct need){0}, true) > 0)
        violation("pointless eviction", "the request still does not fit");
    for (size_t i = 0; i < host->evicted_count; i++) {
        struct engine spared = *host->evicted[i];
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

static void check_server(const struct engine *server)
{
    const struct client *loan = server->loan;
    if (world.now_ms - loan->heard_ms > 2 * (int64_t)SIM_LOAN_TTL_MS)
        violation("leaked reservation", "loan %s outlives its borrower", loan->lease_id);
    if (loan->outgrown_ms && loan->outgrown_ms < host->sample_began_ms && !host_is_late())
        violation("over-commit", "the server of loan %s has outgrown it", loan->lease_id);
}

/* What must not outlast a pass. */
static void check_engines(void)
{
    for (const struct engine *engine = host->engines; engine < host->engines + SIM_ENGINES;
         engine++) {
        if (engine->phase == PHASE_LENDING)
            check_server(engine);
        if (engine->phase == PHASE_READY && !engine->users && !engine->vocabulary_only &&
            is_superseded(engine))
            violation("stale engine", "of %s", engine->model->spec.id);
    }
}

void oracle_after_pass(void)
{
    check_engines();
    if (lone_asker && host->evicted_count > 0)
        check_evictions(lone_asker);

    struct need charged = promises(true);
    for (int i = 0; i < SIM_ENGINES; i++)
        if (host->engines[i].phase == PHASE_ENDING)
            add(&charged, host->engines[i].promised, 1);
    int64_t extra_bytes =
        core_budget(host->core, false).terms[TERM_LIMIT].pending_bytes - need_total_bytes(charged);
    for (size_t i = 0; i < host->core->holder_count; i++) {
        const struct holder *holder = host->core->holders[i];
        if (!holder_is_running(holder) || !holder->run.borrower)
            continue;
        extra_bytes += holder->run.lent.bytes[TERM_LIMIT];
        if (holder->engine->users > 0)
            violation("over-commit", "%s answers with room that it lent", holder_name(holder));
    }
    if (extra_bytes != 0)
        violation(extra_bytes > 0 ? "leaked reservation" : "over-commit",
                  "the ledger is off by %" PRId64 " bytes", extra_bytes);

    for (size_t i = 0; i < COUNT_OF(host->clients); i++) {
        const struct request *request = &host->clients[i].request;
        if (host->clients[i].open && request->state < TICKET_GRANTED &&
            world.now_ms - request->arrived_ms > ANSWER_WITHIN_MS)
            violation("unanswered request", "of kind %d", (int)request->ask.kind);
    }
}

void oracle_at_rest(void)
{
    if (host->core->holder_count > 0 || !TAILQ_EMPTY(&host->core->requests))
        violation("leaked reservation", "%zu holders are left", host->core->holder_count);
    core_free(host->core);
    for (int i = 0; i < SIM_MODELS; i++)
        if (host->models[i].references != 0)
            violation("leaked reservation", "%s is still referenced", host->models[i].spec.id);
}
