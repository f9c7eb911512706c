/* The main thread's work, from the first request to the last. */
#ifndef SERVER_LIFECYCLE_H
#define SERVER_LIFECYCLE_H

#include "server/http/http.h"
#include "server/reload.h"

/* Blocks SIGTERM, SIGINT and SIGHUP and returns a descriptor that reads them, or -1. Call it before
 * threads start. */
int lifecycle_catch_signals(struct fault *fault);

enum lifecycle_end {
    LIFECYCLE_FAILED, /* with a fault */
    LIFECYCLE_STOPPED,
    LIFECYCLE_NO_DEVICE, /* with a fault: a trial that was put off has failed */
    LIFECYCLE_AGAIN,     /* such a trial changed origin->device, so serve afresh */
};

/* Serves, and reloads on SIGHUP. On another signal, it drains the answers under way and returns. */
enum lifecycle_end lifecycle_run(struct server *server, struct origin *origin, struct http *http,
                                 int signal_fd, struct fault *fault);

#endif
