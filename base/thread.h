/* Starting a thread under a name that top, ps and gdb show. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>
#include <stddef.h>

/* Linux keeps 15 bytes of `name`. A `stack_bytes` of 0 is the default. With a NULL `out`, the
 * thread is detached. Returns 0 or an errno. */
int thread_start(pthread_t *out, const char *name, size_t stack_bytes, void *(*run)(void *data),
                 void *data);

#endif
