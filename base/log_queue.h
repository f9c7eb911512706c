/* Puts a bounded queue and a thread between the log's callers and its sink, so that a reader that
 * has stopped, or a stalled disk, holds up nobody. Past the limit, messages are dropped and
 * counted, and the log says how many once it moves again. */
#ifndef BASE_LOG_QUEUE_H
#define BASE_LOG_QUEUE_H

#include <stdint.h>

#include "base/fault.h"

/* Call it once, after log_set_sink and before other threads start. */
int log_queue_start(struct fault *fault);

/* Waits for the queue to empty, and gives up on a sink that takes too long. */
void log_queue_flush(void);

int64_t log_queue_dropped_count(void);

#endif
