#include "server/http/exchange.h"

#include <ctype.h>
#include <errno.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/clock.h"
#include "server/http/connections.h"
#include "server/http/recording.h"
#include "server/http/status_counts.h"
#include "server/records/records.h"

enum {
    STREAM_BLOCK_BYTES = 16384,
    UNSENT_IN_KERNEL_BYTES = 128 << 10,
};

static const char JSON_TYPE[] = "application/json";

const char *exchange_header(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

const char *exchange_query(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_GET_ARGUMENT_KIND, name);
}

struct listing {
    const char *except;
    struct buf *out;
    char separator;
};

static enum MHD_Result list_header(void *owner, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind;
    const struct listing *listing = owner;
    if (value && strcasecmp(name, listing->except) != 0)
        buf_printf(listing->out, "%s: %s%c", name, value, '\0');
    return MHD_YES;
}

void exchange_list_headers(const struct exchange *exchange, const char *except, struct buf *out)
{
    MHD_get_connection_values(exchange->connection, MHD_HEADER_KIND, list_header,
                              &(struct listing){.except = except, .out = out});
}

static void add_encoded(struct buf *out, char before, const char *text)
{
    buf_putc(out, before);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        buf_printf(out, isalnum(*at) || strchr("-_.~", *at) ? "%c" : "%%%02X", *at);
}

static enum MHD_Result list_argument(void *owner, enum MHD_ValueKind kind, const char *name,
                                     const char *value)
{
    (void)kind;
    struct listing *listing = owner;
    add_encoded(listing->out, listing->separator, name);
    if (value)
        add_encoded(listing->out, '=', value);
    listing->separator = '&';
    return MHD_YES;
}

void exchange_list_query(const struct exchange *exchange, struct buf *out)
{
    MHD_get_connection_values(exchange->connection, MHD_GET_ARGUMENT_KIND, list_argument,
                              &(struct listing){.out = out, .separator = '?'});
}

bool exchange_is_surplus(const struct exchange *exchange)
{
    return exchange->client->surplus;
}

bool exchange_wait(struct exchange *exchange, struct pollfd *fds, size_t count, int64_t deadline_ms)
{
    /* A surplus connection may be shut for reading while its client still waits. */
    struct pollfd all[EXCHANGE_WAIT_MAX + 1] = {
        {.fd = exchange->client->fd, .events = exchange->client->surplus ? 0 : POLLRDHUP}};
    memcpy(all + 1, fds, count * sizeof *fds);
    records_publish(exchange->record);
    if (poll(all, count + 1, clock_timeout_ms(deadline_ms)) < 0 && errno != EINTR)
        return false;
    memcpy(fds, all + 1, count * sizeof *fds);
    if (all[0].revents)
        record_cancel(exchange->record, "client_left");
    return all[0].revents == 0;
}

static void add_header(struct MHD_Response *response, const char *name, const char *value)
{
    if (response && value)
        MHD_add_response_header(response, name, value);
}

static void allow_time_to_read(struct exchange *exchange, size_t size_bytes)
{
    exchange->client->deadline_ms = clock_now_ms() + exchange->scope.config->client_timeout_ms +
                                    connection_transfer_ms(size_bytes);
}

static void queue(struct exchange *exchange, unsigned status, const char *content_type,
                  struct MHD_Response *response)
{
    if (!response)
        return;
    add_header(response, "Content-Type", content_type);
    add_header(response, "Cache-Control", "no-store");
    add_header(response, "X-Content-Type-Options", "nosniff");
    /* OpenAI's clients read the first, and Anthropic's the second. */
    add_header(response, "X-Request-Id", exchange->record->id);
    add_header(response, "Request-Id", exchange->record->id);
    add_header(response, "X-Roomd-Ignored", *exchange->ignored ? exchange->ignored : NULL);
    /* Or the kernel takes megabytes of it, outside the account, if the client does not read. */
    if (exchange->events.size_bytes > UNSENT_IN_KERNEL_BYTES)
        setsockopt(exchange->client->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT,
                   &(int){UNSENT_IN_KERNEL_BYTES}, sizeof(int));
    const char *origin = exchange_header(exchange, "Origin");
    if (access_shares_with(exchange->scope.access, origin)) {
        add_header(response, "Access-Control-Allow-Origin", origin);
        add_header(response, "Access-Control-Expose-Headers",
                   "Retry-After, x-should-retry, X-Roomd-Ignored, X-Request-Id, Request-Id");
        add_header(response, "Vary", "Origin");
    }
    if (connection_is_closing(exchange->client))
        add_header(response, "Connection", "close");
    exchange->answered = MHD_queue_response(exchange->connection, status, response) == MHD_YES;
    MHD_destroy_response(response);
    if (exchange->answered)
        status_counts_add(exchange->match.route, status);
    exchange->record->status = status;
    if (!exchange->source.fill)
        record_enter(exchange->record, PHASE_SENDING);
    records_publish(exchange->record);
}

