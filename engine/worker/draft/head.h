/* Drafts with a prediction head, which guesses a token from the one before it and from the hidden
 * row that the target computed before that. Most heads have a cache of their own, which follows
 * the target's. Gemma 4's assistant reads the target's instead. After a failure it stays silent. */
#ifndef ENGINE_WORKER_DRAFT_HEAD_H
#define ENGINE_WORKER_DRAFT_HEAD_H

#include "engine/worker/draft/source.h"

extern const struct draft_source_ops draft_head_ops;

#endif
