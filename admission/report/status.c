/* A snapshot as JSON: models, leases, the queue and recent events. */
#include <string.h>

#include "admission/report/report.h"
#include "base/account.h"

static void add_seconds(cJSON *object, const char *name, int64_t span_ms)
{
    cJSON_AddNumberToObject(object, name, (double)span_ms / 1000);
}

double report_progress(const struct engine_status *engine)
{
    return (int)(engine->progress * 1000) / 1000.0;
}

static void add_engine(cJSON *object, const struct model_status *model, bool with_bytes)
{
    static const struct engine_status nothing;
    const struct engine_status *engine = model->engine;
    const struct engine_status *bytes = with_bytes ? engine : &nothing;
    json_add_int(object, "required_bytes", need_total_bytes(bytes->need));
    json_add_int(object, "peak_bytes", need_total_bytes(bytes->peak));
    need_add_to_json(object, bytes->need);
    json_add_int(object, "held_device_bytes", bytes->held.device_bytes);
    json_add_int(object, "held_host_bytes", bytes->held.host_bytes);
    json_add_int(object, "peak_device_bytes", bytes->peak.device_bytes);
    json_add_int(object, "peak_host_bytes", bytes->peak.host_bytes);
    if (engine->context != CONTEXT_UNKNOWN)
        report_int_or_null(object, "context", engine->context > 0, engine->context);
    cJSON_AddNumberToObject(object, "progress", report_progress(engine));
    json_add_int(object, "requests", model->requests);
    add_seconds(object, "idle_seconds", engine->idle_ms);
    if (engine->layers > 0) {
        json_add_int(object, "layers", engine->layers);
        json_add_int(object, "device_layers", engine->device_layers);
    }
    if (bytes->peer_count > 0)
        report_shares(object, engine);
}

static void add_sharing(cJSON *object, const struct model_status *model)
{
    cJSON *others = cJSON_AddArrayToObject(object, "shared_with");
    for (size_t i = 0; i < model->name_count; i++)
        if (model->names[i] != model->id)
            json_add_text(others, NULL, model->names[i]);
    if (model->engine)
        json_add_text(object, "charged_to", model->engine->charged_to);
}

static void add_model(cJSON *object, const struct admission_snapshot *snapshot,
                      const struct model_status *model, bool with_bytes)
{
    pid_t pid = model->engine ? model->engine->pid : 0;
    json_add_text(object, "id", model->id);
    json_add_text(object, "state", model_state_name(model->state));
    report_int_or_null(object, "pid", pid, pid);
    json_add_text(object, "backend", engine_backend_name(snapshot->device->backend));
    if (model->engine) {
        add_engine(object, model, with_bytes);
    } else {
        int64_t peak_bytes = need_total_bytes(model->last_peak);
        report_int_or_null(object, "required_bytes", model->planned, need_total_bytes(model->plan));
        report_int_or_null(object, "peak_bytes", peak_bytes, peak_bytes);
    }
    cJSON_AddBoolToObject(object, "pinned", model->pinned);
    json_add_int(object, "priority", model->priority);
    if (model->name_count > 0)
        add_sharing(object, model);
    if (model->error)
        json_add_text(object, "error", model->error);
}

/* Alone, a name shows its engine's bytes whoever is charged with them. A reload may have taken the
 * name from the engine while it loaded. */
static void add_loaded(cJSON *object, const struct admission_snapshot *snapshot,
                       const struct model_spec *spec)
{
    struct model_status model = snapshot->models[0];
    model.id = spec->id;
    for (size_t i = 0; i < snapshot->model_count; i++)
        if (strcmp(snapshot->models[i].id, spec->id) == 0)
            model = snapshot->models[i];
    add_model(object, snapshot, &model, true);
}

static void add_vocabularies(cJSON *object, const struct admission_snapshot *snapshot)
{
    cJSON *list = cJSON_AddArrayToObject(object, "vocabularies");
    for (size_t i = 0; i < snapshot->vocabulary_count; i++) {
        const struct vocabulary_status *vocabulary = &snapshot->vocabularies[i];
        const struct engine_status *engine = vocabulary->engine;
        cJSON *entry = json_append_object(list);
        json_add_text(entry, "id", engine->charged_to);
        json_add_text(entry, "state", model_state_name(vocabulary->state));
        report_int_or_null(entry, "pid", engine->pid, engine->pid);
        json_add_int(entry, "host_bytes", engine->need.host_bytes);
        json_add_int(entry, "held_host_bytes", engine->held.host_bytes);
        json_add_int(entry, "peak_bytes", need_total_bytes(engine->peak));
        json_add_int(entry, "requests", vocabulary->requests);
        add_seconds(entry, "idle_seconds", engine->idle_ms);
    }
}

static void add_lease(cJSON *object, const struct lease_status *lease)
{
    json_add_text(object, "id", lease->id);
    json_add_text(object, "name", lease->name);
    need_add_to_json(object, lease->need);
    if (lease->rpc) {
        json_add_text(object, "rpc_endpoint", lease->rpc_endpoint);
        report_int_or_null(object, "pid", lease->pid, lease->pid);
    }
    json_add_int(object, "held_device_bytes", lease->held.device_bytes);
    json_add_int(object, "held_host_bytes", lease->held.host_bytes);
    add_seconds(object, "ttl_seconds", lease->ttl_ms);
    add_seconds(object, "expires_in_seconds", lease->left_ms);
}