static struct MHD_Response *fixed_response(const char *text)
{
    return MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_PERSISTENT);
}

/* Takes over `body`. If that has failed, answers the request itself and returns NULL. */
static struct MHD_Response *buffer_response(struct exchange *exchange, struct buf *body)
{
    allow_time_to_read(exchange, body->size_bytes);
    /* The exchange keeps it, so that it stays charged until it has been sent. */
    struct buf *kept = &exchange->events;
    *kept = *body;
    *body = (struct buf){0};
    struct MHD_Response *response =
        kept->failed ? NULL
                     : MHD_create_response_from_buffer(kept->size_bytes, (void *)buf_text(kept),
                                                       MHD_RESPMEM_PERSISTENT);
    if (response)
        return response;
    buf_free(kept);
    record_fail(exchange->record, "out_of_memory", "");
    response = fixed_response(PROBLEM_OUT_OF_MEMORY);
    add_header(response, "Retry-After", "1");
    queue(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, JSON_TYPE, response);
    return NULL;
}

void exchange_send(struct exchange *exchange, unsigned status, const char *content_type,
                   struct buf *body)
{
    struct problem problem = {0};
    if (body->failed && account_explain(&problem.fault)) {
        buf_free(body);
        json_take_failure();
        exchange_fail(exchange, &problem);
        return;
    }
    queue(exchange, status, content_type, buffer_response(exchange, body));
}

void exchange_send_file(struct exchange *exchange, const char *content_type, const char *text)
{
    allow_time_to_read(exchange, strlen(text));
    struct MHD_Response *response = fixed_response(text);
    add_header(response, "Content-Security-Policy",
               "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
               "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
               "require-trusted-types-for 'script'; trusted-types 'none'");
    queue(exchange, MHD_HTTP_OK, content_type, response);
}

void exchange_send_json(struct exchange *exchange, unsigned status, cJSON *body)
{
    struct buf text = {0};
    json_print(body, &text);
    /* Whatever was refused is missing from the answer, such as what a template can do. */
    text.failed |= account_was_refused();
    exchange_send(exchange, status, JSON_TYPE, &text);
}

void exchange_fail(struct exchange *exchange, struct problem *problem)
{
    problem_classify(problem);
    recording_note_problem(exchange, problem);
    account_exempt();
    struct buf text = {0};
    json_print(exchange->match.envelope(problem), &text);
    struct MHD_Response *response = buffer_response(exchange, &text);
    char seconds[16];
    (void)snprintf(seconds, sizeof seconds, "%d", problem->retry_after_s);
    if (problem->final)
        add_header(response, "x-should-retry", "false");
    else if (problem->retry_after_s > 0)
        add_header(response, "Retry-After", seconds);
    if (problem->status == MHD_HTTP_UNAUTHORIZED)
        add_header(response, "WWW-Authenticate", "Bearer");
    if (problem->status == MHD_HTTP_METHOD_NOT_ALLOWED)
        add_header(response, "Allow", exchange->match.allowed);
    queue(exchange, problem->status, JSON_TYPE, response);
    problem_clear(problem);
}

void exchange_permit(struct exchange *exchange)
{
    struct MHD_Response *response = fixed_response("");
    add_header(response, "Access-Control-Allow-Methods", exchange->match.allowed);
    add_header(response, "Access-Control-Allow-Headers",
               exchange_header(exchange, "Access-Control-Request-Headers"));
    add_header(response, "Access-Control-Max-Age", "600");
    queue(exchange, MHD_HTTP_NO_CONTENT, NULL, response);
}

