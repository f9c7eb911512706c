/* Notices that a loaded model's file is gone, so that its engine ends, pinned or not, though nobody
 * can ask for it any more. The main thread drives it. */
#ifndef SERVER_DEPARTURES_H
#define SERVER_DEPARTURES_H

#include "server/inference/live_config.h"

/* Zero-initialise it. */
struct departures {
    struct ticket *ticket;         /* asks which models are loaded */
    struct departure_check *check; /* looks for their files, on a thread of its own */
    int64_t due_ms;
    bool missed_one; /* the last check did, but the file may only have been on its way */
};

/* Returns whether one is gone, so that admission needs a new list of the models. */
bool departures_advance(struct departures *departures, struct server *server);
/* Waits for a moment at most, and leaves a check that the disk holds up behind. */
void departures_stop(struct departures *departures);

#endif
