/* The core's beat: sample, settle, go through the queue. */
#include <stdlib.h>

#include "admission/core/internal.h"

enum {
    WAITING_PERIOD_MS = 20, /* someone waits for memory to come back */
    TIGHT_PERIOD_MS = 100,
    LOADED_PERIOD_MS = 500,
    EMPTY_PERIOD_MS = 1000,
    /* The largest default reserve, and what a neighbour can touch in LOADED_PERIOD_MS. */
    TIGHT_BELOW_MIB = 8192,
};

static void take_config(struct core *core, const struct config *config)
{
    core->config = config;
    core->policy.gpu_reserve_bytes = config->gpu_reserve_bytes;
    core->policy.host_reserve_bytes = config->host_reserve_bytes;
    core->policy.memory_limit_bytes = config->memory_limit_bytes;
}

struct core *core_create(const struct config *config, const struct engine_device *device,
                         const struct readings *first, const struct core_hooks *hooks,
                         int64_t now_ms)
{
    struct core *core = calloc(1, sizeof *core);
    if (!core)
        return NULL;
    core->hooks = *hooks;
    core->device = *device;
    core->policy.backend = device->backend;
    core->policy.integrated = device->integrated;
    take_config(core, config);
    core->readings = *first;
    core->now_ms = core->sampled_ms = now_ms;
    core->oom_kill_seen_ms = INT64_MIN;
    core->pressure_since_ms = CLOCK_NEVER;
    for (enum term term = 0; term < TERM_COUNT; term++)
        core->late_since_ms[term] = CLOCK_NEVER;
    TAILQ_INIT(&core->models);
    TAILQ_INIT(&core->requests);
    return core;
}

void core_reconfigure(struct core *core, const struct config *config,
                      const struct catalog_entry *entries, size_t entry_count, int64_t listed_ms)
{
    take_config(core, config);
    models_review(core, entries, entry_count, listed_ms);
    core->wants_sample = true;
    invariants_check(core);
}

void core_free(struct core *core)
{
    core->closed = true;
    restart_run(core);
    for (size_t i = core->holder_count; i-- > 0;) {
        struct holder *holder = core->holders[i];
        if (holder_is_lease(holder)) {
            ledger_remove(core, holder);
        } else {
            holder->run.state = RUN_GONE;
            holder->run.suspect = NULL;
            engines_collect(core, holder);
        }
    }
    for (struct model *model = TAILQ_FIRST(&core->models), *next; model; model = next) {
        next = TAILQ_NEXT(model, link);
        model_free(core, model);
    }
    free(core);
}

int64_t core_sample_due_ms(const struct core *core)
{
    if (core->wants_sample)
        return core->now_ms;
    int64_t period_ms = EMPTY_PERIOD_MS;
    int64_t due_ms = CLOCK_NEVER;
    bool tight = core->readings.host.available_bytes - core->readings.host.cma_free_bytes <
                 TIGHT_BELOW_MIB * MIB;
    bool ending = false;
    for (size_t i = 0; i < core->holder_count; i++) {
        const struct holder *holder = core->holders[i];
        if (holder->kind == HOLDER_LEASE)
            due_ms = MIN(due_ms, holder->lease.expires_ms);
        else if (holder_is_in(holder, RUN_READY) && !tight)
            period_ms = MIN(period_ms, LOADED_PERIOD_MS);
        else if (!holder_is_in(holder, RUN_STUCK))
            period_ms = MIN(period_ms, TIGHT_PERIOD_MS);
        ending |= holder_is_returning(holder) && holder_has_exited(holder);
    }
    const struct request *request;
    TAILQ_FOREACH (request, &core->requests, link)
        if (!request->holder)
            period_ms = MIN(period_ms, ending ? WAITING_PERIOD_MS : TIGHT_PERIOD_MS);
    return MIN(due_ms, core->sampled_ms + period_ms);
}

