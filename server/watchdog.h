/* Keeps systemd's status line current, and feeds its watchdog while the daemon really serves.
 * It has its own thread, so that a reload on a slow disk is not taken for a hang. */
#ifndef SERVER_WATCHDOG_H
#define SERVER_WATCHDOG_H

#include <pthread.h>
#include <stdatomic.h>

#include "admission/admission.h"
#include "server/http/listener.h"

struct watchdog {
    struct admission *admission;
    const struct listener *listener;
    pthread_t thread;
    atomic_bool stopping;
    int stop_fd; /* -1 without a thread */
};

/* Borrows both. Outside systemd, it starts nothing. */
int watchdog_start(struct watchdog *watchdog, struct admission *admission,
                   const struct listener *listener, struct fault *fault);
void watchdog_stop(struct watchdog *watchdog);

#endif
