/* Unloading that no request asks for: idle time, replaced files, and a neighbour's pressure. */
#include "admission/core/internal.h"

enum {
    SHED_WAIT_MS = 200 /* for shed caches to show in the counters */
};

static void unload_unwanted(struct core *core, struct holder *holder)
{
    if (holder_is_in(holder, RUN_PLANNED) && !split_is_awaited(core, holder)) {
        engines_stop(core, holder);
        return;
    }
    if (!room_is_idle(holder))
        return;
    if (holder_is_vocabulary(holder)) {
        if (!vocabulary_is_wanted(core, holder))
            engines_stop(core, holder);
        return;
    }
    int64_t ttl_ms = model_idle_ttl_ms(holder->run.model);
    bool superseded = holder->run.model->superseded;
    if (!superseded && (ttl_ms == 0 || core->now_ms - holder->run.last_used_ms < ttl_ms))
        return;
    const char *idle = holder->run.model->keep_alive_ms ? "idle for a request's keep_alive"
                                                        : "idle for its idle_ttl";
    note(core, EVENT_UNLOADING, holder_name(holder), "unloading '%s': %s", holder_name(holder),
         superseded ? "its file or settings changed" : idle);
    engines_stop(core, holder);
}

static struct holder *least_wanted(const struct core *core)
{
    struct holder *first = NULL;
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        if (room_is_idle(holder) && (!first || room_goes_before(holder, first)))
            first = holder;
    }
    return first;
}

static void shed_caches(struct core *core, int64_t eaten_bytes)
{
    if (core_running_engines(core) > 0)
        note(core, EVENT_PRESSURE, "", "other programs have eaten %s into host_reserve",
             size_format(eaten_bytes).text);
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_in(core->holders[i], RUN_READY))
            engine_shed(core->holders[i]->engine);
}

/* Only memory that is really in use counts: an unused promise starves nobody, and evicting an
 * engine for it would free nothing. */
static void relieve_pressure(struct core *core)
{
    struct budget budget = core_budget(core, false);
    const struct term_figures *host = &budget.terms[TERM_HOST];
    int64_t eaten_bytes = host->reserve_bytes - host->free_bytes;
    if (host->state != READING_OK || eaten_bytes <= 0) {
        core->pressure_since_ms = CLOCK_NEVER;
        return;
    }
    if (core->pressure_since_ms == CLOCK_NEVER) {
        core->pressure_since_ms = core->now_ms;
        shed_caches(core, eaten_bytes);
    }
    /* With half of the reserve gone, there is no time to see what the caches give. */
    if (core->now_ms - core->pressure_since_ms < SHED_WAIT_MS &&
        eaten_bytes < host->reserve_bytes / 2)
        return;
    while (room_returning(core, &budget).bytes[TERM_HOST] < eaten_bytes) {
        struct holder *holder = least_wanted(core);
        if (!holder)
            return;
        note(core, EVENT_EVICTING, holder_name(holder), "evicting '%s': host_reserve is %s short",
             holder_name(holder), size_format(eaten_bytes).text);
        engines_stop(core, holder);
    }
}

void auto_unload_run(struct core *core)
{
    for (size_t i = 0; i < core->holder_count; i++)
        unload_unwanted(core, core->holders[i]);
    relieve_pressure(core);
}
