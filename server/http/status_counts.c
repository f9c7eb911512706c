#include "server/http/status_counts.h"

#include <pthread.h>

#include "base/prometheus.h"

enum {
    ANSWERS_MAX = 1024, /* more than every route with every status */
};

struct answers {
    const struct route *route;
    unsigned status;
    int64_t count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct answers answers[ANSWERS_MAX];
static size_t answer_count;

void status_counts_add(const struct route *route, unsigned status)
{
    pthread_mutex_lock(&lock);
    size_t at = 0;
    while (at < answer_count && (answers[at].route != route || answers[at].status != status))
        at++;
    if (at < ANSWERS_MAX) {
        answers[at] = (struct answers){route, status, answers[at].count + 1};
        answer_count = MAX(answer_count, at + 1);
    }
    pthread_mutex_unlock(&lock);
}

int64_t status_counts_total(void)
{
    int64_t total = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < answer_count; i++)
        total += answers[i].status == STATUS_CLIENT_LEFT ? 0 : answers[i].count;
    pthread_mutex_unlock(&lock);
    return total;
}

void status_counts_write(struct buf *out)
{
    struct metric metric =
        metric_counter(out, "roomd_http_requests_total", "Requests, by route and status.");
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < answer_count; i++) {
        const struct route *route = answers[i].route;
        char status[16];
        (void)snprintf(status, sizeof status, "%u", answers[i].status);
        metric_add(metric,
                   LABELS("method", route ? route->method : "other", "route",
                          route ? route->pattern : "other", "status", status),
                   (double)answers[i].count);
    }
    pthread_mutex_unlock(&lock);
}
