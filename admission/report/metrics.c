/* Admission's part of /metrics. It is written from the same snapshot as /budget, so the two agree.
 * What is unknown has no sample. */
#include <math.h>
#include <string.h>

#include "admission/report/report.h"

struct gauge {
    const char *name, *help;
};

static const struct gauge TERM_GAUGES[] = {
    {"roomd_term_headroom_bytes", "Headroom now; negative inside the reserve."},
    {"roomd_term_size_bytes", "The size of the pool."},
    {"roomd_term_limit_bytes", "The cgroup's limit, or the fixed limit."},
    {"roomd_term_reserve_bytes", "Kept free."},
    {"roomd_term_model_bytes", "Charged to models, held or pending."},
    {"roomd_term_lease_bytes", "Charged to leases, held or pending."},
    {"roomd_term_pending_bytes", "Promised, and not in the counters yet."},
    {"roomd_term_unowned_bytes", "Used by other processes."},
};

static const struct gauge MODEL_GAUGES[] = {
    {"roomd_model_required_bytes", "What the model's plan says that it needs."},
    {"roomd_model_peak_bytes", "The most that its engine was measured to hold."},
    {"roomd_model_load_progress_ratio", "How far its load has come."},
    {"roomd_model_requests", "Requests that it is answering."},
};

static double known(bool is_known, int64_t value)
{
    return is_known ? (double)value : NAN;
}

static void add_if_known(struct metric metric, const char *const *labels, double value)
{
    if (!isnan(value))
        metric_add(metric, labels, value);
}

static double term_gauge(const struct budget *budget, enum term term, size_t gauge)
{
    const struct term_figures *figures = &budget->terms[term];
    bool charged = term != TERM_ALLOCATOR;
    bool counted = charged && term != TERM_LIMIT;
    bool is_limit = term == TERM_CGROUP || term == TERM_LIMIT;
    const double values[COUNT_OF(TERM_GAUGES)] = {
        known(true, figures->headroom_bytes),
        known(charged && !is_limit, report_size_bytes(budget, term)),
        known(is_limit, report_size_bytes(budget, term)),
        known(counted, figures->reserve_bytes),
        known(charged, report_model_bytes(figures)),
        known(charged, figures->leased_bytes),
        known(counted, figures->pending_bytes),
        known(counted, report_unowned_bytes(figures)),
    };
    return figures->state == READING_OK ? values[gauge] : NAN;
}

static void write_terms(struct buf *out, const struct admission_snapshot *snapshot)
{
    static const enum reading_state STATES[] = {READING_OK, READING_UNLIMITED, READING_ABSENT,
                                                READING_UNREADABLE, READING_LATE};
    const struct budget *budget = &snapshot->budget;
    const struct headroom *headroom = &snapshot->headroom;
    add_if_known(metric_gauge(out, "roomd_headroom_bytes", "Headroom now for a new model."), NULL,
                 known(headroom->known, headroom->bytes));
    struct metric metric = metric_gauge(out, "roomd_term_binding", "1 if it sets that headroom.");
    for (enum term term = 0; term < TERM_COUNT; term++)
        metric_add(metric, LABELS("term", term_name(term)),
                   headroom->known && headroom->bound_by == term);
    metric = metric_gauge(out, "roomd_term_state", "1 for the state that the term is in.");
    for (enum term term = 0; term < TERM_COUNT; term++)
        for (size_t i = 0; i < COUNT_OF(STATES); i++)
            metric_add(metric,
                       LABELS("term", term_name(term), "state", report_reading_state(STATES[i])),
                       budget->terms[term].state == STATES[i]);
    for (size_t i = 0; i < COUNT_OF(TERM_GAUGES); i++) {
        metric = metric_gauge(out, TERM_GAUGES[i].name, TERM_GAUGES[i].help);
        for (enum term term = 0; term < TERM_COUNT; term++)
            add_if_known(metric, LABELS("term", term_name(term)), term_gauge(budget, term, i));
    }
}

