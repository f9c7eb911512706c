#include "server/http/recording.h"

#include <microhttpd.h>
#include <netdb.h>
#include <string.h>

#include "base/clock.h"
#include "server/http/connections.h"
#include "server/http/status_counts.h"
#include "server/records/log_line.h"
#include "server/records/records.h"

/* The other methods poll and renew, and would bury the rest. */
static bool asks_for_work(const struct record *record)
{
    return strcmp(record->method, "POST") == 0;
}

static void note_address(const struct exchange *exchange)
{
    struct record *record = exchange->record;
    const struct sockaddr *peer =
        MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    if (!peer || (peer->sa_family != AF_INET && peer->sa_family != AF_INET6) ||
        getnameinfo(peer, sizeof(struct sockaddr_in6), record->address, sizeof record->address,
                    NULL, 0, NI_NUMERICHOST) != 0)
        COPY_TEXT(record->address, "local");
}

void recording_begin(struct exchange *exchange, const char *method)
{
    struct record *record = exchange->record;
    RECORD_TEXT(record->method, method);
    RECORD_TEXT(record->path, exchange->path);
    RECORD_TEXT(record->agent, exchange_header(exchange, "User-Agent"));
    record->route = exchange->match.route ? exchange->match.route->pattern : NULL;
    note_address(exchange);
    if (asks_for_work(record) && !record->caller.unknown)
        records_list(record);
}

/* The others may quote a message, a template's complaint about one, or the model's answer. */
static bool has_plain_message(const struct problem *problem)
{
    switch (problem->fault.kind) {
    case FAULT_TOO_LONG:
    case FAULT_NOT_FOUND:
    case FAULT_BAD_FILE:
    case FAULT_QUEUE_FULL:
    case FAULT_NO_ROOM:
    case FAULT_BUDGET_UNKNOWN:
    case FAULT_NO_MEMORY:
    case FAULT_TIMEOUT:
    case FAULT_STOPPING:
        return true;
    case FAULT_INVALID: /* with a status of its own, it is about the path or a header */
        return problem->status != MHD_HTTP_BAD_REQUEST;
    default:
        return false;
    }
}

void recording_note_problem(const struct exchange *exchange, const struct problem *problem)
{
    record_fail(exchange->record, problem->code,
                has_plain_message(problem) ? problem->fault.message : problem->fault.param);
}

void recording_end(struct exchange *exchange, enum delivery delivery)
{
    struct record *record = exchange->record;
    /* A client may hang up as soon as it has read a stream's last event. */
    if (exchange->events_ended && exchange->events_sent_bytes == exchange->events.size_bytes)
        delivery = DELIVERY_WHOLE;
    if (delivery == DELIVERY_STOPPED)
        record_fail(record, "shutting_down", "");
    else if (delivery == DELIVERY_CUT || !exchange->answered)
        record_cancel(record, exchange->client->deadline_ms <= clock_now_ms() ? "client_timeout"
                                                                              : "client_left");
    if (!exchange->answered)
        record->status = STATUS_CLIENT_LEFT;
    record_enter(record, PHASE_SENDING);
    record->ended = true;
    bool matters = asks_for_work(record) || (*record->cause && !record->cancelled);
    record_log(record, matters ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG);
    /* Nobody without a key may push the others out. */
    records_close(record, matters && !record->caller.unknown);
    exchange->record = NULL;
}
