/* Opening a prediction head, the same way for a dry run and for real. It is the last block of its
 * model's file, or a file of its own. */
#ifndef ENGINE_WORKER_DRAFT_HEAD_LOAD_H
#define ENGINE_WORKER_DRAFT_HEAD_LOAD_H

#include "engine/worker/llama/load.h"

/* For a file of its own. `load` points at `options`, so this is never copied. */
struct head_load {
    struct engine_options options;
    struct load load;
};

/* False if the target takes no head from another file. */
bool head_prepare(struct head_load *head, const struct load *target);
/* Whether it has no cache, and attends to its target's. */
bool head_reads_target(const struct llama_model *model);
/* From the parameters that `target` was made with. */
struct llama_context_params head_context_params(struct llama_context_params params,
                                                struct llama_context *target);

#endif
