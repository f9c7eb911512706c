/* One request and its answer, as a route's handler sees them. A handler that returns without
 * answering closes the connection, which is right only when the client has left. */
#ifndef SERVER_HTTP_EXCHANGE_H
#define SERVER_HTTP_EXCHANGE_H

#include <poll.h>

#include "base/account.h"
#include "server/http/route.h"
#include "server/http/site.h"
#include "server/records/record.h"

/* The source of an answer that is sent in pieces, such as a stream of server-sent events. */
struct event_source {
    /* Blocks until it has appended to `out`. Returns false when nothing will follow that. */
    bool (*fill)(void *owner, struct buf *out);
    /* Called once, however the exchange ends, while the exchange is still valid. */
    void (*close)(void *owner);
    void *owner;
};

enum {
    EXCHANGE_IGNORED_BYTES = 256
};

struct exchange {
    const struct route *routes;
    struct http_scope scope;
    struct route_match match;
    const char *path; /* decoded, without the query */
    int64_t started_ms;
    struct record *record; /* others see what a handler notes there from its next exchange_wait */
    char ignored[EXCHANGE_IGNORED_BYTES]; /* the header X-Roomd-Ignored, unless it is "" */

    /* The rest is for server/http alone. */
    struct MHD_Connection *connection;
    struct connection *client;
    size_t received_bytes;
    struct account_share share;
    struct buf body;
    cJSON *tree;
    struct problem refusal; /* decided before the body ended */
    bool dispatched, answered, unread_body;
    struct event_source source;
    struct buf events; /* what has yet to be sent, of any kind of answer */
    size_t events_sent_bytes;
    bool events_ended, in_pieces, broken;
};

/* NULL if the request has none of that name. */
const char *exchange_header(const struct exchange *exchange, const char *name);
const char *exchange_query(const struct exchange *exchange, const char *name);

/* Appends each header but `except` as "Name: value" and a NUL. */
void exchange_list_headers(const struct exchange *exchange, const char *except, struct buf *out);
/* Appends the query, encoded and with its '?', if there is one. */
void exchange_list_query(const struct exchange *exchange, struct buf *out);

/* The body as it came, until exchange_json. The handler may change it. */
struct buf *exchange_body(struct exchange *exchange);
/* The body as JSON, owned by the exchange; an empty body is an empty object. Call it once. */
const cJSON *exchange_json(struct exchange *exchange, struct fault *fault);

enum {
    EXCHANGE_WAIT_MAX = 2
};

/* poll() on up to EXCHANGE_WAIT_MAX descriptors. Returns false once the client has left. */
bool exchange_wait(struct exchange *exchange, struct pollfd *fds, size_t count,
                   int64_t deadline_ms);
/* Whether it came past the connection limit. It must then not wait long, and is not told if its
 * client leaves. */
bool exchange_is_surplus(const struct exchange *exchange);

/* Each of these answers the request. */

/* Empties `body`. One that has failed becomes a 503. */
void exchange_send(struct exchange *exchange, unsigned status, const char *content_type,
                   struct buf *body);
/* `text` lasts as long as the program. A browser lets it use nothing from another origin. */
void exchange_send_file(struct exchange *exchange, const char *content_type, const char *text);
/* Deletes `body`. */
void exchange_send_json(struct exchange *exchange, unsigned status, cJSON *body);
/* In the route's envelope. Clears `problem`. */
void exchange_fail(struct exchange *exchange, struct problem *problem);
/* Sends 200; the source is read after the handler has returned. */
void exchange_stream(struct exchange *exchange, struct event_source source);
/* The same for JSON. If it takes only one piece, the source is closed before this returns. Should a
 * later piece fail, the connection is closed. */
void exchange_send_pieces(struct exchange *exchange, struct event_source source);
/* The same for another server's answer. `headers` are as exchange_list_headers gives them, and
 * `size_bytes` is -1 if unknown. */
void exchange_relay(struct exchange *exchange, unsigned status, const struct buf *headers,
                    int64_t size_bytes, struct event_source source);
/* To a CORS preflight. */
void exchange_permit(struct exchange *exchange);

/* For a source: ends its answer by closing the connection, so that it cannot pass for whole. */
void exchange_break(struct exchange *exchange);

/* Appends one server-sent event and deletes `data`. `name` may be NULL. */
void event_write(struct buf *out, const char *name, cJSON *data);

#endif
