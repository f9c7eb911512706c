/* The routes that show the whole box: /budget, its history and /metrics. */
#include <stdlib.h>
#include <string.h>

#include "base/account.h"
#include "base/log_queue.h"
#include "base/prometheus.h"
#include "base/version.h"
#include "server/api/manage/manage.h"
#include "server/http/status_counts.h"
#include "server/inference/ticket_wait.h"
#include "server/inference/traffic.h"
#include "server/records/records.h"

static int compare_waits(const void *left, const void *right)
{
    const struct waiting_status *a = left, *b = right;
    return (a->waited_ms < b->waited_ms) - (a->waited_ms > b->waited_ms);
}

/* False if memory ran out. */
static bool add_slot_waits(struct ticket *ticket)
{
    struct buf running = {0}, waits = {0};
    records_copy(&running, NULL, 0);
    const struct record *records = (const void *)running.data;
    for (size_t i = 0; i < running.size_bytes / sizeof *records; i++) {
        struct record_times times = record_times(&records[i]);
        struct waiting_status wait = {.name = records[i].model,
                                      .reason = WAIT_FOR_SLOT,
                                      .waited_ms = (int64_t)(times.queue_ms + times.load_ms)};
        if (records[i].phase == PHASE_SLOT)
            buf_add(&waits, &wait, sizeof wait);
    }
    size_t count = waits.size_bytes / sizeof(struct waiting_status);
    if (count)
        qsort(waits.data, count, sizeof(struct waiting_status), compare_waits);
    bool added = !running.failed && !waits.failed &&
                 ticket_add_slot_waits(ticket, (const void *)waits.data, count);
    buf_free(&running);
    buf_free(&waits);
    return added;
}

static void send_budget(struct exchange *exchange, unsigned status, struct ticket *ticket)
{
    exchange_send_json(exchange, status,
                       add_slot_waits(ticket) ? ticket_take_answer(ticket) : NULL);
}

void handle_budget(struct exchange *exchange)
{
    struct admission_request request = {.kind = REQUEST_BUDGET,
                                        .catalog = exchange_setup(exchange)->catalog};
    answer_ticket_with(exchange, &request, 200, send_budget);
}

void handle_history(struct exchange *exchange)
{
    exchange_send_json(exchange, 200, admission_history(exchange_setup(exchange)->admission));
}

static void write_health(struct buf *out, struct admission *admission)
{
    static const char *const STATUSES[] = {"ok", "degraded", "stopping"};
    bool serving = false;
    cJSON *health = admission_health(admission, &serving);
    const char *status = json_get_string(health, "status");
    struct metric metric = metric_gauge(out, "roomd_health", "1 for the status in /health.");
    for (size_t i = 0; status && i < COUNT_OF(STATUSES); i++)
        metric_add(metric, LABELS("status", STATUSES[i]), strcmp(status, STATUSES[i]) == 0);
    cJSON_Delete(health);
    out->failed |= json_take_failure();
}

static void write_account(struct buf *out)
{
    struct account_state account = account_read();
    metric_add(metric_gauge(out, "roomd_daemon_held_bytes",
                            "Memory that the daemon holds for the requests under way."),
               NULL, (double)account.held_bytes);
    metric_add(metric_gauge(out, "roomd_daemon_ceiling_bytes", "The most that it may hold now."),
               NULL, (double)account.ceiling_bytes);
}

static void send_metrics(struct exchange *exchange, unsigned status, struct ticket *ticket)
{
    const struct admission_snapshot *snapshot =
        add_slot_waits(ticket) ? ticket_snapshot(ticket) : NULL;
    struct buf out = {0};
    metric_add(metric_gauge(&out, "roomd_build_info", "Always 1."),
               LABELS("version", ROOMD_VERSION), 1);
    metric_add(metric_counter(&out, "roomd_log_dropped_total",
                              "Log messages dropped because the log was not read in time."),
               NULL, (double)log_queue_dropped_count());
    write_health(&out, exchange_setup(exchange)->admission);
    if (snapshot)
        report_metrics(snapshot, &out);
    else
        out.failed = true;
    write_account(&out);
    status_counts_write(&out);
    traffic_write(&out);
    exchange_send(exchange, status, "text/plain; version=0.0.4; charset=utf-8", &out);
}

void handle_metrics(struct exchange *exchange)
{
    struct admission_request request = {.kind = REQUEST_BUDGET};
    answer_ticket_with(exchange, &request, 200, send_metrics);
}
