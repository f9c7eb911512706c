#include "server/lifecycle.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/preload.h"
#include "systemd/service.h"

enum {
    TICK_MS = 250,
    DRAIN_TICK_MS = 10,
    FAREWELL_MS = 3000, /* for the errors of answers that were cut short to be written */
};

struct lifecycle {
    struct server *server;
    struct http *http;
    int signal_fd;
    struct preload preload;
    int64_t next_feed_ms;
};

int lifecycle_catch_signals(struct fault *fault)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    int fd = signalfd(-1, &stops, SFD_CLOEXEC);
    return fd >= 0 ? fd : fault_set(fault, FAULT_SYSTEM, "signalfd: %s", strerror(errno));
}

static void feed_watchdog(struct lifecycle *life)
{
    int64_t interval_ms = service_watchdog_interval_ms();
    if (interval_ms == 0 || clock_now_ms() < life->next_feed_ms)
        return;
    bool serving = false;
    cJSON_Delete(admission_health(life->server->admission, &serving));
    if (!serving)
        return;
    service_feed_watchdog();
    life->next_feed_ms = clock_now_ms() + interval_ms / 2;
}

/* Returns whether a signal came. */
static bool tick(struct lifecycle *life, int timeout_ms)
{
    struct pollfd fds[] = {{.fd = life->signal_fd, .events = POLLIN},
                           {.fd = preload_fd(&life->preload), .events = POLLIN}};
    poll(fds, COUNT_OF(fds), timeout_ms);
    if (fds[1].revents)
        preload_advance(&life->preload);
    http_expire(life->http);
    struct signalfd_siginfo caught;
    return fds[0].revents && read(life->signal_fd, &caught, sizeof caught) > 0;
}

/* Returns whether every answer ended before the time was up or another signal came. */
static bool await_answers(struct lifecycle *life, int64_t timeout_ms)
{
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    while (http_busy_count(life->http) > 0) {
        if (clock_now_ms() >= deadline_ms || tick(life, DRAIN_TICK_MS))
            return false;
    }
    return true;
}

static void drain(struct lifecycle *life)
{
    struct server *server = life->server;
    service_stopping();
    admission_close_door(server->admission);
    log_info("stopping; requests under way: %d", http_busy_count(life->http));
    if (await_answers(life, server->setup->config->drain_timeout_ms))
        return;
    log_warn("cutting short the requests still under way: %d", http_busy_count(life->http));
    admission_revoke_all(server->admission);
    await_answers(life, FAREWELL_MS);
}

void lifecycle_run(struct server *server, struct http *http, int signal_fd)
{
    struct lifecycle life = {.server = server, .http = http, .signal_fd = signal_fd};
    service_ready();
    preload_start(&life.preload, server);
    while (!tick(&life, TICK_MS))
        feed_watchdog(&life);
    preload_stop(&life.preload);
    drain(&life);
}
