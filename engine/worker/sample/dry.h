/* DRY, "don't repeat yourself": penalises a token that would make a repeated passage longer. */
#ifndef ENGINE_WORKER_SAMPLE_DRY_H
#define ENGINE_WORKER_SAMPLE_DRY_H

#include "engine/protocol/job.h"
#include "engine/worker/sample/stages.h"
#include "engine/worker/text/vocab.h"

/* The texts that no repeated passage reaches back over. */
struct dry_breakers {
    const struct vocab *vocab;
    struct buf texts; /* each with its NUL */
    bool ends_one[256];
};

/* Copies the job's, or takes the usual ones. -1 without memory; free it either way. */
int dry_breakers_init(struct dry_breakers *breakers, const struct engine_job *request,
                      const struct vocab *vocab);
void dry_breakers_free(struct dry_breakers *breakers);

/* An ADJUST stage. Its time is linear in the tokens that it looks back over. */
void dry_penalize(const struct adjustment *row);

#endif
