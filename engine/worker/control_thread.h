/* The thread beside the engine thread: it takes the daemon's commands, and tells the daemon
 * whether the work is advancing. */
#ifndef ENGINE_WORKER_CONTROL_THREAD_H
#define ENGINE_WORKER_CONTROL_THREAD_H

#include "engine/worker/serve.h"

int control_thread_start(struct fault *fault);

/* The work has advanced. Cheap enough to call for every graph node. */
void control_thread_note_work(void);
/* The load is this far along, from 0 to 1. */
void control_thread_progress(float progress);
/* Blocks until the daemon asks for the load; returns its context. */
int32_t control_thread_await_load(void);

/* From now on commands go to `serve`, and only noted work counts as progress; but with
 * `compiles_shaders`, computing without one still counts as being busy. */
void control_thread_serve(struct serve *serve, bool compiles_shaders);
bool control_thread_stop_wanted(void);
/* What the stop said. */
enum engine_stop_mode control_thread_stop_mode(void);

#endif
