/* Drafts with a small model, for one sequence at a time. */
#ifndef ENGINE_WORKER_GENERATE_DRAFTER_H
#define ENGINE_WORKER_GENERATE_DRAFTER_H

#include "engine/worker/generate/sequence.h"
#include "engine/worker/jobs/serve_setup.h"

struct drafter;

/* As loop_memory_bytes, for a draft model. `vocabulary` is its target's. */
int64_t drafter_host_bytes(const struct llama_model *model, int32_t context, int32_t vocabulary);

/* Borrows setup->draft_context, and warms it up. */
struct drafter *drafter_create(const struct serve_setup *setup, struct fault *fault);
void drafter_free(struct drafter *drafter);
void drafter_shed(struct drafter *drafter);

/* Writes `count` guesses after the sequence's tokens. False if it wrote none: it reads a long
 * prompt one micro-batch a call, and after a failure it stays silent. */
bool drafter_draft(struct drafter *drafter, struct sequence *sequence, int32_t count);

#endif
