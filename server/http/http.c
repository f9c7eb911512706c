#include "server/http/http.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "server/http/body.h"
#include "server/http/connections.h"
#include "server/http/recording.h"
#include "server/http/status_counts.h"
#include "server/records/records.h"

enum {
    SURPLUS_TIMEOUT_MS = 2000,
    LAST_ACCEPT_MS = 100, /* for a connection that was being accepted at the hand-over */
    THREAD_STACK_BYTES = 2 << 20,
    CONNECTION_BUFFER_BYTES = 64 << 10, /* bounds the request line and headers */
};

/* A body that is under way cannot be answered before it ends. Past this, the connection is dropped.
 */
#define DISCARD_MAX_BYTES (8 * BODY_MAX_BYTES)

struct http {
    struct http_site site;
    struct connections connections;
    int max_connections;
    atomic_int busy_count;
    struct MHD_Daemon *daemons[LISTENERS_MAX];
    int listener_fds[LISTENERS_MAX];
    size_t daemon_count;
    int64_t handed_over_ms;
};

static void on_connection(void *owner, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code)
{
    struct http *http = owner;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (*context)
            connections_remove(&http->connections, *context);
        return;
    }
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct http_scope scope = http->site.enter(http->site.owner);
    int64_t now_ms = clock_now_ms();
    struct connection *client = connections_add(&http->connections, fd, http->max_connections,
                                                now_ms + scope.config->client_timeout_ms);
    http->site.leave(scope.context);
    if (!client) {
        shutdown(fd, SHUT_RDWR);
    } else if (client->surplus) {
        client->deadline_ms = now_ms + SURPLUS_TIMEOUT_MS;
        connections_make_room(&http->connections, client);
    }
    *context = client;
}

static struct exchange *open_exchange(struct http *http, struct MHD_Connection *connection)
{
    struct connection *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    struct exchange *exchange = client ? calloc(1, sizeof *exchange) : NULL;
    struct record *record = exchange ? records_open() : NULL;
    if (!record) {
        free(exchange);
        return NULL;
    }
    exchange->record = record;
    exchange->routes = http->site.routes;
    exchange->scope = http->site.enter(http->site.owner);
    exchange->connection = connection;
    exchange->client = client;
    exchange->started_ms = clock_now_ms();
    client->idle_since_ms = CLOCK_NEVER;
    account_enter(&exchange->share);
    return exchange;
}