static void refill(struct exchange *exchange)
{
    exchange->client->deadline_ms = CLOCK_NEVER;
    buf_truncate(&exchange->events, 0);
    exchange->events_sent_bytes = 0;
    exchange->events_ended = !exchange->source.fill(exchange->source.owner, &exchange->events);
    if (exchange->events.failed) {
        buf_free(&exchange->events);
        record_fail(exchange->record, "out_of_memory", "");
        exchange->broken |= exchange->in_pieces;
        if (!exchange->broken)
            buf_printf(&exchange->events,
                       exchange->match.route->streams_lines ? "%s\n" : "event: error\ndata: %s\n\n",
                       PROBLEM_OUT_OF_MEMORY);
        exchange->events_ended = true;
    }
    records_publish(exchange->record);
}

static ssize_t read_events(void *owner, uint64_t position, char *out, size_t room_bytes)
{
    (void)position;
    struct exchange *exchange = owner;
    while (exchange->events_sent_bytes == exchange->events.size_bytes && !exchange->events_ended)
        refill(exchange);
    size_t size_bytes = MIN(room_bytes, exchange->events.size_bytes - exchange->events_sent_bytes);
    allow_time_to_read(exchange, size_bytes);
    if (size_bytes == 0)
        return exchange->events.failed || exchange->broken ? MHD_CONTENT_READER_END_WITH_ERROR
                                                           : MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(out, exchange->events.data + exchange->events_sent_bytes, size_bytes);
    exchange->events_sent_bytes += size_bytes;
    return (ssize_t)size_bytes;
}

static struct MHD_Response *source_response(struct exchange *exchange, uint64_t size_bytes,
                                            struct event_source source)
{
    exchange->source = source;
    allow_time_to_read(exchange, 0);
    struct MHD_Response *response = MHD_create_response_from_callback(
        size_bytes, STREAM_BLOCK_BYTES, read_events, exchange, NULL);
    add_header(response, "X-Accel-Buffering", "no"); /* or nginx holds the events back */
    return response;
}

void exchange_stream(struct exchange *exchange, struct event_source source)
{
    bool lines = exchange->match.route->streams_lines;
    queue(exchange, MHD_HTTP_OK,
          lines ? "application/x-ndjson" : "text/event-stream; charset=utf-8",
          source_response(exchange, MHD_SIZE_UNKNOWN, source));
}

void exchange_send_pieces(struct exchange *exchange, struct event_source source)
{
    struct buf first = {0};
    if (!source.fill(source.owner, &first) || first.failed) {
        source.close(source.owner);
        exchange_send(exchange, MHD_HTTP_OK, JSON_TYPE, &first);
        return;
    }
    /* The status is about to go out, and each later piece only takes the place of this one. */
    account_exempt();
    exchange->events = first;
    exchange->in_pieces = true;
    queue(exchange, MHD_HTTP_OK, JSON_TYPE, source_response(exchange, MHD_SIZE_UNKNOWN, source));
}

void exchange_relay(struct exchange *exchange, unsigned status, const struct buf *headers,
                    int64_t size_bytes, struct event_source source)
{
    struct MHD_Response *response =
        source_response(exchange, size_bytes < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)size_bytes, source);
    for (size_t at = 0; at < headers->size_bytes; at += strlen(headers->data + at) + 1) {
        const char *value = strchr(headers->data + at, ':');
        char name[128];
        (void)snprintf(name, sizeof name, "%.*s", (int)(value - headers->data - at),
                       headers->data + at);
        if (strcasecmp(name, "X-Request-Id") != 0 && strcasecmp(name, "Request-Id") != 0)
            add_header(response, name, value + 1 + strspn(value + 1, " \t"));
    }
    queue(exchange, status, NULL, response);
}

void exchange_break(struct exchange *exchange)
{
    exchange->broken = true;
}

void event_write(struct buf *out, const char *name, cJSON *data)
{
    if (name)
        buf_printf(out, "event: %s\n", name);
    buf_puts(out, "data: ");
    json_print(data, out);
    buf_puts(out, "\n\n");
}
