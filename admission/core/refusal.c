/* The words of a refusal. */
#include <inttypes.h>

#include "admission/core/internal.h"

enum {
    RETRY_AFTER_S = 5,
    FIELD_BYTES = MODEL_ID_BYTES + 32,
};

static const char *const bounds[TERM_COUNT] = {
    [TERM_GTT] = "gtt, the RAM that the GPU may use",
    [TERM_VRAM] = "vram, the GPU's own memory",
    [TERM_HOST] = "host MemAvailable",
    [TERM_CGROUP] = "cgroup memory",
    [TERM_LIMIT] = "the fixed limit, memory_limit",
    [TERM_ALLOCATOR] = "allocator, which refused a load of this size",
};

static void record(struct core *core, const struct request *request, const char *name)
{
    const struct verdict *verdict = &request->forecast.verdict;
    char text[5][FIELD_BYTES];
    (void)snprintf(text[0], FIELD_BYTES, "ROOMD_NAME=%s", name);
    (void)snprintf(text[1], FIELD_BYTES, "ROOMD_BOUND_BY=%s", term_name(verdict->bound_by));
    (void)snprintf(text[2], FIELD_BYTES, "ROOMD_OVER_BUDGET_BYTES=%" PRId64, verdict->over_bytes);
    (void)snprintf(text[3], FIELD_BYTES, "ROOMD_REQUIRED_BYTES=%" PRId64, verdict->required_bytes);
    (void)snprintf(text[4], FIELD_BYTES, "ROOMD_HEADROOM_BYTES=%" PRId64, verdict->headroom_bytes);
    const char *const fields[] = {text[0], text[1], text[2], text[3], text[4], NULL};
    bool has_figures = request->fault.kind == FAULT_NO_ROOM;
    core->refusals[verdict->bound_by] += has_figures;
    events_add(&core->events, core->now_ms, EVENT_REFUSED, name, has_figures ? fields : NULL, "%s",
               request->fault.message);
}

static int32_t retry_after_s(const struct core *core, const struct request *request)
{
    /* The retry of a request that has just lost its engine may find another model to evict. */
    bool may_evict = request->holder && core->holder_count > 1;
    if (request->forecast.verdict.bound_by != TERM_ALLOCATOR || may_evict)
        return RETRY_AFTER_S;
    return (int32_t)MAX(RETRY_AFTER_S, (engine_failure_pause_left_ms(core) + 999) / 1000);
}

void refusal_word(struct core *core, struct request *request, const char *name)
{
    const struct forecast *forecast = &request->forecast;
    const struct verdict *verdict = &forecast->verdict;
    if (verdict->outcome == OUTCOME_UNKNOWN) {
        fault_set(&request->fault, FAULT_BUDGET_UNKNOWN,
                  "no memory counter that covers '%s' can be read, and memory_limit is not set; "
                  "/health names the counters",
                  name);
    } else if (verdict->outcome == OUTCOME_LATE) {
        fault_set(&request->fault, FAULT_BUDGET_UNKNOWN,
                  "cannot tell whether '%s' has room: the counters of the %s term do not answer, "
                  "as when the host is thrashing or the GPU driver is stuck",
                  name, term_name(verdict->bound_by));
    } else {
        struct term_advice advice = budget_advise(&forecast->budget, verdict->bound_by);
        char evictable[64] = "";
        if (verdict->evictable_bytes > 0)
            (void)snprintf(evictable, sizeof evictable, " and %s evictable",
                           size_format(verdict->evictable_bytes).text);
        char raised[96] = "";
        if (need_total_bytes(forecast->raise) > 0)
            (void)snprintf(raised, sizeof raised, " (%s of it for an earlier peak above its plan)",
                           size_format(need_total_bytes(forecast->raise)).text);
        fault_set(
            &request->fault, FAULT_NO_ROOM,
            "no room: %" PRId64 " bytes over budget (%s%s): '%s' needs %s%s%s, "
            "headroom now %s%s, bound by %s%s%s%s",
            verdict->over_bytes, forecast->is_estimate ? "about " : "",
            size_format(verdict->over_bytes).text, name, size_format(verdict->required_bytes).text,
            request->ask.needs_projector ? " with its projector" : "", raised,
            size_format(verdict->headroom_bytes).text, evictable, bounds[verdict->bound_by],
            *request->bound_host ? ", on this host" : "", *advice.text ? "; " : "", advice.text);
    }
    if (request->ask.spec)
        COPY_TEXT(request->fault.param, "model");
    request->retry_after_s = verdict->retryable ? retry_after_s(core, request) : 0;
    /* A plan is only a question, so nobody was turned away. */
    if (request->ask.kind != REQUEST_PLAN)
        record(core, request, name);
}

void refusal_send(struct core *core, struct request *request, const char *name)
{
    if (ledger_awaits_reading(core, &request->forecast.verdict) && !request->holder) {
        request->forecast = (struct forecast){0};
        return;
    }
    refusal_word(core, request, name);
    raise_decay_after_refusal(core, request);
    request_fail(core, request);
}
