/* What makes the daemon degraded. A full box is healthy. */
#include <stdarg.h>

#include "admission/report/report.h"

void health_add(struct health *health, const char *format, ...)
{
    if (health->reason_count == HEALTH_REASONS_MAX)
        return;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(health->reasons[health->reason_count++], sizeof health->reasons[0], format,
                    args);
    va_end(args);
}

void report_health(const struct core *core, struct health *out)
{
    out->reason_count = 0;
    struct budget budget = core_budget(core, false);
    for (enum term term = 0; term < TERM_COUNT; term++)
        if (budget.terms[term].state == READING_UNREADABLE)
            health_add(out, "the counters of the %s term cannot be read", term_name(term));
    for (enum counter_source source = 0; source < COUNTERS_SOURCE_COUNT; source++)
        if (core->readings.late[source])
            health_add(out, "a read of %s has not returned", counters_source_name(source));
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_late(core->holders[i]) && !holder_is_returning(core->holders[i]) &&
            !holder_has_exited(core->holders[i]))
            health_add(out, "a read of the memory of '%s' (pid %d) has not returned",
                       holder_name(core->holders[i]), (int)core->holders[i]->pid);
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_in(core->holders[i], RUN_STUCK))
            health_add(out, "the engine of '%s' (pid %d) cannot be killed",
                       holder_name(core->holders[i]), (int)core->holders[i]->pid);
}
