/* What every kind of engine has in common, and the table of operations that makes a kind. */
#ifndef ENGINE_PROCESS_ENGINE_OPS_H
#define ENGINE_PROCESS_ENGINE_OPS_H

#include <stdatomic.h>

#include "engine/interface/call.h"
#include "engine/interface/stream.h"

enum engine_phase {
    PHASE_PLANNING,
    PHASE_PLANNED,
    PHASE_LOADING,
    PHASE_READY,
    PHASE_ENDING,
};

/* The first member of a kind's own struct, whose other members are private to that kind. */
struct engine {
    const struct engine_ops *ops;
    struct engine_launch launch;
    char name[256];
    int wake_fd;

    /* From the owner. */
    _Atomic int32_t wanted_context;
    atomic_bool shed_wanted, stop_wanted;
    _Atomic enum engine_stop_mode stop_mode;

    /* What the reports point to. */
    struct engine_plan plan;
    struct engine_model model;
    struct engine_failure failure;
};

struct engine_ops {
    /* The kind's struct, with its first member zeroed; NULL without memory. */
    struct engine *(*create)(void);
    /* The supervising thread's work, until no process is left. It makes every report but the
     * last, and fills in what it knows of that one. */
    void (*run)(struct engine *engine, struct engine_report *exited);
    void (*destroy)(struct engine *engine);
    /* As engine_stream_open and engine_call_open. NULL for a kind that takes no such work. */
    struct engine_stream *(*open_stream)(struct engine *engine, const struct engine_job *job,
                                         struct fault *fault);
    struct engine_call *(*open_call)(struct engine *engine, const struct engine_post *post,
                                     struct fault *fault);
};

void engine_report(const struct engine *engine, struct engine_report report);
void engine_wake(const struct engine *engine);
/* Until engine_wake, which each of the owner's calls makes. */
void engine_sleep(const struct engine *engine);

#endif
