/* Keeps idle conversations from slowing the others in a shared pool. Attention runs up to the last
 * cell in use, and libllama cannot move cells. So all leave the pool for the disk, and those that
 * go on come back at its start. Without a saver it does nothing. For the engine thread only. */
#ifndef ENGINE_WORKER_GENERATE_IDLE_CELLS_H
#define ENGINE_WORKER_GENERATE_IDLE_CELLS_H

#include "engine/worker/generate/scheduler.h"

struct idle_cells {
    struct scheduler *scheduler;
    int32_t max_pause_ms; /* 0: no limit */
    uint64_t steps;
    uint64_t *busy_at_step; /* by slot */
    int64_t stepped_ms;     /* 0 once the rest after it has been used */
    int64_t stays_until_ms;
};

int idle_cells_init(struct idle_cells *idle, struct scheduler *scheduler, int32_t max_pause_ms,
                    struct fault *fault);
/* Accepts a zeroed one. */
void idle_cells_free(struct idle_cells *idle);

/* After each computed step. */
void idle_cells_note_step(struct idle_cells *idle);
/* Before sequences are admitted to a step. It may pause those that run. */
void idle_cells_step(struct idle_cells *idle);
/* While there is no work. True if it has begun a save, which saver_rest goes on with. */
bool idle_cells_rest(struct idle_cells *idle);

#endif
