/* The serving loop of a loaded model: takes jobs from the submit socket, batches them, streams
 * events. */
#ifndef ENGINE_WORKER_SERVE_H
#define ENGINE_WORKER_SERVE_H

#include "engine/worker/jobs/serve_setup.h"

struct serve;

/* Allocates the loop's state and runs a warm-up step. */
struct serve *serve_create(const struct serve_setup *setup, struct fault *fault);
/* A loop that only tokenizes. `setup` has no context. */
struct serve *serve_create_for_vocabulary(const struct llama_model *model,
                                          const struct serve_setup *setup, struct fault *fault);
/* Runs on the engine thread until serve_stop. -1 means that the engine cannot go on; the fault
 * is FAULT_NO_ROOM if libllama could not allocate. Open jobs are closed with no event. */
int serve_run(struct serve *serve, struct fault *fault);
/* After serve_run has returned 0: saves the conversations, calling `announce` before each. */
void serve_finish(struct serve *serve, enum engine_stop_mode stop_mode, void (*announce)(void));
/* Any thread. */
void serve_stop(struct serve *serve);
/* Any thread: frees the host memory that can be rebuilt. */
void serve_shed(struct serve *serve);
void serve_free(struct serve *serve);

#endif