/* While a model's file changes, two versions have an engine. Only one may have the label. */
static bool has_series(const struct model_status *model, const struct model_status *end)
{
    for (const struct model_status *later = model + 1; model->engine && later < end; later++)
        if (later->engine && strcmp(later->id, model->id) == 0)
            return false;
    return model->engine != NULL;
}

static double model_gauge(const struct model_status *model, size_t gauge)
{
    const double values[COUNT_OF(MODEL_GAUGES)] = {
        known(model_status_is_charged(model), need_total_bytes(model->engine->need)),
        known(model_status_is_charged(model), need_total_bytes(model->engine->peak)),
        report_progress(model->engine),
        model->requests,
    };
    return values[gauge];
}

static void write_models(struct buf *out, const struct admission_snapshot *snapshot)
{
    const struct model_status *end = snapshot->models + snapshot->model_count;
    int counts[MODEL_STATE_COUNT] = {0};
    for (const struct model_status *model = snapshot->models; model < end; model++)
        counts[model->state]++;
    struct metric metric = metric_gauge(out, "roomd_models", "Models in each state.");
    for (enum model_state state = 0; state < MODEL_STATE_COUNT; state++)
        if (state != MODEL_STATE_UNLOADED)
            metric_add(metric, LABELS("state", model_state_name(state)), counts[state]);
    for (size_t i = 0; i < COUNT_OF(MODEL_GAUGES); i++) {
        metric = metric_gauge(out, MODEL_GAUGES[i].name, MODEL_GAUGES[i].help);
        for (const struct model_status *model = snapshot->models; model < end; model++)
            if (has_series(model, end))
                add_if_known(metric, LABELS("model", model->id), model_gauge(model, i));
    }
    metric = metric_gauge(out, "roomd_model_shared",
                          "1 for a model whose engine's bytes are listed under another name.");
    for (const struct model_status *model = snapshot->models; model < end; model++)
        if (has_series(model, end) && !model_status_is_charged(model))
            metric_add(metric, LABELS("model", model->id, "charged_to", model->engine->charged_to),
                       1);
}

static void write_queue(struct buf *out, const struct admission_snapshot *snapshot)
{
    int counts[WAIT_REASON_COUNT] = {0};
    for (size_t i = 0; i < snapshot->waiting_count; i++)
        counts[snapshot->waiting[i].reason]++;
    struct metric depth = metric_gauge(out, "roomd_queue_depth", "Requests waiting, by what for.");
    for (enum wait_reason reason = 0; reason < WAIT_REASON_COUNT; reason++)
        metric_add(depth, LABELS("for", wait_reason_name(reason)), counts[reason]);
    metric_add(metric_gauge(out, "roomd_queue_oldest_seconds", "The longest wait in the queue."),
               NULL, snapshot->waiting_count ? (double)snapshot->waiting[0].waited_ms / 1000 : 0);
}

static void write_totals(struct buf *out, const struct decision_totals *totals)
{
    struct metric metric =
        metric_counter(out, "roomd_refusals_total", "Refusals, by the term that bound them.");
    for (enum term term = 0; term < TERM_COUNT; term++)
        metric_add(metric, LABELS("term", term_name(term)), (double)totals->refusals[term]);
    metric = metric_counter(out, "roomd_events_total", "Decisions, by their kind in /events.");
    for (enum event_kind kind = 0; kind < EVENT_KIND_COUNT; kind++)
        metric_add(metric, LABELS("kind", event_kind_name(kind)), (double)totals->events[kind]);
    metric = metric_histogram(out, "roomd_load_duration_seconds",
                              "From an engine's start until its model is ready.");
    metric_add_histogram(metric, NULL, &totals->load_times);
}

void report_metrics(const struct admission_snapshot *snapshot, struct buf *out)
{
    write_terms(out, snapshot);
    write_models(out, snapshot);
    metric_add(metric_gauge(out, "roomd_leases", "Leases held."), NULL,
               (double)snapshot->lease_count);
    write_queue(out, snapshot);
    write_totals(out, &snapshot->totals);
}
