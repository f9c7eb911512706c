/* The last hour of headroom. */
#ifndef ADMISSION_HISTORY_H
#define ADMISSION_HISTORY_H

#include "admission/budget/budget.h"
#include "base/json.h"

enum {
    HISTORY_STEP_MS = 5000,
    HISTORY_STEPS = 720,
};

/* Zero-initialise it. Step n of the clock is at ring[n % HISTORY_STEPS]. */
struct history {
    bool begun;
    int64_t first_step, last_step;
    struct headroom ring[HISTORY_STEPS];
};

/* A step keeps its lowest reading, so that a short dip stays visible. */
void history_add(struct history *history, int64_t now_ms, struct headroom headroom);
/* The body of /budget/history. The caller owns it. */
cJSON *history_describe(const struct history *history);

#endif
