/* Admission's part of /metrics. The gauges are copied from the body of /budget, so the two agree.
 */
#include <stdlib.h>
#include <string.h>

#include "admission/report/report.h"

struct gauge {
    const char *member, *name, *help;
};

static const struct gauge TERM_GAUGES[] = {
    {"headroom_bytes", "roomd_term_headroom_bytes", "Headroom now; negative inside the reserve."},
    {"total_bytes", "roomd_term_size_bytes", "The size of the pool."},
    {"limit_bytes", "roomd_term_limit_bytes", "The cgroup's limit, or the fixed limit."},
    {"reserve_bytes", "roomd_term_reserve_bytes", "Kept free."},
    {"model_bytes", "roomd_term_model_bytes", "Charged to models, held or pending."},
    {"lease_bytes", "roomd_term_lease_bytes", "Charged to leases, held or pending."},
    {"pending_bytes", "roomd_term_pending_bytes", "Promised, and not in the counters yet."},
    {"unowned_bytes", "roomd_term_unowned_bytes", "Used by other processes."},
};

static const struct gauge MODEL_GAUGES[] = {
    {"required_bytes", "roomd_model_required_bytes", "What the model's plan says that it needs."},
    {"peak_bytes", "roomd_model_peak_bytes", "The most that its engine was measured to hold."},
    {"progress", "roomd_model_load_progress_ratio", "How far its load has come."},
    {"requests", "roomd_model_requests", "Requests that it is answering."},
};

/* Exact integers are raw text in the tree. */
static double number(const cJSON *item)
{
    return cJSON_IsRaw(item) ? strtod(item->valuestring, NULL) : cJSON_GetNumberValue(item);
}

/* What is null or missing has no sample: unknown is not zero. */
static void add_member(struct metric metric, const char *const *labels, const cJSON *object,
                       const char *member)
{
    const cJSON *item = json_get(object, member);
    if (item)
        metric_add(metric, labels, number(item));
}

static bool says(const cJSON *object, const char *member, const char *text)
{
    const char *found = json_get_string(object, member);
    return found && strcmp(found, text) == 0;
}

static int count_saying(const cJSON *first, const char *member, const char *text)
{
    int count = 0;
    for (const cJSON *entry = first; entry; entry = entry->next)
        count += says(entry, member, text);
    return count;
}

static void write_terms(struct buf *out, const cJSON *budget)
{
    static const char *const STATES[] = {"ok", "unlimited", "absent", "unreadable"};
    const cJSON *terms = json_get(budget, "terms");
    const cJSON *term = NULL;
    add_member(metric_gauge(out, "roomd_headroom_bytes", "Headroom now for a new model."), NULL,
               budget, "headroom_bytes");
    struct metric metric = metric_gauge(out, "roomd_term_binding", "1 if it sets that headroom.");
    cJSON_ArrayForEach (term, terms)
        metric_add(metric, LABELS("term", term->string), says(budget, "bound_by", term->string));
    metric = metric_gauge(out, "roomd_term_state", "1 for the state that the term is in.");
    cJSON_ArrayForEach (term, terms)
        for (size_t i = 0; i < COUNT_OF(STATES); i++)
            metric_add(metric, LABELS("term", term->string, "state", STATES[i]),
                       says(term, "state", STATES[i]));
    for (size_t i = 0; i < COUNT_OF(TERM_GAUGES); i++) {
        metric = metric_gauge(out, TERM_GAUGES[i].name, TERM_GAUGES[i].help);
        cJSON_ArrayForEach (term, terms)
            add_member(metric, LABELS("term", term->string), term, TERM_GAUGES[i].member);
    }
}

/* While a model's file changes, two versions have an engine. Only one may have the label. */
static bool has_series(const cJSON *model)
{
    const char *id = json_get_string(model, "id");
    if (!id || !json_get(model, "progress"))
        return false;
    for (const cJSON *later = model->next; later; later = later->next)
        if (says(later, "id", id) && json_get(later, "progress"))
            return false;
    return true;
}

static void write_models(struct buf *out, const cJSON *models)
{
    static const char *const STATES[] = {"loading", "ready", "draining", "unloading", "failed"};
    const cJSON *first = cJSON_GetArrayItem(models, 0);
    struct metric metric = metric_gauge(out, "roomd_models", "Models in each state.");
    for (size_t i = 0; i < COUNT_OF(STATES); i++)
        metric_add(metric, LABELS("state", STATES[i]), count_saying(first, "state", STATES[i]));
    for (size_t i = 0; i < COUNT_OF(MODEL_GAUGES); i++) {
        metric = metric_gauge(out, MODEL_GAUGES[i].name, MODEL_GAUGES[i].help);
        for (const cJSON *model = first; model; model = model->next)
            if (has_series(model))
                add_member(metric, LABELS("model", json_get_string(model, "id")), model,
                           MODEL_GAUGES[i].member);
    }
}

static void write_queue(struct buf *out, const cJSON *waiting)
{
    const cJSON *first = cJSON_GetArrayItem(waiting, 0);
    struct metric depth = metric_gauge(out, "roomd_queue_depth", "Requests waiting, by what for.");
    metric_add(depth, LABELS("for", "room"), count_saying(first, "for", "room"));
    metric_add(depth, LABELS("for", "load"), count_saying(first, "for", "load"));
    metric_add(metric_gauge(out, "roomd_queue_oldest_seconds", "The longest wait in the queue."),
               NULL, first ? number(json_get(first, "waited_seconds")) : 0);
}

static void write_totals(struct buf *out, const struct core *core)
{
    struct metric metric =
        metric_counter(out, "roomd_refusals_total", "Refusals, by the term that bound them.");
    for (enum term term = 0; term < TERM_COUNT; term++)
        metric_add(metric, LABELS("term", term_name(term)), (double)core->refusals[term]);
    metric = metric_counter(out, "roomd_events_total", "Decisions, by their kind in /events.");
    for (enum event_kind kind = 0; kind < EVENT_KIND_COUNT; kind++)
        metric_add(metric, LABELS("kind", event_kind_name(kind)),
                   (double)core->events.totals[kind]);
    metric = metric_histogram(out, "roomd_load_duration_seconds",
                              "From an engine's start until its model is ready.");
    metric_add_histogram(metric, NULL, &core->load_times);
}

void report_metrics(struct buf *out, const struct core *core, const cJSON *budget)
{
    write_terms(out, budget);
    write_models(out, json_get(budget, "models"));
    metric_add(metric_gauge(out, "roomd_leases", "Leases held."), NULL,
               cJSON_GetArraySize(json_get(budget, "leases")));
    write_queue(out, json_get(budget, "waiting"));
    write_totals(out, core);
}
