/* Waiting for a child that cannot report progress, as while it links or opens a GPU's runtime. */
#ifndef ENGINE_PROCESS_PATIENCE_H
#define ENGINE_PROCESS_PATIENCE_H

#include "engine/process/child.h"

/* As child_wait, but CHILD_LATE comes once the child has touched no new page for `stall_ms`, or
 * after five times that. A slow or thrashing host keeps faulting pages in; a process that sleeps or
 * spins on a hung GPU does not. */
enum child_news child_wait_patiently(struct child *child, int64_t stall_ms,
                                     struct control_message *out);

/* The minor and major page faults in the text of /proc/PID/stat. Never negative. */
int64_t patience_count_faults(const char *stat);

#endif
