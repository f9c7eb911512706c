/* A draft model: a small one that shares its target's engine, device and vocabulary. */
#ifndef ENGINE_WORKER_DRAFT_MODEL_LOAD_H
#define ENGINE_WORKER_DRAFT_MODEL_LOAD_H

#include "engine/worker/llama/load.h"

/* `load` points at `options`, so this is never copied. */
struct draft_load {
    struct engine_options options;
    struct load load;
};

void draft_prepare(struct draft_load *draft, const struct load *target);
struct llama_context_params draft_context_params(const struct draft_load *draft,
                                                 const struct llama_model *model, int32_t context);

/* What a draft model must have in common with its target. It outlives the model, so that two dry
 * runs are never in memory together. */
struct draft_fit {
    bool generates;
    int32_t vocabulary;
    uint64_t words_hash; /* of the ordinary tokens: families differ in control tokens and padding */
};

struct draft_fit draft_fit_of(const struct load *load, const struct llama_model *model);
/* FAULT_INVALID, with the reason. */
int draft_check(const struct draft_load *draft, const struct llama_model *model,
                struct draft_fit target, struct fault *fault);

#endif
