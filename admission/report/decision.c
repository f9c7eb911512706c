/* The terms, a refusal and a plan. */
#include "admission/report/report.h"

void report_int_or_null(cJSON *object, const char *name, bool known, int64_t value)
{
    if (known)
        json_add_int(object, name, value);
    else
        cJSON_AddNullToObject(object, name);
}

void report_breakdown(cJSON *object, const struct engine_plan_step *step)
{
    need_add_to_json(cJSON_AddObjectToObject(object, "weights"), step->weights);
    need_add_to_json(cJSON_AddObjectToObject(object, "kv"), step->kv);
    need_add_to_json(cJSON_AddObjectToObject(object, "compute"), step->compute);
    need_add_to_json(cJSON_AddObjectToObject(object, "overhead"), step->overhead);
}

const char *report_reading_state(enum reading_state state)
{
    static const char *const names[] = {[READING_ABSENT] = "absent",
                                        [READING_OK] = "ok",
                                        [READING_UNLIMITED] = "unlimited",
                                        [READING_UNREADABLE] = "unreadable",
                                        [READING_LATE] = "late"};
    return names[state];
}

int64_t report_size_bytes(const struct budget *budget, enum term term)
{
    const struct readings *readings = &budget->readings;
    if (term == TERM_GTT && readings->gtt.state == READING_OK)
        return readings->gtt.total_bytes;
    if (term == TERM_VRAM && readings->vram.state == READING_OK)
        return readings->vram.total_bytes;
    if (term == TERM_HOST)
        return readings->host.total_bytes;
    return term == TERM_CGROUP ? readings->cgroup.limit_bytes : budget->terms[term].total_bytes;
}

int64_t report_model_bytes(const struct term_figures *figures)
{
    return figures->pending_bytes + figures->observed_bytes - figures->leased_bytes -
           figures->daemon_bytes;
}

int64_t report_unowned_bytes(const struct term_figures *figures)
{
    return MAX(figures->total_bytes - figures->free_bytes - figures->observed_bytes, 0);
}

static void add_pool_inputs(cJSON *object, const struct budget *budget, enum term term)
{
    const struct readings *readings = &budget->readings;
    const struct pool_reading *pool = term == TERM_GTT ? &readings->gtt : &readings->vram;
    const struct term_figures *figures = &budget->terms[term];
    bool counted = pool->state == READING_OK;
    json_add_int(object, "total_bytes", report_size_bytes(budget, term));
    json_add_int(object, "used_bytes",
                 counted ? pool->used_bytes : figures->total_bytes - figures->free_bytes);
    if (term == TERM_GTT) {
        report_int_or_null(object, "kfd_bank_bytes", readings->kfd_bank_bytes >= 0,
                           readings->kfd_bank_bytes);
        report_int_or_null(object, "ttm_limit_bytes", readings->ttm_limit_bytes > 0,
                           readings->ttm_limit_bytes);
    }
    report_int_or_null(object, "runtime_free_bytes", readings->runtime.free_bytes >= 0,
                       readings->runtime.free_bytes);
}

static void add_shares(cJSON *object, const struct term_figures *figures)
{
    json_add_int(object, "model_bytes", report_model_bytes(figures));
    json_add_int(object, "lease_bytes", figures->leased_bytes);
}

