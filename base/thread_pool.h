/* A few sleeping threads that share a list of short tasks with their caller. */
#ifndef BASE_THREAD_POOL_H
#define BASE_THREAD_POOL_H

#include <stddef.h>

/* `member` is below the pool's size, and no two tasks run with the same one at once. */
typedef void thread_pool_task(void *data, size_t index, size_t member);

struct thread_pool;

/* `size` counts the caller. NULL if the threads cannot start. */
struct thread_pool *thread_pool_create(const char *name, size_t size);
/* Runs tasks 0 to count - 1, waking at most `helpers` threads, and returns when all are done. */
void thread_pool_run(struct thread_pool *pool, thread_pool_task *task, void *data, size_t count,
                     size_t helpers);
void thread_pool_free(struct thread_pool *pool);

#endif
