/* Repeats the backend's trial, once there is room, after a start on a GPU whose memory was full.
 * The main thread drives it. */
#ifndef SERVER_RETRIAL_H
#define SERVER_RETRIAL_H

#include "server/reload.h"

/* Zero-initialise it. */
struct retrial {
    struct ticket *ticket;         /* asks for the headroom */
    struct trial_attempt *attempt; /* a trial that is under way */
    int64_t due_ms;
    int refusals; /* of trials for which the counters showed room */
};

enum retrial_news {
    RETRIAL_NOTHING,
    RETRIAL_MOVED,  /* origin->device is another now, so serving must start afresh */
    RETRIAL_FAILED, /* no backend can be used */
};

/* Says in the log what models run on, and why. */
void retrial_log_device(const struct engine_device *device);

/* Never blocks. Does nothing unless origin->untried, which it clears once a trial has passed. */
enum retrial_news retrial_advance(struct retrial *retrial, struct server *server,
                                  struct origin *origin, struct fault *fault);
/* Does not wait for a trial. */
void retrial_stop(struct retrial *retrial);

#endif
