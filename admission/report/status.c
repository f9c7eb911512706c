/* The state of the box: models, leases, the queue and recent events. */
#include <string.h>
#include <time.h>

#include "admission/report/report.h"

static void add_seconds(cJSON *object, const char *name, int64_t span_ms)
{
    cJSON_AddNumberToObject(object, name, (double)span_ms / 1000);
}

/* Its engine, else one that is on its way out. */
static const struct holder *shown_engine(const struct core *core, const struct model *model)
{
    for (size_t i = 0; !model->holder && i < core->holder_count; i++)
        if (holder_model(core->holders[i]) == model && holder_has_process(core->holders[i]))
            return core->holders[i];
    return model->holder;
}

static const char *state_name(const struct model *model, const struct holder *holder)
{
    if (!holder)
        return model->failure.kind == FAULT_NONE ? "unloaded" : "failed";
    if (holder->run.state == RUN_READY)
        return holder->run.draining || model->superseded ? "draining" : "ready";
    return holder_is_starting(holder) ? "loading" : "unloading";
}

static void add_engine(cJSON *object, const struct core *core, const struct holder *holder)
{
    const struct pools *seen = &holder->observed;
    report_need(object, holder->need);
    json_add_int(object, "held_device_bytes", seen->gtt_bytes + seen->vram_bytes);
    json_add_int(object, "held_host_bytes", seen->host_bytes);
    json_add_int(object, "peak_device_bytes", holder->peak.device_bytes);
    json_add_int(object, "peak_host_bytes", holder->peak.host_bytes);
    if (holder->run.context != CONTEXT_UNKNOWN)
        report_int_or_null(object, "context", !holder_is_dry_run(holder), holder->run.context);
    cJSON_AddNumberToObject(object, "progress", (int)(holder->run.progress * 1000) / 1000.0);
    json_add_int(object, "requests", holder->run.grants);
    add_seconds(object, "idle_seconds",
                holder->run.grants ? 0 : core->now_ms - holder->run.last_used_ms);
    if (holder->run.loaded && holder->run.loaded->layers > 0) {
        json_add_int(object, "layers", holder->run.loaded->layers);
        json_add_int(object, "device_layers", holder->run.loaded->device_layers);
    }
    if (holder->run.split_step && holder_is_live(holder))
        report_shares(object, holder);
}

static void add_residency(cJSON *object, const struct model_settings *settings)
{
    cJSON_AddBoolToObject(object, "pinned", settings->pinned);
    json_add_int(object, "priority", settings->priority);
}

static void add_model(cJSON *object, const struct core *core, const struct model *model)
{
    const struct holder *holder = shown_engine(core, model);
    int64_t peak_bytes = need_total_bytes(holder ? holder->peak : model->last_peak);
    json_add_text(object, "id", model->spec->id);
    json_add_text(object, "state", state_name(model, holder));
    report_int_or_null(object, "pid", holder && holder->pid, holder ? holder->pid : 0);
    json_add_text(object, "backend", engine_backend_name(core->device.backend));
    report_int_or_null(object, "required_bytes", holder || model->plan.dry_run.step_count,
                       need_total_bytes(holder ? holder->need : model_need(model, 0)));
    report_int_or_null(object, "peak_bytes", holder || peak_bytes, peak_bytes);
    add_residency(object, model->spec->settings);
    if (holder)
        add_engine(object, core, holder);
    else if (model->failure.kind != FAULT_NONE)
        json_add_text(object, "error", model->failure.message);
}

struct unasked {
    cJSON *models;
    int asked_count;
    const char *backend;
};

static void add_if_unasked(void *owner, const char *id, const struct model_settings *settings)
{
    const struct unasked *list = owner;
    const cJSON *asked = list->models->child;
    for (int i = 0; i < list->asked_count; i++, asked = asked->next)
        if (strcmp(json_get_string(asked, "id"), id) == 0)
            return;
    cJSON *object = json_append_object(list->models);
    json_add_text(object, "id", id);
    json_add_text(object, "state", "unloaded");
    cJSON_AddNullToObject(object, "pid");
    json_add_text(object, "backend", list->backend);
    cJSON_AddNullToObject(object, "required_bytes");
    cJSON_AddNullToObject(object, "peak_bytes");
    add_residency(object, settings);
}

void report_add_unasked(cJSON *budget, struct catalog *catalog)
{
    cJSON *models = cJSON_GetObjectItemCaseSensitive(budget, "models");
    struct unasked list = {models, cJSON_GetArraySize(models),
                           json_get_string(json_get(budget, "device"), "backend")};
    catalog_visit(catalog, add_if_unasked, &list);
}

static void add_lease(cJSON *object, const struct core *core, const struct holder *holder)
{
    json_add_text(object, "id", holder->lease.id);
    json_add_text(object, "name", holder->lease.name);
    report_need(object, holder->need);
    const struct pools *seen = &holder->observed;
    struct need held = holder->reported;
    if (holder->kind == HOLDER_LENDER) {
        held = (struct need){seen->gtt_bytes + seen->vram_bytes, seen->host_bytes};
        json_add_text(object, "rpc_endpoint",
                      *holder->lease.server.endpoint ? holder->lease.server.endpoint : NULL);
        report_int_or_null(object, "pid", holder->pid, holder->pid);
    }
    json_add_int(object, "held_device_bytes", held.device_bytes);
    json_add_int(object, "held_host_bytes", held.host_bytes);
    add_seconds(object, "ttl_seconds", holder->lease.ttl_ms);
    int64_t left_ms = MIN(holder->lease.expires_ms - core->now_ms, holder->lease.ttl_ms);
    add_seconds(object, "expires_in_seconds", MAX(left_ms, 0));
}

