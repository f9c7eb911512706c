/* Decides which conversations go to disk and which come back. Whatever fails here costs only a
 * prefill. For the engine thread only; those down to saver_save_all accept NULL, which keeps
 * nothing. */
#ifndef ENGINE_WORKER_GENERATE_SAVER_H
#define ENGINE_WORKER_GENERATE_SAVER_H

#include "engine/worker/generate/prefill_size.h"
#include "engine/worker/generate/scheduler.h"
#include "engine/worker/jobs/serve_setup.h"

/* Becomes the scheduler's saver, if saving is on. */
int saver_attach(struct scheduler *scheduler, const struct prefill_size *prefill,
                 const struct serve_setup *setup, struct fault *fault);
void saver_free(struct saver *saver);

/* Before each step. Beside running sequences, a save or a restore goes on between their steps.
 * False while a sequence waits for that, and nothing may start. */
bool saver_step(struct saver *saver);
/* False if the sequence must wait for such a save, as of what it would displace. */
bool saver_lets_start(struct saver *saver, const struct sequence *sequence,
                      const struct slot_choice *placement);
/* While there is no work: goes on with what is under way for a moment. False if nothing is left. */
bool saver_rest(struct saver *saver);

/* What a file would give a sequence over the `held` tokens in memory. Zeros if none pays. */
struct saved_offer saver_offer(const struct saver *saver, const struct sequence *sequence,
                               int32_t held);

/* Before a sequence takes its place: saves what the slot would lose. With `may_restore`, then
 * fills the slot from a file if that pays, and changes the placement to match. Returns 1 if it has
 * only begun that, between the steps of running answers: place the sequence again later. */
int saver_prepare(struct saver *saver, struct sequence *sequence, bool may_restore,
                  struct slot_choice *placement, struct fault *fault);

/* After the last step: saves every slot that is worth it, the latest first. `announce` is called
 * before each, and `flush` waits for the disk. Empties the cache. */
void saver_save_all(struct saver *saver, bool flush, void (*announce)(void));

/* Whether the slot has no file that is good enough, and is not quicker to compute again. */
bool saver_lacks(const struct saver *saver, int32_t slot);
/* Tries once to save an idle slot between steps. Returns whether anything is under way there. */
bool saver_begin_save(struct saver *saver, int32_t slot);
/* Waits for what is under way between steps. */
void saver_finish(struct saver *saver);
/* Saves an idle slot if it lacks a file, or logs why not. */
void saver_save_now(struct saver *saver, int32_t slot);
/* How long the slot would take to leave memory and come back. */
double saver_round_trip_ms(const struct saver *saver, int32_t slot);

#endif
