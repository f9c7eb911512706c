/* The step of a model that embeds or reranks: one batch of whole inputs, or a part of a long one.
 */
#ifndef ENGINE_WORKER_EMBED_EMBEDDER_H
#define ENGINE_WORKER_EMBED_EMBEDDER_H

#include "engine/worker/jobs/job.h"

struct embedder;

/* Warms the model up. */
struct embedder *embedder_create(struct llama_context *context, struct fault *fault);
/* Closes its jobs. */
void embedder_free(struct embedder *embedder);

/* Takes over the jobs of `arrived`. */
enum step_result embedder_step(struct embedder *embedder, struct job_list *arrived,
                               struct fault *fault);

#endif
