/* The main thread's work, from the first request to the last. */
#ifndef SERVER_LIFECYCLE_H
#define SERVER_LIFECYCLE_H

#include "server/http/http.h"

/* Blocks SIGTERM and SIGINT and returns a descriptor that reads them, or -1. Call it before
 * threads start. */
int lifecycle_catch_signals(struct fault *fault);

/* Serves until a signal, then drains the answers under way. */
void lifecycle_run(struct server *server, struct http *http, int signal_fd);

#endif