static enum delivery delivery_of(enum MHD_RequestTerminationCode code)
{
    if (code == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        return DELIVERY_WHOLE;
    return code == MHD_REQUEST_TERMINATED_DAEMON_SHUTDOWN ? DELIVERY_STOPPED : DELIVERY_CUT;
}

static void on_completed(void *owner, struct MHD_Connection *connection, void **context,
                         enum MHD_RequestTerminationCode code)
{
    (void)connection;
    struct http *http = owner;
    struct exchange *exchange = *context;
    if (!exchange)
        return;
    *context = NULL;
    account_enter(&exchange->share);
    if (!exchange->answered)
        status_counts_add(exchange->match.route, STATUS_CLIENT_LEFT);
    if (exchange->source.close)
        exchange->source.close(exchange->source.owner);
    recording_end(exchange, delivery_of(code));
    buf_free(&exchange->events);
    body_release(exchange);
    account_close();
    http->busy_count -= exchange->dispatched;
    if (exchange->client->surplus)
        exchange->client->deadline_ms = clock_now_ms() + SURPLUS_TIMEOUT_MS;
    if (exchange->unread_body && code == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        connection_linger(exchange->client);
    exchange->client->ending = exchange->client->surplus;
    exchange->client->deadline_ms = clock_now_ms() + exchange->scope.config->client_timeout_ms;
    exchange->client->idle_since_ms = clock_now_ms();
    http->site.leave(exchange->scope.context);
    free(exchange);
}

/* Browsers send these without a key. */
static bool is_allowed_preflight(const struct exchange *exchange, const char *method)
{
    return strcmp(method, "OPTIONS") == 0 && exchange->match.allowed[0] &&
           access_shares_with(exchange->scope.access, exchange_header(exchange, "Origin"));
}

static bool needs_no_key(const struct exchange *exchange, const char *method)
{
    const struct route *route = exchange->match.route;
    return (route && route->public) || is_allowed_preflight(exchange, method);
}

static struct credentials credentials_of(const struct exchange *exchange)
{
    return (struct credentials){
        .authorization = exchange_header(exchange, "Authorization"),
        .api_key = exchange_header(exchange, "x-api-key"),
        .host = exchange_header(exchange, "Host"),
        .origin = exchange_header(exchange, "Origin"),
        .fetch_site = exchange_header(exchange, "Sec-Fetch-Site"),
    };
}

/* Whatever the headers alone decide. */
static int screen(const struct http *http, struct exchange *exchange, const char *method,
                  const char *path)
{
    struct problem *problem = &exchange->refusal;
    const struct route_match *match = &exchange->match;
    if (exchange->client->surplus && !(match->route && match->route->vital))
        return fault_set(&problem->fault, FAULT_QUEUE_FULL,
                         "all %d connections are in use (max_connections); try again shortly",
                         http->max_connections);
    struct credentials credentials = credentials_of(exchange);
    if (access_check(exchange->scope.access, &credentials, problem) < 0)
        return -1;
    if (!match->allowed[0])
        return route_refuse(exchange->routes, method, path, "", problem);
    if (!match->route)
        return problem_refuse(problem, MHD_HTTP_METHOD_NOT_ALLOWED, "method_not_allowed",
                              "%.200s takes %s, not %.16s", path, match->allowed, method);
    const char *encoding = exchange_header(exchange, "Content-Encoding");
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return problem_refuse(problem, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, "unsupported_encoding",
                              "send the body uncompressed, not as '%.32s'", encoding);
    return 0;
}

static void allow_time_to_send(struct exchange *exchange)
{
    /* Its few places must keep coming free for the vital routes. */
    if (exchange->client->surplus)
        return;
    int64_t paced_ms = exchange->started_ms + connection_transfer_ms(exchange->received_bytes);
    int64_t now_ms = clock_now_ms();
    exchange->client->deadline_ms =
        MIN(paced_ms, now_ms) + exchange->scope.config->client_timeout_ms;
}

static bool on_body(struct exchange *exchange, const char *data, size_t size_bytes)
{
    exchange->received_bytes += size_bytes;
    allow_time_to_send(exchange);
    if (exchange->refusal.fault.kind == FAULT_NONE)
        body_add(exchange, data, size_bytes, &exchange->refusal.fault);
    return exchange->received_bytes <= DISCARD_MAX_BYTES;
}

/* What shows or changes the daemon's state must answer when the account is full. Other GETs need
 * not, and their answers grow with the models, templates or requests that they list. */
static bool is_exempt(const struct exchange *exchange)
{
    const struct route *route = exchange->match.route;
    return exchange->received_bytes == 0 &&
           (route->public || route->monitors || strcmp(route->method, "GET") != 0);
}

static bool dispatch(struct http *http, struct exchange *exchange)
{
    connection_end_request(exchange->client);
    if (exchange->refusal.fault.kind != FAULT_NONE) {
        exchange_fail(exchange, &exchange->refusal);
    } else if (!exchange->match.route) {
        exchange_permit(exchange);
    } else {
        exchange->client->deadline_ms = CLOCK_NEVER;
        exchange->dispatched = true;
        http->busy_count++;
        if (is_exempt(exchange))
            account_exempt();
        exchange->match.route->handle(exchange);
    }
    if (!exchange->source.close)
        body_release(exchange);
    return exchange->answered;
}

static bool on_headers(struct http *http, struct exchange *exchange, const char *method,
                       const char *path)
{
    allow_time_to_send(exchange);
    exchange->path = path;
    route_find(exchange->routes, method, path, &exchange->match);
    struct credentials credentials = credentials_of(exchange);
    exchange->record->caller = access_identify(exchange->scope.access, &credentials);
    recording_begin(exchange, method);
    const char *length = exchange_header(exchange, "Content-Length");
    uint64_t declared_bytes = length ? strtoull(length, NULL, 10) : 0;
    bool takes_body = !needs_no_key(exchange, method) &&
                      screen(http, exchange, method, path) == 0 &&
                      body_expect(declared_bytes, &exchange->refusal.fault) == 0;
    /* Answering now closes the connection, so it is only worth it to spare an upload. */
    if (takes_body || (declared_bytes == 0 && !exchange_header(exchange, "Transfer-Encoding")))
        return true;
    exchange->unread_body = true;
    return dispatch(http, exchange);
}

static enum MHD_Result on_request(void *owner, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data,
                                  size_t *size_bytes, void **context)
{
    (void)version;
    struct http *http = owner;
    struct exchange *exchange = *context;
    bool keep = true;
    if (!exchange) {
        *context = exchange = open_exchange(http, connection);
        keep = exchange && on_headers(http, exchange, method, path);
    } else if (*size_bytes > 0) {
        keep = on_body(exchange, data, *size_bytes);
        *size_bytes = 0;
    } else if (!exchange->answered) {
        keep = dispatch(http, exchange);
    }
    return keep ? MHD_YES : MHD_NO;
}

static struct MHD_Daemon *start_daemon(struct http *http, int fd)
{
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
    /* clang-format off */
    return MHD_start_daemon(flags, 0, NULL, NULL, on_request, http,
        MHD_OPTION_LISTEN_SOCKET, fd,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(http->max_connections + CONNECTIONS_SURPLUS_MAX),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BUFFER_BYTES,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)THREAD_STACK_BYTES,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, http,
        MHD_OPTION_END);
    /* clang-format on */
}

struct http *http_start(struct http_site site, struct listeners *listeners, struct fault *fault)
{
    struct http *http = calloc(1, sizeof *http);
    if (!http) {
        fault_no_memory(fault);
        return NULL;
    }
    http->site = site;
    struct http_scope scope = site.enter(site.owner);
    http->max_connections = scope.config->max_connections;
    site.leave(scope.context);
    pthread_mutex_init(&http->connections.lock, NULL);
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = &listeners->items[i];
        http->daemons[i] = start_daemon(http, listener->fd);
        http->listener_fds[i] = listener->fd;
        listener->fd = -1;
        if (!http->daemons[i]) {
            fault_set(fault, FAULT_SYSTEM, "cannot start serving %s", listener->name);
            http_stop(http);
            return NULL;
        }
        http->daemon_count++;
    }
    return http;
}

