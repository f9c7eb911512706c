/* The sizes that the plan and the running loop must agree on. */
#ifndef ENGINE_WORKER_LLAMA_SIZES_H
#define ENGINE_WORKER_LLAMA_SIZES_H

#include <llama.h>

#include "engine/protocol.h"

/* Steps of a model that generates ask for at most this many rows of logits. */
int32_t sizes_outputs_max(const struct llama_model *model, const struct engine_options *options);
/* The threads that sample, the engine thread included. */
int32_t sizes_sampling_threads(const struct engine_options *options, int32_t compute_threads);
/* The ceiling on checkpoints: 0 for a model that can rewind. */
int64_t sizes_checkpoint_bytes(const struct llama_model *model,
                               const struct engine_options *options);
/* Whether the context is past the model's original one, where some switch their RoPE factors. */
bool sizes_passes_original_context(const struct llama_context *context);
/* NULL, or why no job but counting tokens can run on this model. */
const char *sizes_unsupported(const struct llama_model *model);
/* The model's settings, then the GGUF's, then ours: no field is left unset. */
struct engine_sampling sampling_defaults(const struct llama_model *model,
                                         const struct engine_options *options);
/* Fills the unset fields of *sampling. */
void sampling_fill(struct engine_sampling *sampling, const struct engine_sampling *defaults);

#endif
