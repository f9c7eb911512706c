/* The routes that show the whole box: /budget, its history and /metrics. */
#include <string.h>

#include "base/account.h"
#include "base/log_queue.h"
#include "base/prometheus.h"
#include "base/version.h"
#include "server/api/manage/manage.h"
#include "server/http/status_counts.h"
#include "server/inference/ticket_wait.h"
#include "server/inference/traffic.h"

void handle_budget(struct exchange *exchange)
{
    struct admission_request request = {.kind = REQUEST_BUDGET,
                                        .catalog = exchange_setup(exchange)->catalog};
    answer_ticket(exchange, &request, 200);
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
    const struct admission_snapshot *snapshot = ticket_snapshot(ticket);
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