void http_expire(struct http *http)
{
    connections_expire(&http->connections, clock_now_ms());
}

int http_busy_count(const struct http *http)
{
    return http->busy_count;
}

void http_hand_over(struct http *http)
{
    http->connections.closing = true;
    for (size_t i = 0; i < http->daemon_count; i++)
        MHD_quiesce_daemon(http->daemons[i]);
    http->handed_over_ms = clock_now_ms();
}

bool http_has_work(struct http *http)
{
    if (!http->connections.closing)
        return http->busy_count > 0;
    return clock_now_ms() < http->handed_over_ms + LAST_ACCEPT_MS ||
           !connections_are_empty(&http->connections);
}

void http_stop(struct http *http)
{
    if (!http)
        return;
    for (size_t i = 0; i < http->daemon_count; i++) {
        /* Taken back first, or it might be shut down, and systemd may still be listening on it. */
        MHD_quiesce_daemon(http->daemons[i]);
        MHD_stop_daemon(http->daemons[i]);
        close(http->listener_fds[i]);
    }
    pthread_mutex_destroy(&http->connections.lock);
    free(http);
}

static void *stop_apart(void *http)
{
    http_stop(http);
    return NULL;
}

bool http_stop_within(struct http *http, int timeout_s)
{
    pthread_t thread;
    if (thread_start(&thread, "http-stop", 0, stop_apart, http) != 0) {
        http_stop(http);
        return true;
    }
    return thread_join_within(thread, timeout_s);
}
