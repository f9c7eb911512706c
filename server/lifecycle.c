#include "server/lifecycle.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/departures.h"
#include "server/retrial.h"
#include "server/watchdog.h"
#include "systemd/service.h"

enum {
    TICK_MS = 250,
    QUICK_TICK_MS = 10,
    STOP_SLACK_MS = 30000,
    FAREWELL_MS = 3000, /* for the errors of answers that were cut short to be written */
};

struct lifecycle {
    struct server *server;
    struct http *http;
    int signal_fd;
    struct reload reload;
    bool wants_stop;
};

int lifecycle_catch_signals(struct fault *fault)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    return fd >= 0 ? fd : fault_set(fault, FAULT_SYSTEM, "signalfd: %s", strerror(errno));
}

/* Returns whether a signal to stop came. */
static bool tick(struct lifecycle *life, int timeout_ms)
{
    struct pollfd fds[] = {{.fd = life->signal_fd, .events = POLLIN},
                           {.fd = preload_fd(&life->reload.preload), .events = POLLIN}};
    poll(fds, COUNT_OF(fds), timeout_ms);
    if (fds[1].revents)
        preload_advance(&life->reload.preload);
    http_expire(life->http);
    struct signalfd_siginfo caught;
    if (!fds[0].revents || read(life->signal_fd, &caught, sizeof caught) <= 0)
        return false;
    if (caught.ssi_signo == SIGHUP)
        reload_ask(&life->reload, RELOAD_SETTINGS);
    life->wants_stop |= caught.ssi_signo != SIGHUP;
    return caught.ssi_signo != SIGHUP;
}

/* Returns whether every answer ended before the time was up or another signal came. */
static bool await_answers(struct lifecycle *life, int64_t timeout_ms)
{
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    while (http_has_work(life->http)) {
        if (clock_now_ms() >= deadline_ms || tick(life, QUICK_TICK_MS))
            return false;
    }
    return true;
}

static void drain(struct lifecycle *life, const struct listeners *listeners)
{
    struct server *server = life->server;
    const struct config *config = server->setup->config;
    service_stopping(config->drain_timeout_ms + config->save_timeout_ms +
                     2 * config->release_timeout_ms + STOP_SLACK_MS);
    service_status("Stopping; requests under way: %d", http_busy_count(life->http));
    admission_announce_stop(server->admission);
    /* A queue that ends with this process would lose its clients, so they are told instead. */
    if (listeners->inherited)
        http_hand_over(life->http);
    else
        admission_close(server->admission);
    log_info("stopping; requests under way: %d", http_busy_count(life->http));
    if (await_answers(life, config->drain_timeout_ms))
        return;
    log_warn("cutting short the requests still under way: %d", http_busy_count(life->http));
    admission_revoke_all(server->admission);
    await_answers(life, FAREWELL_MS);
}

/* What was started on the wrong device is not drained. New clients wait in the sockets' queues. */
static void leave_device(struct lifecycle *life)
{
    service_reloading();
    admission_announce_stop(life->server->admission);
    http_hand_over(life->http);
    admission_revoke_all(life->server->admission);
    await_answers(life, FAREWELL_MS);
}

enum lifecycle_end lifecycle_run(struct server *server, struct origin *origin, struct http *http,
                                 int signal_fd, struct fault *fault)
{
    struct lifecycle life = {.server = server, .http = http, .signal_fd = signal_fd};
    struct watchdog watchdog;
    if (watchdog_start(&watchdog, server->admission, &origin->listeners.items[0], fault) < 0)
        return LIFECYCLE_FAILED;
    service_ready();
    reload_ask(&life.reload, RELOAD_PRELOADS);
    reload_advance(&life.reload, server, origin);
    struct retrial retrial = {0};
    struct departures departures = {0};
    enum retrial_news news = RETRIAL_NOTHING;
    while (news == RETRIAL_NOTHING && !tick(&life, life.reload.reading ? QUICK_TICK_MS : TICK_MS)) {
        if (departures_advance(&departures, server))
            reload_ask(&life.reload, RELOAD_MODELS);
        reload_advance(&life.reload, server, origin);
        news = retrial_advance(&retrial, server, origin, fault);
    }
    departures_stop(&departures);
    reload_board_close(&server->reloads);
    retrial_stop(&retrial);
    watchdog_stop(&watchdog);
    reload_stop(&life.reload);
    if (news == RETRIAL_NOTHING)
        drain(&life, &origin->listeners);
    else
        leave_device(&life);
    if (news == RETRIAL_FAILED)
        return LIFECYCLE_NO_DEVICE;
    return news == RETRIAL_MOVED && !life.wants_stop ? LIFECYCLE_AGAIN : LIFECYCLE_STOPPED;
}
