/* Copies what a request asked about out of the core. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "admission/report/report.h"

struct snapshot_taker {
    const struct core *core;
    struct admission_snapshot *out;
    bool failed;
};

const char *model_state_name(enum model_state state)
{
    static const char *const names[MODEL_STATE_COUNT] = {
        [MODEL_STATE_UNLOADED] = "unloaded",   [MODEL_STATE_LOADING] = "loading",
        [MODEL_STATE_READY] = "ready",         [MODEL_STATE_DRAINING] = "draining",
        [MODEL_STATE_UNLOADING] = "unloading", [MODEL_STATE_FAILED] = "failed"};
    return names[state];
}

const char *wait_reason_name(enum wait_reason reason)
{
    static const char *const names[WAIT_REASON_COUNT] = {
        [WAIT_FOR_ROOM] = "room", [WAIT_FOR_LOAD] = "load", [WAIT_FOR_SLOT] = "slot"};
    return names[reason];
}

static void *take_array(struct snapshot_taker *taker, size_t count, size_t item_bytes)
{
    void *items = arena_take(&taker->out->arena, count * item_bytes);
    taker->failed |= !items;
    return items;
}

static const char *take_text(struct snapshot_taker *taker, const char *text)
{
    const char *copy = arena_text(&taker->out->arena, text);
    taker->failed |= !copy;
    return copy;
}

static struct need held_need(const struct holder *holder)
{
    const struct pools *seen = &holder->observed;
    return (struct need){seen->gtt_bytes + seen->vram_bytes, seen->host_bytes};
}

/* Its engine, else one that is on its way out. */
static const struct holder *shown_engine(const struct core *core, const struct model *model)
{
    for (size_t i = 0; !model->holder && i < core->holder_count; i++)
        if (holder_is_of(core->holders[i], model) && holder_has_process(core->holders[i]))
            return core->holders[i];
    return model->holder;
}

static enum model_state state_of(const struct model *model, const struct holder *holder)
{
    if (!holder)
        return model->failure.kind == FAULT_NONE ? MODEL_STATE_UNLOADED : MODEL_STATE_FAILED;
    if (holder_is_in(holder, RUN_READY))
        return holder->run.draining || model->superseded ? MODEL_STATE_DRAINING : MODEL_STATE_READY;
    return holder_is_starting(holder) ? MODEL_STATE_LOADING : MODEL_STATE_UNLOADING;
}

static void take_peers(struct snapshot_taker *taker, const struct engine_run *run,
                       struct engine_status *out)
{
    const struct text_list *urls = &run->launched->settings->peers;
    struct peer_status *peers = take_array(taker, urls->count, sizeof *peers);
    for (size_t i = 0; peers && i < urls->count; i++)
        peers[out->peer_count++] = (struct peer_status){.url = take_text(taker, urls->items[i]),
                                                        .layers = run->split_step->shares[i].layers,
                                                        .need = run->split_step->shares[i].total};
    out->peers = peers;
}

static struct engine_status *take_engine(struct snapshot_taker *taker, const struct holder *holder,
                                         const char *charged_to)
{
    const struct engine_run *run = &holder->run;
    struct engine_status *out = take_array(taker, 1, sizeof *out);
    if (!out)
        return NULL;
    *out = (struct engine_status){
        .charged_to = charged_to,
        .pid = holder->pid,
        .need = holder->need,
        .held = held_need(holder),
        .peak = holder->peak,
        .context = run->context,
        .progress = run->progress,
        .idle_ms = run->grants ? 0 : taker->core->now_ms - run->last_used_ms,
        .idle_ttl_ms = model_idle_ttl_ms(run->model),
        .layers = run->loaded ? run->loaded->layers : 0,
        .device_layers = run->loaded ? run->loaded->device_layers : 0,
    };
    if (run->split_step && holder_is_live(holder))
        take_peers(taker, run, out);
    return out;
}

static size_t count_names(const struct model *model)
{
    size_t count = 0;
    const struct model_name *name;
    TAILQ_FOREACH (name, &model->names, link)
        count++;
    return count;
}

static int count_grants(const struct core *core, const struct holder *holder, const char *id)
{
    int count = 0;
    const struct request *request;
    TAILQ_FOREACH (request, &core->requests, link)
        count +=
            request->granted && request->holder == holder && strcmp(request->ask.spec->id, id) == 0;
    return count;
}

