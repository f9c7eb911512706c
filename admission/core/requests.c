/* A request's way through its states. */
#include <stdlib.h>

#include "admission/core/internal.h"

static void set_state(struct core *core, struct request *request, enum ticket_state state)
{
    if (request->state == state)
        return;
    request->state = state;
    if (!request->model || request->model->restart != request)
        core->hooks.request_changed(core, request);
}

static void unlist(struct core *core, struct request *request)
{
    if (request->listed)
        TAILQ_REMOVE(&core->requests, request, link);
    request->listed = false;
}

bool request_loads(const struct request *request)
{
    return request->ask.kind == REQUEST_USE || request->ask.kind == REQUEST_LOAD;
}

const struct model_settings *request_settings(const struct request *request)
{
    const struct model_name *name = model_find_name(request->model, request->ask.spec->id);
    return name ? name->spec->settings : request->ask.spec->settings;
}

bool request_waits_by_default(const struct request *request)
{
    return request_loads(request) && request_settings(request)->max_wait_ms < 0;
}

int64_t request_max_wait_ms(const struct request *request)
{
    int64_t max_wait_ms = request_settings(request)->max_wait_ms;
    return max_wait_ms < 0 ? AUTO_WAIT_MS : max_wait_ms;
}

void request_queue(struct core *core, struct request *request)
{
    if (request->state == TICKET_WAITING && request_waits_by_default(request))
        set_state(core, request, TICKET_QUEUED);
}

void request_finish(struct core *core, struct request *request)
{
    unlist(core, request);
    set_state(core, request, TICKET_DONE);
    request->holder = NULL;
}

void request_fail(struct core *core, struct request *request)
{
    unlist(core, request);
    set_state(core, request, TICKET_FAILED);
    if (!request->granted)
        request->holder = NULL;
}

static bool request_misses_projector(const struct request *request, const struct holder *holder)
{
    return request->ask.needs_projector &&
           model_spec_lacks_projector(holder->run.launched, holder->run.step);
}

bool request_misses_context(const struct request *request, const struct holder *holder)
{
    return holder->run.context > 0 && holder->run.context < request->ask.least_context;
}

/* One client's short keep_alive must not cost another, which asks for none, its model. */
static void take_keep_alive(struct model *model, int64_t keep_alive_ms)
{
    int64_t ttl_ms = model->residency.idle_ttl_ms;
    if (keep_alive_ms || !ttl_ms || model->keep_alive_ms < ttl_ms)
        model->keep_alive_ms = keep_alive_ms;
}

bool request_join(struct core *core, struct request *request)
{
    struct holder *holder = request->model->holder;
    bool loads = request->ask.kind != REQUEST_PLAN;
    request->holder = NULL;
    if (!holder || holder->run.state == RUN_PLANNED ||
        (!loads && (holder->run.state != RUN_PLANNING || holder->run.split)))
        return false;
    if (holder_is_closed(holder) || request_misses_projector(request, holder) ||
        request_misses_context(request, holder))
        return false;
    /* A load takes far longer than opening a vocabulary. */
    if (request->ask.kind == REQUEST_TOKENIZE && holder->run.state != RUN_READY &&
        !holder_is_vocabulary(holder))
        return false;
    request->holder = holder;
    if (holder->run.state == RUN_LOADING)
        set_state(core, request, TICKET_ADMITTED);
    if (holder->run.state != RUN_READY)
        return true;
    holder->run.last_used_ms = core->now_ms;
    if (request_loads(request))
        take_keep_alive(request->model, request->ask.keep_alive_ms);
    if (request->ask.kind == REQUEST_LOAD) {
        request_finish(core, request);
        return true;
    }
    holder->run.grants++;
    request->granted = true;
    set_state(core, request, TICKET_GRANTED);
    return true;
}

void requests_join_all(struct core *core, const struct holder *holder)
{
    /* Whoever waited for the load is served by it, even if its room is already wanted. */
    struct holder *current = holder->run.model->holder;
    bool draining = current->run.draining;
    current->run.draining = false;
    for (struct request *request = TAILQ_FIRST(&core->requests), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->model == holder->run.model && !request->granted &&
            (!request->holder || request->holder == holder))
            request_join(core, request);
    }
    current->run.draining = draining;
}

bool request_takes_memory(enum request_kind kind)
{
    return kind == REQUEST_USE || kind == REQUEST_LOAD || kind == REQUEST_PLAN ||
           kind == REQUEST_TOKENIZE || kind == REQUEST_LEASE_CREATE;
}

static void fail_stopping(struct core *core, struct request *request)
{
    fault_set(&request->fault, FAULT_STOPPING, "roomd is shutting down");
    request_fail(core, request);
}

static void submit_for_model(struct core *core, struct request *request)
{
    /* The core's own request comes with its model. */
    struct model *model = request->model ? request->model : model_acquire(core, request->ask.spec);
    if (!model) {
        fault_no_memory(&request->fault);
        request_fail(core, request);
        return;
    }
    request->model = model;
    if (model->plan.dry_run.step_count == 0)
        model->plan = request->stored_plan;
    bool tokenizes = request->ask.kind == REQUEST_TOKENIZE;
    if (!(tokenizes ? vocabulary_join(core, request) : request_join(core, request)))
        core->wants_sample = true;
}

void core_submit(struct core *core, struct request *request, int64_t now_ms)
{
    core->now_ms = now_ms;
    request->serial = ++core->serial;
    request->arrived_ms = now_ms;
    request->deadline_ms = CLOCK_NEVER;
    request->listed = true;
    TAILQ_INSERT_TAIL(&core->requests, request, link);

    enum request_kind kind = request->ask.kind;
    if (core->closed && request_takes_memory(kind))
        fail_stopping(core, request);
    else if (kind == REQUEST_USE || kind == REQUEST_LOAD || kind == REQUEST_PLAN ||
             kind == REQUEST_TOKENIZE)
        submit_for_model(core, request);
    else if (kind == REQUEST_LEASES || kind == REQUEST_EVENTS || kind == REQUEST_MODELS)
        request_finish(core, request);
    else if (kind == REQUEST_UNLOAD || kind == REQUEST_BUDGET || !leases_submit(core, request))
        core->wants_sample = true;
}

void core_withdraw(struct core *core, struct request *request, int64_t now_ms)
{
    core->now_ms = now_ms;
    /* One that only waited may have been holding others up. */
    core->wants_sample |= request->state == TICKET_WAITING || request->state == TICKET_QUEUED;
    unlist(core, request);
    if (request->granted) {
        struct holder *holder = request->holder;
        holder->run.last_used_ms = now_ms;
        assert(holder->run.grants > 0);
        holder->run.grants--;
        core->wants_sample |=
            holder->run.grants == 0 && (holder->run.draining || holder->run.model->superseded);
        engines_collect(core, holder);
    }
    if (request->model)
        model_release(core, request->model);
    free(request->peer_figures);
}

static void fail_all(struct core *core, bool granted_too)
{
    for (struct request *request = TAILQ_FIRST(&core->requests), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->ask.kind != REQUEST_BUDGET && (granted_too || !request->granted))
            fail_stopping(core, request);
    }
}

void core_close(struct core *core, int64_t now_ms)
{
    core->now_ms = now_ms;
    core->closed = true;
    fail_all(core, false);
}

void core_revoke(struct core *core, int64_t now_ms)
{
    core_close(core, now_ms);
    fail_all(core, true);
    for (size_t i = 0; i < core->holder_count; i++) {
        engines_stop(core, core->holders[i]);
        lending_stop(core, core->holders[i]);
    }
}
