/* What a service says to systemd and gets from it. Outside systemd, every call does nothing. */
#ifndef SYSTEMD_SERVICE_H
#define SYSTEMD_SERVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/fault.h"

/* Sends the log to the journal, with its fields, if stderr is the journal. Call it before threads
 * start. */
void service_log_to_journal(void);

/* Takes the sockets of socket activation, close-on-exec, and hides them from child processes.
 * Returns how many it stored in `out_fds`, or -1 if there are more than `max_count` or one is not
 * a listening stream socket. The caller owns them. Call it once, before threads start. */
int service_take_sockets(int *out_fds, size_t max_count, struct fault *fault);

/* The rest is thread-safe. A call that tells systemd something blocks while its queue is full. */

/* Whether anyone listens to the calls below. */
bool service_is_supervised(void);

/* Serving: after the start, and again after each service_reloading. */
void service_ready(void);
void service_reloading(void);
/* Asks for `within_ms` to stop in, if that is more than the unit allows. */
void service_stopping(int64_t within_ms);
/* The line that `systemctl status` shows. It may quote outside text. */
void service_status(const char *format, ...) PRINTF_LIKE(1, 2);

/* How often to feed the watchdog, which is half of its timeout; 0 if there is none. */
int64_t service_watchdog_interval_ms(void);
void service_feed_watchdog(void);

#endif
