#include "base/thread.h"

#include <signal.h>
#include <stdio.h>

enum {
    NAME_BYTES = 16
};

int thread_start(pthread_t *out, const char *name, size_t stack_bytes, void *(*run)(void *data),
                 void *data)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_bytes)
        pthread_attr_setstacksize(&attributes, stack_bytes);
    int error = pthread_create(out ? out : &thread, &attributes, run, data);
    pthread_attr_destroy(&attributes);
    if (error)
        return error;
    char cut[NAME_BYTES];
    (void)snprintf(cut, sizeof cut, "%s", name);
    pthread_setname_np(out ? *out : thread, cut);
    return out ? 0 : pthread_detach(thread);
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
