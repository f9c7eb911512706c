/* The thread beside the engine thread: it takes the daemon's commands, and tells the daemon
 * whether the work is advancing. */
#ifndef ENGINE_WORKER_CONTROL_THREAD_H
#define ENGINE_WORKER_CONTROL_THREAD_H

#include "engine/worker/serve.h"

int watch_start(struct fault *fault);

/* The work has advanced. Cheap enough to call for every graph node. */
void watch_pulse(void);
/* The load is this far along, from 0 to 1. */
void watch_progress(float progress);
/* Blocks until the daemon asks for the load; returns its context. */
int32_t watch_await_load(void);

/* From now on commands go to `serve`, and only pulses count as progress; but with
 * `compiles_shaders`, computing without one still counts as being busy. */
void watch_serve(struct serve *serve, bool compiles_shaders);
bool watch_stop_wanted(void);
/* What the stop said. */
enum engine_parting watch_parting(void);

#endif
