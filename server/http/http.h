/* The HTTP front end: libmicrohttpd with a thread for each connection. */
#ifndef SERVER_HTTP_HTTP_H
#define SERVER_HTTP_HTTP_H

#include "server/http/listener.h"
#include "server/http/site.h"

struct http;

/* Takes over the listeners' sockets. */
struct http *http_start(struct http_site site, struct listeners *listeners, struct fault *fault);

/* Drops idle and slow clients. Call it a few times a second. */
void http_expire(struct http *http);

/* How many requests are being answered. */
int http_busy_count(const struct http *http);

/* Leaves new connections in the listeners' queues, for the next process, and lets each open one
 * end with its next answer. */
void http_hand_over(struct http *http);

/* Whether a request is being answered or, after http_hand_over, one may still come. */
bool http_has_work(struct http *http);

/* Closes every connection and waits for its thread. Accepts NULL. */
void http_stop(struct http *http);
/* The same, but false if a thread has not ended in that time. All that the site uses must then stay
 * until the process ends. */
bool http_stop_within(struct http *http, int timeout_s);

#endif