static void add_leases(cJSON *object, const struct core *core)
{
    cJSON *leases = cJSON_AddArrayToObject(object, "leases");
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_lease(core->holders[i]))
            add_lease(json_append_object(leases), core, core->holders[i]);
}

static void add_device(cJSON *object, const struct core *core, const struct counted_gpu *gpu,
                       const struct budget *budget)
{
    static const char *const pools[] = {
        [PLACE_GTT] = "gtt", [PLACE_VRAM] = "vram", [PLACE_VRAM_THEN_GTT] = "vram+gtt"};
    const struct engine_device *device = &core->device;
    const char *pci = *device->pci ? device->pci : gpu->pci;
    json_add_text(object, "backend", engine_backend_name(device->backend));
    json_add_text(object, "reason", device->reason);
    json_add_text(object, "name", device->name);
    json_add_text(object, "architecture", *device->architecture ? device->architecture : NULL);
    json_add_text(object, "pci", *pci ? pci : NULL);
    json_add_text(object, "pool", *pci || budget->on_gpu ? pools[budget->placement] : NULL);
    json_add_text(object, "runtime", device->runtime);
}

static void add_waiting(cJSON *object, const struct core *core)
{
    cJSON *waiting = cJSON_AddArrayToObject(object, "waiting");
    const struct request *request;
    TAILQ_FOREACH (request, &core->requests, link) {
        enum request_kind kind = request->ask.kind;
        bool lease = kind == REQUEST_LEASE_CREATE || kind == REQUEST_LEASE_UPDATE;
        if (request->granted || !(lease || request->model))
            continue;
        const char *lease_name =
            *request->ask.lease.name ? request->ask.lease.name : request->ask.lease.id;
        cJSON *entry = json_append_object(waiting);
        json_add_text(entry, "name", lease ? lease_name : request->model->spec->id);
        json_add_text(entry, "kind", lease ? "lease" : "model");
        json_add_text(entry, "for", request->holder ? "load" : "room");
        add_seconds(entry, "waited_seconds", core->now_ms - request->arrived_ms);
    }
}

static void add_budget(cJSON *object, const struct core *core, const struct counted_gpu *gpu)
{
    struct budget budget = core_budget(core, false);
    struct headroom headroom = budget_headroom(&budget);
    report_int_or_null(object, "headroom_bytes", headroom.known, headroom.bytes);
    json_add_text(object, "bound_by", headroom.known ? term_name(headroom.bound_by) : NULL);
    report_terms(object, &budget);
    add_device(cJSON_AddObjectToObject(object, "device"), core, gpu, &budget);
    cJSON *models = cJSON_AddArrayToObject(object, "models");
    const struct model *model;
    TAILQ_FOREACH (model, &core->models, link)
        if (!model->superseded || shown_engine(core, model))
            add_model(json_append_object(models), core, model);
    add_leases(object, core);
    add_waiting(object, core);
    report_lending(object, core);
}

static void add_events(cJSON *object, const struct core *core, int64_t after)
{
    const struct events *events = &core->events;
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    int64_t wall_offset_ms = wall.tv_sec * 1000 + wall.tv_nsec / 1000000 - core->now_ms;
    json_add_int(object, "last_sequence", events->count);
    cJSON *list = cJSON_AddArrayToObject(object, "events");
    for (int64_t i = MAX(MAX(after, 0), events->count - EVENTS_MAX); i < events->count; i++) {
        const struct event *event = &events->ring[i % EVENTS_MAX];
        cJSON *entry = json_append_object(list);
        json_add_int(entry, "sequence", i + 1);
        add_seconds(entry, "time", event->at_ms + wall_offset_ms);
        json_add_text(entry, "kind", event_kind_name(event->kind));
        json_add_text(entry, "name", *event->name ? event->name : NULL);
        json_add_text(entry, "message", event->message);
    }
}

/* Deletes `budget`. */
static cJSON *to_metrics(const struct core *core, cJSON *budget)
{
    struct buf text = {0};
    report_metrics(&text, core, budget);
    cJSON *answer = text.failed ? NULL : cJSON_CreateString(text.data);
    buf_free(&text);
    cJSON_Delete(budget);
    return answer;
}

cJSON *report_answer(const struct core *core, const struct counted_gpu *gpu,
                     const struct request *request)
{
    const struct admission_request *ask = &request->ask;
    cJSON *object = cJSON_CreateObject();
    switch (ask->kind) {
    case REQUEST_USE:
    case REQUEST_TOKENIZE:
    case REQUEST_LOAD:
        add_model(object, core, request->model);
        break;
    case REQUEST_UNLOAD:
        json_add_text(object, "id", ask->spec ? ask->spec->id : ask->model_id);
        json_add_text(object, "state", "unloaded");
        break;
    case REQUEST_PLAN:
        json_add_text(object, "id", ask->spec->id);
        json_add_text(object, "backend", engine_backend_name(core->device.backend));
        report_plan(object, &request->forecast);
        cJSON_AddBoolToObject(object, "may_split", ask->spec->settings->peers.count > 0);
        break;
    case REQUEST_LEASE_CREATE:
    case REQUEST_LEASE_UPDATE:
    case REQUEST_LEASE_GET:
        add_lease(object, core, request->holder);
        break;
    case REQUEST_LEASE_RELEASE:
        json_add_text(object, "id", ask->lease.id);
        cJSON_AddTrueToObject(object, "released");
        break;
    case REQUEST_LEASES:
        add_leases(object, core);
        break;
    case REQUEST_BUDGET:
        add_budget(object, core, gpu);
        break;
    case REQUEST_EVENTS:
        add_events(object, core, ask->after_event);
        break;
    }
    return ask->as_metrics ? to_metrics(core, object) : object;
}
