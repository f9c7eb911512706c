/* Adds guessed tokens (drafts) to a step where that is expected to save time. A draft only says
 * which logits to compute ahead: every token is still drawn as it would be without one. */
#ifndef ENGINE_WORKER_GENERATE_SPECULATOR_H
#define ENGINE_WORKER_GENERATE_SPECULATOR_H

#include "engine/worker/generate/batch_plan.h"

struct speculator;

/* Borrows the scheduler and the plan, and what `target` points to. */
struct speculator *speculator_create(const struct draft_target *target, struct scheduler *scheduler,
                                     struct batch_plan *plan, struct fault *fault);
void speculator_free(struct speculator *speculator);

/* After each batch_plan_make: lengthens parts by at most `most_tokens` in all, and writes their
 * drafts after their sequences' tokens. Returns how many. */
int32_t speculator_plan(struct speculator *speculator, int32_t most_tokens);
/* After each sampling: leaves in the cache what is right of the parts that had drafts, and shows
 * the batch to the sources. */
void speculator_settle(struct speculator *speculator);
/* Frees what it can allocate again. */
void speculator_shed(struct speculator *speculator);

#endif
