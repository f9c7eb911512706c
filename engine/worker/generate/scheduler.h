/* Which sequences hold a slot: starts them in order of arrival, editors' completions first, and
 * pauses and resumes them. */
#ifndef ENGINE_WORKER_GENERATE_SCHEDULER_H
#define ENGINE_WORKER_GENERATE_SCHEDULER_H

#include "engine/worker/generate/sequence.h"
#include "engine/worker/kv/cache.h"

struct scheduler {
    struct cache *cache;
    const struct job_rules *rules;
    TAILQ_HEAD(, sequence) waiting; /* oldest first: paused ones, and the next of each job */
    struct sequence **running;      /* by slot; NULL where it is idle */
    int32_t running_count;
    struct saver *saver; /* NULL unless conversations are saved */
    uint64_t arrivals;
};

int scheduler_init(struct scheduler *scheduler, struct cache *cache, const struct job_rules *rules,
                   struct fault *fault);
/* Closes its jobs. Accepts a zeroed scheduler. */
void scheduler_free(struct scheduler *scheduler);

/* Takes the job over. */
void scheduler_add(struct scheduler *scheduler, struct job *job);
/* Retires what is finished, failed or cancelled. */
void scheduler_reap(struct scheduler *scheduler);
/* Gives slots to those that can start. */
int scheduler_admit(struct scheduler *scheduler, struct fault *fault);
/* Pauses the running sequence that will miss its slot least, and returns that slot, or -1. */
int32_t scheduler_pause_one(struct scheduler *scheduler);

#endif
