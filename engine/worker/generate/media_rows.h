/* Gets the running sequences the rows of their pictures, just before a step needs them. The
 * projector holds one span's rows, so the sequences take turns with it. */
#ifndef ENGINE_WORKER_GENERATE_MEDIA_ROWS_H
#define ENGINE_WORKER_GENERATE_MEDIA_ROWS_H

#include "engine/worker/generate/scheduler.h"

/* Before a step: encodes at most one span, which starts within `ahead_tokens` of what a slot
 * holds. A failure is that sequence's. */
void media_rows_prepare(struct scheduler *scheduler, int32_t ahead_tokens);

/* How far a sequence whose slot holds `held` cells can go in a step that it shares with others. */
int32_t media_rows_reach(const struct sequence *sequence, int32_t held);
/* The cells of a span that starts at `held`, is ready, and needs a step to itself; or 0. */
int32_t media_rows_whole(const struct sequence *sequence, int32_t held);

#endif
