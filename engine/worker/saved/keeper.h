/* Decides which conversations go to disk and which come back. Whatever fails here costs only a
 * prefill. For the engine thread only; every function accepts NULL, which keeps nothing. */
#ifndef ENGINE_WORKER_SAVED_KEEPER_H
#define ENGINE_WORKER_SAVED_KEEPER_H

#include "engine/worker/serve/scheduler.h"
#include "engine/worker/serve/serve.h"

/* Becomes the scheduler's keeper, if saving is on. */
int keeper_attach(struct scheduler *scheduler, const struct serve_setup *setup,
                  struct fault *fault);
void keeper_free(struct keeper *keeper);

/* Before a sequence takes its place: saves what the slot would lose. With `may_restore`, then
 * fills the slot from a file if that pays, and changes the placement to match. */
int keeper_prepare(struct keeper *keeper, const struct sequence *sequence, bool may_restore,
                   struct placement *placement, struct fault *fault);

/* After the last step: saves every slot that is worth it, the latest first. `announce` is called
 * before each, and `flush` waits for the disk. Empties the cache. */
void keeper_save_all(struct keeper *keeper, bool flush, void (*announce)(void));

#endif