/* Appends an entry for each of its names. */
static void take_model(struct snapshot_taker *taker, const struct model *model)
{
    const struct holder *holder = shown_engine(taker->core, model);
    size_t count = count_names(model);
    const char **ids = (const char **)take_array(taker, count, sizeof *ids);
    if (!ids)
        return;
    struct model_status common = {.state = state_of(model, holder),
                                  .names = ids,
                                  .name_count = count > 1 ? count : 0,
                                  .pinned = model->residency.pinned,
                                  .planned = model->plan.dry_run.step_count > 0,
                                  .plan = model_need(model, model_first_step(model)),
                                  .last_peak = model->last_peak};
    if (common.state == MODEL_STATE_FAILED)
        common.error = take_text(taker, model->failure.message);
    struct model_status *first = &taker->out->models[taker->out->model_count];
    const struct model_name *name;
    TAILQ_FOREACH (name, &model->names, link) {
        struct model_status *out = &taker->out->models[taker->out->model_count++];
        *out = common;
        out->id = *ids++ = take_text(taker, name->spec->id);
        out->priority = name->spec->settings->priority;
        if (holder && out == first) {
            out->engine = common.engine = take_engine(taker, holder, out->id);
            out->requests = holder->run.grants; /* so it keeps those of names that have left */
        } else if (holder) {
            out->requests = count_grants(taker->core, holder, name->spec->id);
            first->requests -= out->requests;
        }
    }
}

static void take_models(struct snapshot_taker *taker)
{
    size_t count = 0;
    const struct model *model;
    TAILQ_FOREACH (model, &taker->core->models, link)
        count += count_names(model);
    taker->out->models = take_array(taker, count, sizeof *taker->out->models);
    TAILQ_FOREACH (model, &taker->core->models, link)
        if (taker->out->models && (!model->superseded || shown_engine(taker->core, model)))
            take_model(taker, model);
}

static void take_vocabularies(struct snapshot_taker *taker)
{
    const struct core *core = taker->core;
    struct admission_snapshot *out = taker->out;
    out->vocabularies = take_array(taker, core->holder_count, sizeof *out->vocabularies);
    for (size_t i = 0; out->vocabularies && i < core->holder_count; i++) {
        const struct holder *holder = core->holders[i];
        if (!holder_is_vocabulary(holder) || !holder_has_process(holder))
            continue;
        const struct engine_run *run = &holder->run;
        bool serves = holder_is_in(holder, RUN_READY) && !run->draining;
        out->vocabularies[out->vocabulary_count++] = (struct vocabulary_status){
            .state = serves ? MODEL_STATE_READY : state_of(run->model, holder),
            .requests = run->grants,
            .engine = take_engine(taker, holder, take_text(taker, run->launched->id))};
    }
}

/* `only` is one lease, or NULL for all. */
static void take_leases(struct snapshot_taker *taker, const struct holder *only)
{
    const struct core *core = taker->core;
    struct admission_snapshot *out = taker->out;
    out->leases = take_array(taker, only ? 1 : core->holder_count, sizeof *out->leases);
    for (size_t i = 0; out->leases && i < core->holder_count; i++) {
        const struct holder *holder = core->holders[i];
        if (!holder_is_lease(holder) || holder_has_exited(holder) || (only && holder != only))
            continue;
        const struct held_lease *lease = &holder->lease;
        bool rpc = holder->kind == HOLDER_LENDER;
        int64_t left_ms = MIN(lease->expires_ms - core->now_ms, lease->ttl_ms);
        out->leases[out->lease_count++] = (struct lease_status){
            .id = take_text(taker, lease->id),
            .name = take_text(taker, lease->name),
            .need = holder->need,
            .held = rpc ? held_need(holder) : holder->reported,
            .ttl_ms = lease->ttl_ms,
            .left_ms = MAX(left_ms, 0),
            .rpc = rpc,
            .rpc_endpoint =
                *lease->server.endpoint ? take_text(taker, lease->server.endpoint) : NULL,
            .pid = holder->pid,
        };
    }
}

/* NULL unless it waits for room or for a load. */
static const char *waiting_name(const struct request *request)
{
    const struct admission_request *ask = &request->ask;
    if (ask->kind == REQUEST_LEASE_CREATE || ask->kind == REQUEST_LEASE_UPDATE)
        return *ask->lease.name ? ask->lease.name : ask->lease.id;
    return request->model && !request->granted ? ask->spec->id : NULL;
}

static void take_waiting(struct snapshot_taker *taker)
{
    struct admission_snapshot *out = taker->out;
    size_t count = 0;
    const struct request *request;
    TAILQ_FOREACH (request, &taker->core->requests, link)
        count += waiting_name(request) != NULL;
    out->waiting = take_array(taker, count, sizeof *out->waiting);
    TAILQ_FOREACH (request, &taker->core->requests, link)
        if (out->waiting && waiting_name(request))
            out->waiting[out->waiting_count++] =
                (struct waiting_status){.name = take_text(taker, waiting_name(request)),
                                        .is_lease = !request->model,
                                        .reason = request->holder ? WAIT_FOR_LOAD : WAIT_FOR_ROOM,
                                        .waited_ms = taker->core->now_ms - request->arrived_ms};
}

static void take_budget(struct snapshot_taker *taker, const struct counted_gpu *gpu)
{
    const struct core *core = taker->core;
    struct admission_snapshot *out = taker->out;
    out->budget = core_budget(core, false);
    out->headroom = budget_headroom(&out->budget);
    out->pci = take_text(taker, *core->device.pci ? core->device.pci : gpu->pci);
    out->lends = *core->config->lend_address;
    if (out->lends)
        out->lending_room = core_lending_room(core);
    memcpy(out->totals.refusals, core->refusals, sizeof core->refusals);
    memcpy(out->totals.events, core->events.totals, sizeof core->events.totals);
    out->totals.load_times = core->load_times;
    take_models(taker);
    take_vocabularies(taker);
    take_leases(taker, NULL);
    take_waiting(taker);
}

