/* What an engine process does about itself, before anything else. */
#ifndef ENGINE_WORKER_PROCESS_PREPARE_H
#define ENGINE_WORKER_PROCESS_PREPARE_H

#include <stdbool.h>
#include <stddef.h>

/* Names it, ties its life to the daemon's, and sets its limits. */
void process_prepare(void);

/* Whether the kernel would grant this much more address space. Touches none of it. */
bool process_can_allocate(size_t size_bytes);

#endif
