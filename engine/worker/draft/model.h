/* Drafts with a small model that has a context of its own, for as many sequences as that holds.
 * It reads long prompts one micro-batch a step, and after a failure it stays silent. */
#ifndef ENGINE_WORKER_DRAFT_MODEL_H
#define ENGINE_WORKER_DRAFT_MODEL_H

#include "engine/worker/draft/source.h"

extern const struct draft_source_ops draft_model_ops;

#endif