static void take_events(struct snapshot_taker *taker, int64_t after)
{
    const struct events *events = &taker->core->events;
    struct admission_snapshot *out = taker->out;
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    int64_t wall_offset_ms = wall.tv_sec * 1000 + wall.tv_nsec / 1000000 - taker->core->now_ms;
    int64_t first = MAX(MAX(after, 0), events->count - EVENTS_MAX);
    out->last_sequence = events->count;
    out->events = take_array(taker, (size_t)MAX(events->count - first, 0), sizeof *out->events);
    for (int64_t i = first; out->events && i < events->count; i++) {
        const struct event *event = &events->ring[i % EVENTS_MAX];
        out->events[out->event_count++] =
            (struct event_status){.sequence = i + 1,
                                  .unix_ms = event->at_ms + wall_offset_ms,
                                  .kind = event->kind,
                                  .name = take_text(taker, event->name),
                                  .message = take_text(taker, event->message)};
    }
}

struct admission_snapshot *report_take_snapshot(const struct core *core,
                                                const struct counted_gpu *gpu,
                                                const struct request *request)
{
    struct admission_snapshot *out = calloc(1, sizeof *out);
    if (!out)
        return NULL;
    out->device = &core->device;
    struct snapshot_taker taker = {core, out, false};
    switch (request->ask.kind) {
    case REQUEST_LOAD:
        out->models = take_array(&taker, count_names(request->model), sizeof *out->models);
        if (out->models)
            take_model(&taker, request->model);
        break;
    case REQUEST_LEASE_CREATE:
    case REQUEST_LEASE_UPDATE:
    case REQUEST_LEASE_GET:
        take_leases(&taker, request->holder);
        break;
    case REQUEST_LEASES:
        take_leases(&taker, NULL);
        break;
    case REQUEST_BUDGET:
        take_budget(&taker, gpu);
        break;
    case REQUEST_MODELS:
        take_models(&taker);
        break;
    case REQUEST_EVENTS:
        take_events(&taker, request->ask.after_event);
        break;
    default:
        break;
    }
    if (!taker.failed)
        return out;
    report_free_snapshot(out);
    return NULL;
}

struct unasked_models {
    struct snapshot_taker taker;
    struct buf found; /* of struct model_status */
};

static void note_if_unasked(void *owner, const char *id, const struct model_settings *settings)
{
    struct unasked_models *unasked = owner;
    const struct admission_snapshot *snapshot = unasked->taker.out;
    if (!settings->listed)
        return;
    for (size_t i = 0; i < snapshot->model_count; i++)
        if (strcmp(snapshot->models[i].id, id) == 0)
            return;
    struct model_status model = {.id = take_text(&unasked->taker, id),
                                 .pinned = settings->pinned,
                                 .priority = settings->priority};
    buf_add(&unasked->found, &model, sizeof model);
}

bool report_add_catalog(struct admission_snapshot *snapshot, struct catalog *catalog)
{
    struct unasked_models unasked = {.taker.out = snapshot};
    catalog_visit(catalog, note_if_unasked, &unasked);
    size_t count = snapshot->model_count + unasked.found.size_bytes / sizeof *snapshot->models;
    struct model_status *models = take_array(&unasked.taker, count, sizeof *models);
    bool whole = models && !unasked.taker.failed && !unasked.found.failed;
    if (whole) {
        memcpy(models, snapshot->models, snapshot->model_count * sizeof *models);
        memcpy(models + snapshot->model_count, buf_text(&unasked.found), unasked.found.size_bytes);
        snapshot->models = models;
        snapshot->model_count = count;
    }
    buf_free(&unasked.found);
    return whole;
}

bool report_add_waiting(struct admission_snapshot *snapshot, const struct waiting_status *more,
                        size_t count)
{
    struct snapshot_taker taker = {.out = snapshot};
    size_t total = snapshot->waiting_count + count;
    struct waiting_status *all = take_array(&taker, total, sizeof *all);
    for (size_t at = 0, had = 0, added = 0; all && at < total; at++) {
        if (added == count || (had < snapshot->waiting_count &&
                               snapshot->waiting[had].waited_ms >= more[added].waited_ms)) {
            all[at] = snapshot->waiting[had++];
        } else {
            all[at] = more[added++];
            all[at].name = take_text(&taker, all[at].name);
        }
    }
    if (taker.failed)
        return false;
    snapshot->waiting = all;
    snapshot->waiting_count = total;
    return true;
}

void report_free_snapshot(struct admission_snapshot *snapshot)
{
    if (snapshot)
        arena_free(&snapshot->arena);
    free(snapshot);
}
