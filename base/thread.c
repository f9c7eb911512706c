#include "base/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    NAME_BYTES = 16
};

struct start {
    char name[NAME_BYTES];
    void *(*run)(void *data);
    void *data;
};

/* Its creator cannot name it: that writes a file in /proc, and the thread may be joined by then. */
static void *begin(void *data)
{
    struct start start = *(struct start *)data;
    free(data);
    pthread_setname_np(pthread_self(), start.name);
    return start.run(start.data);
}

int thread_start(pthread_t *out, const char *name, size_t stack_bytes, void *(*run)(void *data),
                 void *data)
{
    struct start *start = malloc(sizeof *start);
    if (!start)
        return ENOMEM;
    *start = (struct start){.run = run, .data = data};
    (void)snprintf(start->name, sizeof start->name, "%s", name);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_bytes)
        pthread_attr_setstacksize(&attributes, stack_bytes);
    if (!out)
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int error = pthread_create(out ? out : &thread, &attributes, begin, start);
    pthread_attr_destroy(&attributes);
    if (error)
        free(start);
    return error;
}

int thread_start_without_signals(const char *name, void *(*run)(void *data))
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = thread_start(NULL, name, 0, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

bool thread_join_within(pthread_t thread, int timeout_s)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += timeout_s;
    if (pthread_timedjoin_np(thread, NULL, &deadline) == 0)
        return true;
    pthread_detach(thread);
    return false;
}
