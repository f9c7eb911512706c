/* The main thread's work, from the first request to the last. */
#ifndef SERVER_LIFECYCLE_H
#define SERVER_LIFECYCLE_H

#include "server/http/http.h"
#include "server/reload.h"

/* Blocks SIGTERM, SIGINT and SIGHUP and returns a descriptor that reads them, or -1. Call it before
 * threads start. */
int lifecycle_catch_signals(struct fault *fault);

/* Serves, and reloads on SIGHUP. On another signal, it drains the answers under way and returns. */
int lifecycle_run(struct server *server, const struct origin *origin, struct http *http,
                  int signal_fd, struct fault *fault);

#endif
