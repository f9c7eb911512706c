/* An engine as its owner and its supervising thread share it, whichever kind it is. */
#ifndef ENGINE_PROCESS_ENGINE_OPS_H
#define ENGINE_PROCESS_ENGINE_OPS_H

#include <stdatomic.h>

#include "engine/process/child.h"

enum engine_phase {
    PHASE_PLANNING,
    PHASE_PLANNED,
    PHASE_LOADING,
    PHASE_READY,
    PHASE_ENDING,
};

struct engine {
    struct engine_launch launch;
    char name[256];
    int wake_fd, submit_fd;

    /* From the owner. */
    _Atomic int32_t wanted_context;
    atomic_bool shed_wanted, stop_wanted;
    _Atomic enum engine_stop_mode stop_mode;

    /* A built-in engine's supervising thread's. */
    struct child child;
    struct borrowing *borrowing; /* NULL without peers */
    enum engine_phase phase;
    bool reading, saving;
    int64_t advanced_ms, deadline_ms;

    /* What the reports point to. */
    struct engine_plan plan;
    struct engine_model model;
    struct engine_failure failure;

    /* What an external engine's calls and its supervising thread tell each other. */
    struct {
        uint16_t port;
        atomic_int call_count;
        _Atomic int64_t owed_since_ms; /* it has said nothing since, and was asked to; or 0 */
        _Atomic int64_t lost_ms;       /* when it last dropped a call */
        _Atomic int64_t vouched_ms;    /* when the last probe that found it ready began */
    } external;
};

void engine_report(const struct engine *engine, struct engine_report report);
void engine_wake(const struct engine *engine);
/* Until engine_wake, which each of the owner's calls makes. */
void engine_sleep(const struct engine *engine);

/* Runs a roomd-engine until it is gone, with every report but ENGINE_EXITED. */
void supervisor_run(struct engine *engine);

#endif