static void add_leases(cJSON *object, const struct admission_snapshot *snapshot)
{
    cJSON *leases = cJSON_AddArrayToObject(object, "leases");
    for (size_t i = 0; i < snapshot->lease_count; i++)
        add_lease(json_append_object(leases), &snapshot->leases[i]);
}

static void add_device(cJSON *object, const struct admission_snapshot *snapshot)
{
    static const char *const pools[] = {
        [PLACE_GTT] = "gtt", [PLACE_VRAM] = "vram", [PLACE_VRAM_THEN_GTT] = "vram+gtt"};
    const struct engine_device *device = snapshot->device;
    const struct budget *budget = &snapshot->budget;
    const char *pci = snapshot->pci;
    json_add_text(object, "backend", engine_backend_name(device->backend));
    json_add_text(object, "reason", device->reason);
    json_add_text(object, "name", device->name);
    json_add_text(object, "architecture", *device->architecture ? device->architecture : NULL);
    json_add_text(object, "pci", *pci ? pci : NULL);
    json_add_text(object, "pool", *pci || budget->on_gpu ? pools[budget->placement] : NULL);
    json_add_text(object, "runtime", device->runtime);
}

static void add_waiting(cJSON *object, const struct admission_snapshot *snapshot)
{
    cJSON *list = cJSON_AddArrayToObject(object, "waiting");
    for (size_t i = 0; i < snapshot->waiting_count; i++) {
        const struct waiting_status *waiting = &snapshot->waiting[i];
        cJSON *entry = json_append_object(list);
        json_add_text(entry, "name", waiting->name);
        json_add_text(entry, "kind", waiting->is_lease ? "lease" : "model");
        json_add_text(entry, "for", wait_reason_name(waiting->reason));
        add_seconds(entry, "waited_seconds", waiting->waited_ms);
    }
}

static void add_daemon(cJSON *object)
{
    struct account_state account = account_read();
    json_add_int(object, "held_bytes", account.held_bytes);
    json_add_int(object, "pending_bytes", account.promised_bytes);
    json_add_int(object, "ceiling_bytes", account.ceiling_bytes);
}

static void add_budget(cJSON *object, const struct admission_snapshot *snapshot)
{
    const struct headroom *headroom = &snapshot->headroom;
    report_int_or_null(object, "headroom_bytes", headroom->known, headroom->bytes);
    json_add_text(object, "bound_by", headroom->known ? term_name(headroom->bound_by) : NULL);
    report_terms(object, &snapshot->budget);
    add_device(cJSON_AddObjectToObject(object, "device"), snapshot);
    cJSON *models = cJSON_AddArrayToObject(object, "models");
    for (size_t i = 0; i < snapshot->model_count; i++)
        add_model(json_append_object(models), snapshot, &snapshot->models[i],
                  model_status_is_charged(&snapshot->models[i]));
    add_vocabularies(object, snapshot);
    add_leases(object, snapshot);
    add_daemon(cJSON_AddObjectToObject(object, "daemon"));
    add_waiting(object, snapshot);
    report_lending(object, snapshot);
}

static void add_events(cJSON *object, const struct admission_snapshot *snapshot)
{
    json_add_int(object, "last_sequence", snapshot->last_sequence);
    cJSON *list = cJSON_AddArrayToObject(object, "events");
    for (size_t i = 0; i < snapshot->event_count; i++) {
        const struct event_status *event = &snapshot->events[i];
        cJSON *entry = json_append_object(list);
        json_add_int(entry, "sequence", event->sequence);
        add_seconds(entry, "time", event->unix_ms);
        json_add_text(entry, "kind", event_kind_name(event->kind));
        json_add_text(entry, "name", *event->name ? event->name : NULL);
        json_add_text(entry, "message", event->message);
    }
}

cJSON *report_answer(const struct request *request, const struct admission_snapshot *snapshot)
{
    const struct admission_request *ask = &request->ask;
    cJSON *object = cJSON_CreateObject();
    switch (ask->kind) {
    case REQUEST_LOAD:
        add_loaded(object, snapshot, ask->spec);
        break;
    case REQUEST_UNLOAD:
        json_add_text(object, "id", ask->spec ? ask->spec->id : ask->model_id);
        json_add_text(object, "state", "unloaded");
        break;
    case REQUEST_PLAN:
        json_add_text(object, "id", ask->spec->id);
        json_add_text(object, "backend", engine_backend_name(snapshot->device->backend));
        report_plan(object, &request->forecast);
        report_lookup_table(object, ask->spec);
        report_shape(object, ask->spec, &request->forecast);
        cJSON_AddBoolToObject(object, "may_split", ask->spec->settings->peers.count > 0);
        break;
    case REQUEST_LEASE_CREATE:
    case REQUEST_LEASE_UPDATE:
    case REQUEST_LEASE_GET:
        add_lease(object, &snapshot->leases[0]);
        break;
    case REQUEST_LEASE_RELEASE:
        json_add_text(object, "id", ask->lease.id);
        cJSON_AddTrueToObject(object, "released");
        break;
    case REQUEST_LEASES:
        add_leases(object, snapshot);
        break;
    case REQUEST_BUDGET:
        add_budget(object, snapshot);
        break;
    case REQUEST_EVENTS:
        add_events(object, snapshot);
        break;
    default: /* the others are granted, and never done */
        break;
    }
    return object;
}