static void add_inputs(cJSON *object, const struct budget *budget, enum term term)
{
    const struct readings *readings = &budget->readings;
    const struct term_figures *figures = &budget->terms[term];
    switch (term) {
    case TERM_HOST:
        json_add_int(object, "total_bytes", readings->host.total_bytes);
        json_add_int(object, "available_bytes", readings->host.available_bytes);
        json_add_int(object, "cma_free_bytes", readings->host.cma_free_bytes);
        json_add_int(object, "cma_bytes", readings->host.cma_bytes);
        report_int_or_null(object, "zfs_arc_bytes", readings->host.zfs_arc_bytes >= 0,
                           readings->host.zfs_arc_bytes);
        report_int_or_null(object, "gpu_reclaim_bytes", readings->host.gpu_reclaim_bytes >= 0,
                           readings->host.gpu_reclaim_bytes);
        break;
    case TERM_CGROUP:
        json_add_int(object, "limit_bytes", readings->cgroup.limit_bytes);
        json_add_int(object, "usage_bytes", readings->cgroup.usage_bytes);
        json_add_int(object, "clean_cache_bytes", readings->cgroup.clean_cache_bytes);
        break;
    case TERM_LIMIT:
        json_add_int(object, "limit_bytes", figures->total_bytes);
        json_add_int(object, "admitted_bytes", figures->pending_bytes);
        add_shares(object, figures);
        return;
    case TERM_ALLOCATOR:
        json_add_int(object, "refused_bytes", figures->total_bytes);
        return;
    default:
        add_pool_inputs(object, budget, term);
    }
    json_add_int(object, "reserve_bytes", figures->reserve_bytes);
    json_add_int(object, "pending_bytes", figures->pending_bytes);
    json_add_int(object, "held_bytes", figures->observed_bytes);
    json_add_int(object, "unowned_bytes", report_unowned_bytes(figures));
    struct term_advice advice = budget_advise(budget, term);
    json_add_text(object, "advice", *advice.text ? advice.text : NULL);
    add_shares(object, figures);
}

void report_terms(cJSON *object, const struct budget *budget)
{
    cJSON *terms = cJSON_AddObjectToObject(object, "terms");
    for (enum term term = 0; term < TERM_COUNT; term++) {
        const struct term_figures *figures = &budget->terms[term];
        cJSON *entry = cJSON_AddObjectToObject(terms, term_name(term));
        json_add_text(entry, "state", report_reading_state(figures->state));
        report_int_or_null(entry, "headroom_bytes", figures->state == READING_OK,
                           figures->headroom_bytes);
        if (figures->state == READING_OK)
            add_inputs(entry, budget, term);
    }
}

static void add_holders(cJSON *object, const char *name, const struct forecast *forecast,
                        bool listed)
{
    cJSON *holders = cJSON_AddArrayToObject(object, name);
    for (size_t i = 0; listed && i < forecast->holder_count; i++) {
        cJSON *entry = json_append_object(holders);
        json_add_text(entry, "name", forecast->holders[i].name);
        json_add_int(entry, "bytes", forecast->holders[i].bytes);
        json_add_text(entry, "why", forecast->holders[i].why);
    }
}

/* What a refusal and a plan say alike. */
static void add_verdict(cJSON *object, const struct forecast *forecast)
{
    const struct verdict *verdict = &forecast->verdict;
    bool weighed = verdict->required_bytes > 0;
    report_int_or_null(object, "headroom_bytes", weighed, verdict->headroom_bytes);
    json_add_int(object, "evictable_bytes", verdict->evictable_bytes);
    json_add_int(object, "over_budget_bytes", MAX(verdict->over_bytes, 0));
    json_add_text(object, "bound_by", weighed ? term_name(verdict->bound_by) : NULL);
    report_int_or_null(object, "fits_with_context", forecast->fits_with_context > 0,
                       forecast->fits_with_context);
    report_terms(object, &forecast->budget);
    add_holders(object, "holders", forecast, verdict->outcome != OUTCOME_FITS);
}

void report_refusal(cJSON *object, const struct forecast *forecast)
{
    json_add_int(object, "required_bytes", forecast->verdict.required_bytes);
    cJSON_AddBoolToObject(object, "over_budget_is_estimate", forecast->is_estimate);
    cJSON_AddBoolToObject(object, "retryable", forecast->verdict.retryable);
    add_verdict(object, forecast);
}

void report_plan(cJSON *object, const struct forecast *forecast)
{
    bool fits = forecast->verdict.outcome == OUTCOME_FITS;
    struct need need = need_add(forecast->step.total, forecast->raise);
    report_int_or_null(object, "context", forecast->step.context != CONTEXT_UNKNOWN,
                       forecast->step.context);
    json_add_int(object, "required_bytes", need_total_bytes(need));
    need_add_to_json(object, need);
    cJSON *breakdown = cJSON_AddObjectToObject(object, "breakdown");
    report_breakdown(breakdown, &forecast->step);
    need_add_to_json(cJSON_AddObjectToObject(breakdown, "measured_extra"), forecast->raise);
    cJSON_AddBoolToObject(object, "fits", fits);
    add_holders(object, "would_evict", forecast, fits);
    add_verdict(object, forecast);
}
