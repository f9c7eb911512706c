#include "server/watchdog.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/units.h"
#include "systemd/service.h"

enum {
    STATUS_PERIOD_MS = 2000
};

/* False if the time ran out, or the watchdog is to stop. */
static bool await(const struct watchdog *watchdog, int fd, short events, int64_t deadline_ms)
{
    struct pollfd fds[] = {{.fd = fd, .events = events},
                           {.fd = watchdog->stop_fd, .events = POLLIN}};
    poll(fds, COUNT_OF(fds), clock_timeout_ms(deadline_ms));
    return fds[0].revents && !fds[1].revents;
}

static bool is_stopping(const struct watchdog *watchdog, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = watchdog->stop_fd, .events = POLLIN}, 1, timeout_ms) > 0;
}

/* /health says 200 only while admission is serving, so one answer vouches for both. A connection to
 * a wildcard address goes to loopback. */
static bool answers_health(const struct watchdog *watchdog, int64_t deadline_ms)
{
    static const char request[] = "GET /health HTTP/1.0\r\n\r\n";
    const struct listener *listener = watchdog->listener;
    int fd = socket(listener->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return false;
    char head[512] = "";
    if ((connect(fd, (const struct sockaddr *)&listener->address, listener->address_bytes) == 0 ||
         errno == EINPROGRESS) &&
        await(watchdog, fd, POLLOUT, deadline_ms) && send(fd, request, strlen(request), 0) > 0 &&
        await(watchdog, fd, POLLIN, deadline_ms))
        (void)recv(fd, head, sizeof head - 1, 0);
    close(fd);
    return strncmp(head + strlen("HTTP/1.1"), " 200", strlen(" 200")) == 0;
}

static void show_budget(const cJSON *budget)
{
    struct buf models = {0};
    const cJSON *model;
    cJSON_ArrayForEach (model, json_get(budget, "models")) {
        const char *state = json_get_string(model, "state");
        if (!json_get(model, "pid"))
            continue;
        buf_printf(&models, "%s%s", models.size_bytes ? ", " : "", json_get_string(model, "id"));
        if (strcmp(state, "ready") != 0)
            buf_printf(&models, " (%s)", state);
    }
    const char *loaded = models.size_bytes ? models.data : "none";
    /* In a tree that was built and not parsed, a whole number is its digits. */
    const cJSON *headroom = json_get(budget, "headroom_bytes");
    if (headroom)
        service_status("Headroom now %s, bound by %s; models: %s",
                       size_format(strtoll(headroom->valuestring, NULL, 10)).text,
                       json_get_string(budget, "bound_by"), loaded);
    else
        service_status("Headroom unknown; models: %s", loaded);
    buf_free(&models);
}

static void update_status(const struct watchdog *watchdog, int64_t deadline_ms)
{
    struct fault fault;
    struct ticket *ticket = ticket_open(
        watchdog->admission, &(struct admission_request){.kind = REQUEST_BUDGET}, &fault);
    if (ticket && await(watchdog, ticket_fd(ticket), POLLIN, deadline_ms) &&
        ticket_state(ticket) == TICKET_DONE) {
        cJSON *budget = ticket_take_answer(ticket);
        show_budget(budget);
        cJSON_Delete(budget);
    }
    ticket_close(ticket);
}

static void *run(void *argument)
{
    const struct watchdog *watchdog = argument;
    int64_t interval_ms = service_watchdog_interval_ms();
    /* A round takes up to two periods, and two rounds fit in an interval. */
    int period_ms = interval_ms ? (int)MIN(STATUS_PERIOD_MS, interval_ms / 4) : STATUS_PERIOD_MS;
    int64_t feed_at_ms = interval_ms ? 0 : CLOCK_NEVER;
    do {
        update_status(watchdog, clock_now_ms() + period_ms);
        if (clock_now_ms() < feed_at_ms)
            continue;
        if (answers_health(watchdog, clock_now_ms() + interval_ms)) {
            service_feed_watchdog();
            feed_at_ms = clock_now_ms() + interval_ms / 2;
        } else if (!is_stopping(watchdog, 0)) {
            log_warn("not feeding the watchdog: http://%s/health does not answer 200",
                     watchdog->listener->name);
        }
    } while (!is_stopping(watchdog, period_ms));
    return NULL;
}

int watchdog_start(struct watchdog *watchdog, struct admission *admission,
                   const struct listener *listener, struct fault *fault)
{
    *watchdog = (struct watchdog){.admission = admission, .listener = listener, .stop_fd = -1};
    if (!service_is_supervised())
        return 0;
    watchdog->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (watchdog->stop_fd < 0)
        return fault_set(fault, FAULT_SYSTEM, "eventfd: %s", strerror(errno));
    if (thread_start(&watchdog->thread, "watchdog", 0, run, watchdog) == 0)
        return 0;
    close(watchdog->stop_fd);
    return fault_no_memory(fault);
}

void watchdog_stop(struct watchdog *watchdog)
{
    if (watchdog->stop_fd < 0)
        return;
    eventfd_write(watchdog->stop_fd, 1);
    pthread_join(watchdog->thread, NULL);
    close(watchdog->stop_fd);
}
