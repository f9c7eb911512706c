/* Decides which tokens of the running sequences go into a step. */
#ifndef ENGINE_WORKER_GENERATE_BATCH_PLAN_H
#define ENGINE_WORKER_GENERATE_BATCH_PLAN_H

#include "engine/worker/generate/prefill_size.h"
#include "engine/worker/generate/scheduler.h"

/* One slot's share of a step: its next `tokens` cells, of which the last `outputs` want logits.
 * They may begin or end inside a media span. */
struct batch_part {
    int32_t first; /* the cells that the slot held before */
    int32_t tokens, outputs;
    int32_t drafts;  /* the last of those tokens and outputs, which the speculator adds */
    bool checkpoint; /* it ends where a later request may want to resume */
    bool anchor;     /* as in struct checkpoint */
    bool filler;     /* only to close a gap between slots; removed afterwards */
};

struct batch_plan {
    struct batch_part *parts; /* by slot */
    int32_t tokens, prefill_tokens, outputs;
    int32_t tokens_max, outputs_max; /* tokens_max is more than the slots */
    bool whole;                      /* it is one media span, whose cells all see each other */
    uint64_t turn;
    bool holds_back;    /* long prompts get no tokens, for the sake of an urgent request */
    int32_t held_steps; /* since a step that did not hold them back */
};

/* Plans a step that the pool has cells for, dropping idle tokens and pausing sequences if it
 * must. No tokens means that nothing can run. */
void batch_plan_make(struct batch_plan *plan, struct scheduler *scheduler,
                     const struct prefill_size *prefill);
/* What the cost of a planned step without drafts depends on. */
struct prefill_step batch_plan_step(const struct batch_plan *plan, int32_t slot_count);

#endif
