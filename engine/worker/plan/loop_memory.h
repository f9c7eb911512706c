/* What the serving loop takes, which a dry run cannot see. */
#ifndef ENGINE_WORKER_PLAN_LOOP_MEMORY_H
#define ENGINE_WORKER_PLAN_LOOP_MEMORY_H

#include <llama.h>

#include "engine/protocol/model.h"

/* A ceiling on the host memory that the loop uses beside libllama's model, KV and compute buffers:
 * the output buffer, samplers, queued jobs and caches. */
int64_t loop_memory_bytes(const struct llama_model *model, const struct engine_options *options,
                          const struct llama_context_params *params);

#endif
