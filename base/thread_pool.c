#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/util.h"

struct helper {
    struct crew *crew;
    size_t member;
    pthread_t thread;
};

struct crew {
    sem_t calls;
    atomic_bool leaving;
    /* Read only by a thread that holds an unfinished task, so a late helper sees nothing stale. */
    crew_task *task;
    void *data;
    atomic_size_t untaken, unfinished;
    size_t helper_count;
    struct helper helpers[];
};

static void work(struct crew *crew, size_t member)
{
    for (size_t untaken = crew->untaken; untaken;) {
        if (!atomic_compare_exchange_weak(&crew->untaken, &untaken, untaken - 1))
            continue;
        crew->task(crew->data, untaken - 1, member);
        crew->unfinished--;
        untaken = crew->untaken;
    }
}

static void *help(void *data)
{
    struct helper *helper = data;
    struct crew *crew = helper->crew;
    while (!crew->leaving)
        if (sem_wait(&crew->calls) == 0)
            work(crew, helper->member);
    return NULL;
}

struct crew *crew_create(size_t size)
{
    struct crew *crew = calloc(1, sizeof *crew + (size - 1) * sizeof *crew->helpers);
    if (!crew)
        return NULL;
    sem_init(&crew->calls, 0, 0);
    for (; crew->helper_count < size - 1; crew->helper_count++) {
        struct helper *helper = &crew->helpers[crew->helper_count];
        *helper = (struct helper){.crew = crew, .member = crew->helper_count + 1};
        if (pthread_create(&helper->thread, NULL, help, helper)) {
            crew_free(crew);
            return NULL;
        }
    }
    return crew;
}

void crew_run(struct crew *crew, crew_task *task, void *data, size_t count, size_t helpers)
{
    crew->task = task;
    crew->data = data;
    crew->unfinished = count;
    crew->untaken = count;
    for (size_t i = 0; i < MIN(helpers, crew->helper_count); i++)
        sem_post(&crew->calls);
    work(crew, 0);
    /* What is left takes less time than falling asleep would. */
    while (crew->unfinished)
        sched_yield();
}

void crew_free(struct crew *crew)
{
    if (!crew)
        return;
    crew->leaving = true;
    for (size_t i = 0; i < crew->helper_count; i++)
        sem_post(&crew->calls);
    for (size_t i = 0; i < crew->helper_count; i++)
        pthread_join(crew->helpers[i].thread, NULL);
    sem_destroy(&crew->calls);
    free(crew);
}