void core_sample_begin(struct core *core, struct sample *sample)
{
    core->wants_sample = false;
    sample->serial = ++core->serial;
    sample->process_count = 0;
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        holder->reported_before_sample = holder->reported;
        /* Reading the accounts of a process that is stuck in the driver can block. */
        if (!(holder_is_live(holder) || holder_is_lending(holder)) || holder->pid == 0)
            continue;
        sample->processes[sample->process_count++] = (struct sampled_process){
            .holder_serial = holder->serial, .pid = holder->pid, .keeper_pid = holder->keeper_pid};
    }
}

/* Requests for one cold model share one load, so only one of them makes room for it: the first
 * of those with the highest priority. */
static const struct request *find_leader(const struct core *core, const struct request *request)
{
    const struct holder *holder = request->model->holder;
    if (holder && !(holder_is_split(holder) && holder_is_in(holder, RUN_PLANNED)))
        return request;
    const struct request *leader = NULL;
    const struct request *other;
    TAILQ_FOREACH (other, &core->requests, link) {
        if (other->model != request->model || other->holder || !request_loads(other))
            continue;
        if (!leader || request_settings(other)->priority > request_settings(leader)->priority)
            leader = other;
        if (request_settings(leader)->priority >= request->model->residency.priority)
            break;
    }
    return leader ? leader : request;
}

/* A follower only waits, but no longer than its own name allows. */
static void step_load(struct core *core, struct request *request, struct set_aside *aside)
{
    const struct request *leader = find_leader(core, request);
    request->follows = leader != request;
    if (request->follows && request->deadline_ms == CLOCK_NEVER)
        request->deadline_ms = core->now_ms + request_max_wait_ms(request);
    if (request->follows && leader->state == TICKET_QUEUED)
        request_queue(core, request);
    if (!request->follows || (core->now_ms >= request->deadline_ms &&
                              request_settings(request) != request_settings(leader)))
        loads_step(core, request, aside);
}

static void step(struct core *core, struct request *request, struct set_aside *aside)
{
    switch (request->ask.kind) {
    case REQUEST_USE:
    case REQUEST_LOAD:
        step_load(core, request, aside);
        break;
    case REQUEST_PLAN:
        loads_step_plan(core, request, aside);
        break;
    case REQUEST_TOKENIZE:
        vocabulary_step(core, request, aside);
        break;
    case REQUEST_UNLOAD:
        loads_step_unload(core, request);
        break;
    case REQUEST_LEASE_CREATE:
    case REQUEST_LEASE_UPDATE:
        leases_step(core, request, aside);
        break;
    default:
        break;
    }
}

/* Drains are decided afresh in each pass, in order of arrival: a request is held up only by
 * those that came before it. A step finishes no request but its own. */
static void pass_over_queue(struct core *core, const struct sample *sample)
{
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        if (!holder_is_engine(holder))
            continue;
        holder->run.was_draining = holder->run.draining;
        holder->run.draining = holder->run.serves_meanwhile = false;
    }
    struct set_aside aside = {.promised = reshape_kept(core)};
    for (struct request *request = TAILQ_FIRST(&core->requests), *next;
         request && request->serial < sample->serial; request = next) {
        next = TAILQ_NEXT(request, link);
        if (!request->holder)
            step(core, request, &aside);
    }
}

void core_sample_done(struct core *core, const struct sample *sample, int64_t now_ms)
{
    core->now_ms = core->sampled_ms = now_ms;
    if (core->readings.oom_kills >= 0 && sample->readings.oom_kills > core->readings.oom_kills)
        core->oom_kill_seen_ms = now_ms;
    ledger_observe(core, sample);
    leases_expire(core);
    lending_review(core);
    engines_review(core, sample);
    dry_run_loan_review(core);
    engine_failure_lift_caps(core);
    pass_over_queue(core, sample);
    auto_unload_run(core);
    reshape_replace_cut_off(core);
    reshape_regrow(core);
    restart_run(core);
    /* Last, so that they show what this pass decided. */
    for (struct request *request = TAILQ_FIRST(&core->requests), *next;
         request && request->serial < sample->serial; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->ask.kind == REQUEST_BUDGET)
            request_finish(core, request);
    }
    invariants_check(core);
}
