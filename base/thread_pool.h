/* A few sleeping threads that share a list of short tasks with their caller. */
#ifndef BASE_THREAD_POOL_H
#define BASE_THREAD_POOL_H

#include <stddef.h>

/* `member` is below the crew's size, and no two tasks run with the same one at once. */
typedef void crew_task(void *data, size_t index, size_t member);

struct crew;

/* `size` counts the caller. NULL if the threads cannot start. */
struct crew *crew_create(size_t size);
/* Runs tasks 0 to count - 1, waking at most `helpers` threads, and returns when all are done. */
void crew_run(struct crew *crew, crew_task *task, void *data, size_t count, size_t helpers);
void crew_free(struct crew *crew);

#endif
