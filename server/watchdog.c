#include "server/watchdog.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/http_client.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/units.h"
#include "server/http/status_counts.h"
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
static bool answers_health(const struct watchdog *watchdog, int64_t timeout_ms)
{
    struct http_reply reply = {0};
    struct http_client *client = http_client_open(
        &(struct http_client_settings){.url = watchdog->listener->name, .key_advice = ""},
        &reply.fault);
    if (!client)
        return false;
    http_client_cancel_on(client, &watchdog->stopping);
    bool answers = http_client_call(client, "GET", "/health", NULL, timeout_ms, &reply);
    cJSON_Delete(reply.body);
    http_client_close(client);
    return answers;
}

/* Among a crowd, a question of its own could wait in the listener's queue for too long. */
static bool answers_others(const struct watchdog *watchdog, int64_t earlier_answers)
{
    bool serving = false;
    if (status_counts_total() > earlier_answers)
        cJSON_Delete(admission_health(watchdog->admission, &serving));
    return serving;
}

static void show_budget(const struct admission_snapshot *snapshot)
{
    struct buf models = {0};
    for (size_t i = 0; i < snapshot->model_count; i++) {
        const struct model_status *model = &snapshot->models[i];
        if (!model->engine || !model->engine->pid)
            continue;
        buf_printf(&models, "%s%s", models.size_bytes ? ", " : "", model->id);
        if (model->state != MODEL_STATE_READY)
            buf_printf(&models, " (%s)", model_state_name(model->state));
    }
    const char *loaded = models.size_bytes ? models.data : "none";
    const struct headroom *headroom = &snapshot->headroom;
    if (headroom->known)
        service_status("Headroom now %s, bound by %s; models: %s",
                       size_format(headroom->bytes).text, term_name(headroom->bound_by), loaded);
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
        const struct admission_snapshot *snapshot = ticket_snapshot(ticket);
        if (snapshot)
            show_budget(snapshot);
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
    int64_t answers = 0; /* at the last feeding */
    do {
        update_status(watchdog, clock_now_ms() + period_ms);
        if (clock_now_ms() < feed_at_ms)
            continue;
        if (answers_others(watchdog, answers) || answers_health(watchdog, interval_ms)) {
            answers = status_counts_total();
            service_feed_watchdog();
            feed_at_ms = clock_now_ms() + interval_ms / 2;
        } else if (!watchdog->stopping) {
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
    watchdog->stopping = true;
    eventfd_write(watchdog->stop_fd, 1);
    pthread_join(watchdog->thread, NULL);
    close(watchdog->stop_fd);
}
