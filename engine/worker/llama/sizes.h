/* The sizes that the plan and the running loop must agree on. */
#ifndef ENGINE_WORKER_LLAMA_SIZES_H
#define ENGINE_WORKER_LLAMA_SIZES_H

#include <llama.h>

#include "engine/protocol/job.h"

/* Sets the fields of `params` that depend on how the loop batches: n_ctx, n_batch, n_ubatch,
 * n_seq_max, n_rs_seq, n_outputs_max, kv_unified, swa_full, embeddings and pooling_type. The dry
 * run and the real load both call it. Returns the most tokens that one sequence may have. */
int32_t sizes_set_context(const struct llama_model *model, const struct engine_options *options,
                          int32_t context, struct llama_context_params *params);

/* Steps of a model that generates ask for at most this many rows of logits. */
int32_t sizes_outputs_max(const struct llama_model *model, const struct engine_options *options);
/* The threads that sample, the engine thread included. */
int32_t sizes_sampling_threads(const struct engine_options *options, int32_t compute_threads);
/* The ceiling on checkpoints: 0 for a model that can rewind. */
int64_t sizes_checkpoint_bytes(const struct llama_model *model,
                               const struct engine_options *options);
/* The host memory that saving a sequence of `tokens` takes. */
int64_t sizes_saving_bytes(const struct llama_model *model, enum ggml_type type, int64_t tokens);
/* A cache of at most this many cells must get its part of a restored state with no step between. */
int64_t sizes_unbroken_cells(const struct llama_context *context);
/* Whether the context is past the model's original one, where some switch their RoPE factors. */
bool sizes_passes_original_context(const struct llama_context *context);
bool sizes_has_experts(const struct llama_model *model);
/* NULL, or why no job but counting tokens can run on this model. */
const char *sizes_unsupported(const struct llama_model *model);
/* Its weights, without the lookup tables that stay on disk. */
int64_t sizes_resident_bytes(const struct llama_model *model);

#endif
