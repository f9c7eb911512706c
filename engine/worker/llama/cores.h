/* How many threads are worth running. */
#ifndef ENGINE_WORKER_LLAMA_CORES_H
#define ENGINE_WORKER_LLAMA_CORES_H

#include <sched.h>

/* The physical cores among `allowed`, capped by the cgroup's CPU quota; at least 1. `root` goes
 * before each path in /proc and /sys. */
int cores_usable(const char *root, const cpu_set_t *allowed);

#endif
