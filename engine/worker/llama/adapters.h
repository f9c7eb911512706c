/* A model's LoRA adapters. libllama has no dry run for them, and leaves them out of its figures. */
#ifndef ENGINE_WORKER_LLAMA_ADAPTERS_H
#define ENGINE_WORKER_LLAMA_ADAPTERS_H

#include "engine/worker/llama/load.h"

/* The model owns the adapters. */
struct adapters {
    struct llama_adapter_lora *items[ENGINE_FILES_MAX];
    float scales[ENGINE_FILES_MAX];
    size_t count;
};

/* Adds those of load->options to a step's weights and compute buffers. */
void adapters_plan(const struct load *load, struct engine_plan_step *step);

/* Before the model has a context, whose graph must have room for them. FAULT_BAD_FILE or
 * FAULT_NO_ROOM. */
int adapters_open(struct adapters *out, const struct load *load, struct llama_model *model,
                  struct fault *fault);
int adapters_apply(struct adapters *adapters, struct llama_context *context, struct fault *fault);

#endif
