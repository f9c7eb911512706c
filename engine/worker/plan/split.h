/* Choosing how many of a model's layers each peer takes. */
#ifndef ENGINE_WORKER_PLAN_SPLIT_H
#define ENGINE_WORKER_PLAN_SPLIT_H

#include "engine/worker/llama/load.h"

/* As plan_make, for the wanted context alone, and sets load->lent_layers to match. If no split
 * fits, the plan is one that leaves the excess with a peer, as far as layers can take it there. */
int split_plan(struct load *load, void (*note_work)(void), struct engine_plan *out,
               struct fault *fault);

#endif
