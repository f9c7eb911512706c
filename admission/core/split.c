/* A model that has no room here, and peers: its engine plans a split, and only the local part of
 * that is decided here. The engine's own thread deals with the peers. */
#include <string.h>

#include "admission/core/internal.h"

enum {
    RETRY_SPREAD_S = 8
};

_Static_assert((int)MODEL_PEERS_MAX == (int)ENGINE_PEERS_MAX, "an engine takes every peer");

bool split_is_possible(const struct model *model)
{
    return model->spec->settings->peers.count > 0;
}

struct engine_peering split_peering(const struct core *core, const struct model *model)
{
    const struct model_settings *settings = model->spec->settings;
    struct asker asker = loads_engine_asker(model, (struct need){0});
    return (struct engine_peering){
        .urls = (const char *const *)settings->peers.items,
        .key_file = *settings->peer_key_file ? settings->peer_key_file : NULL,
        .timeout_ms = settings->peer_timeout_ms,
        .rpc_runtime = core->device.rpc_runtime,
        .tensor_bytes = model->spec->tensor_bytes,
        .room = room_offer(core, &asker),
    };
}

/* Two hosts that refused each other must not come back at the same moment. */
static int32_t spread_retry_s(const struct core *core, bool retryable)
{
    return retryable ? 1 + (int32_t)(core->now_ms % RETRY_SPREAD_S) : 0;
}

static void seek(struct core *core, struct request *request, const struct asker *asker,
                 int32_t context, struct set_aside *aside)
{
    struct engine_order order = {.context = context,
                                 .step = model_spec_basic_step(request->model->spec),
                                 .split = true,
                                 .need = asker->demand.need};
    struct verdict verdict;
    enum room_outcome room = room_seek(core, request, asker, aside, &verdict);
    if (room == ROOM_NONE) {
        room_forecast(core, asker, &request->forecast);
        request->forecast.is_estimate = true;
        COPY_TEXT(request->bound_host, "local");
        refusal_word(core, request, asker->name);
        request->retry_after_s = spread_retry_s(core, request->forecast.verdict.retryable);
        request_fail(core, request);
    } else if (room == ROOM_NOW && engines_start(core, request, order, &verdict) < 0) {
        request_fail(core, request);
    }
}

void split_begin(struct core *core, struct request *request, struct set_aside *aside)
{
    /* An engine that is ending is about to give the peers their room back. */
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_split(core->holders[i]) && holder_is_stopping(core->holders[i]))
            return;
    struct asker asker = loads_asker(request, core->device.dry_run);
    seek(core, request, &asker, 0, aside);
}

void split_planned(struct core *core, struct holder *holder, const struct engine_plan *plan)
{
    const struct engine_plan_step *step = holder->run.split_step = &plan->steps[0];
    char *const *peers = holder->run.launched->settings->peers.items;
    holder->run.state = RUN_PLANNED;
    holder->run.model->failure.kind = FAULT_NONE;
    for (size_t i = 0; peers[i]; i++)
        note(core, EVENT_PLANNED, holder_name(holder),
             "'%s' needs %s here, and %s for %d layers on peer %s", holder_name(holder),
             size_format(need_total_bytes(step->total)).text,
             size_format(need_total_bytes(step->shares[i].total)).text, (int)step->shares[i].layers,
             peers[i]);
    requests_join_all(core, holder);
}

static struct asker local_part(const struct core *core, const struct request *request)
{
    const struct holder *holder = request->model->holder;
    struct budget budget = core_budget(core, false);
    struct asker asker = loads_asker(request, holder->run.split_step->total);
    asker.demand.owned = ledger_refund(&budget, holder);
    return asker;
}

void split_step(struct core *core, struct request *request, struct set_aside *aside)
{
    const struct holder *holder = request->model->holder;
    struct asker asker = local_part(core, request);
    seek(core, request, &asker, holder->run.split_step->context, aside);
}

void split_step_plan(struct core *core, struct request *request)
{
    const struct holder *holder = request->model->holder;
    if (holder_is_planning(holder))
        return;
    struct asker asker = local_part(core, request);
    room_forecast(core, &asker, &request->forecast);
    request->forecast.step = *holder->run.split_step;
    request->forecast.shape.step = request->forecast.shape.first_step = holder->run.step;
    request_finish(core, request);
}

bool split_is_awaited(const struct core *core, const struct holder *holder)
{
    const struct request *request;
    TAILQ_FOREACH (request, &core->requests, link)
        if (holder->run.split && request->model == holder->run.model && request_loads(request))
            return true;
    return false;
}

/* The peer cannot evict for us what another of our own models holds there. */
static bool evict_for_peer(struct core *core, const struct holder *refused, const char *peer)
{
    struct asker asker = loads_engine_asker(refused->run.model, refused->need);
    struct holder *victim = NULL;
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        if (!holder_is_split(holder) || !room_may_evict(core, holder, &asker))
            continue;
        for (char **url = holder->run.launched->settings->peers.items; *url; url++)
            if (strcmp(*url, peer) == 0 && (!victim || room_goes_before(holder, victim)))
                victim = holder;
    }
    if (!victim)
        return false;
    note(core, EVENT_EVICTING, holder_name(victim),
         "evicting '%s' to make room for '%s' on peer %s", holder_name(victim), asker.name, peer);
    engines_stop(core, victim);
    return true;
}

static void pass_on(struct core *core, struct request *request,
                    const struct engine_failure *failure)
{
    request->fault = failure->fault;
    COPY_TEXT(request->fault.param, "model");
    COPY_TEXT(request->bound_host, failure->peer);
    request->forecast.verdict.retryable = failure->retryable;
    request->retry_after_s = spread_retry_s(core, failure->retryable);
    request->peer_figures = strdup(failure->figures);
    if (!request->peer_figures)
        fault_no_memory(&request->fault);
    for (enum term term = 0; term < TERM_COUNT; term++)
        core->refusals[term] += strcmp(term_name(term), failure->bound_by) == 0;
    note(core, EVENT_REFUSED, request->ask.spec->id, "%s", request->fault.message);
    request_fail(core, request);
}

void split_refused(struct core *core, struct holder *holder, const struct engine_failure *failure)
{
    bool again = failure->retryable && holder_is_dry_run(holder) &&
                 evict_for_peer(core, holder, failure->peer);
    for (struct request *request = TAILQ_FIRST(&core->requests), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->holder == holder && again)
            request->holder = NULL;
        else if (request->holder == holder)
            pass_on(core, request, failure);
    }
}
