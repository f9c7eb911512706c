/* Starting a thread under a name that top, ps and gdb show, and waiting for one that may hang. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* Linux keeps 15 bytes of `name`. A `stack_bytes` of 0 is the default. With a NULL `out`, the
 * thread is detached. Returns 0 or an errno. */
int thread_start(pthread_t *out, const char *name, size_t stack_bytes, void *(*run)(void *data),
                 void *data);
/* The same, detached and with every signal blocked: for a thread that may be older than the
 * program's own choice of who takes signals. */
int thread_start_without_signals(const char *name, void *(*run)(void *data));

/* False if it has not ended in that time. It is then detached, and what it uses must stay. */
bool thread_join_within(pthread_t thread, int timeout_s);

#endif
