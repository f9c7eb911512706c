#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/thread.h"
#include "base/util.h"

struct helper {
    struct thread_pool *pool;
    size_t member;
    pthread_t thread;
};

struct thread_pool {
    sem_t calls;
    atomic_bool leaving;
    /* Read only by a thread that holds an unfinished task, so a late helper sees nothing stale. */
    thread_pool_task *task;
    void *data;
    atomic_size_t untaken, unfinished;
    size_t helper_count;
    struct helper helpers[];
};

static void work(struct thread_pool *pool, size_t member)
{
    for (size_t untaken = pool->untaken; untaken;) {
        if (!atomic_compare_exchange_weak(&pool->untaken, &untaken, untaken - 1))
            continue;
        pool->task(pool->data, untaken - 1, member);
        pool->unfinished--;
        untaken = pool->untaken;
    }
}

static void *help(void *data)
{
    struct helper *helper = data;
    struct thread_pool *pool = helper->pool;
    while (!pool->leaving)
        if (sem_wait(&pool->calls) == 0)
            work(pool, helper->member);
    return NULL;
}

struct thread_pool *thread_pool_create(const char *name, size_t size)
{
    struct thread_pool *pool = calloc(1, sizeof *pool + (size - 1) * sizeof *pool->helpers);
    if (!pool)
        return NULL;
    sem_init(&pool->calls, 0, 0);
    for (; pool->helper_count < size - 1; pool->helper_count++) {
        struct helper *helper = &pool->helpers[pool->helper_count];
        *helper = (struct helper){.pool = pool, .member = pool->helper_count + 1};
        if (thread_start(&helper->thread, name, 0, help, helper)) {
            thread_pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void thread_pool_run(struct thread_pool *pool, thread_pool_task *task, void *data, size_t count,
                     size_t helpers)
{
    pool->task = task;
    pool->data = data;
    pool->unfinished = count;
    pool->untaken = count;
    for (size_t i = 0; i < MIN(helpers, pool->helper_count); i++)
        sem_post(&pool->calls);
    work(pool, 0);
    /* What is left takes less time than falling asleep would. */
    while (pool->unfinished)
        sched_yield();
}

void thread_pool_free(struct thread_pool *pool)
{
    if (!pool)
        return;
    pool->leaving = true;
    for (size_t i = 0; i < pool->helper_count; i++)
        sem_post(&pool->calls);
    for (size_t i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i].thread, NULL);
    sem_destroy(&pool->calls);
    free(pool);
}
