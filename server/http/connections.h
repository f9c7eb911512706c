/* The open connections and their deadlines.
 *
 * libmicrohttpd's own timeout restarts at every byte, so a client that trickles never meets it,
 * and it keeps running while a request waits for a model. These deadlines replace it. */
#ifndef SERVER_HTTP_CONNECTIONS_H
#define SERVER_HTTP_CONNECTIONS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

struct connection {
    LIST_ENTRY(connection) link;
    int fd;
    bool surplus; /* it arrived past the limit */
    _Atomic int64_t deadline_ms;
    _Atomic int64_t idle_since_ms; /* CLOCK_NEVER during a request */
    const struct connections *all;
};

struct connections {
    pthread_mutex_t lock;
    LIST_HEAD(, connection) list;
    int count;           /* without the surplus ones */
    atomic_bool closing; /* each ends with its next answer, or once it has been idle for a moment */
};

/* NULL if memory ran out. Remove it before its socket is closed. */
struct connection *connections_add(struct connections *connections, int fd, int limit,
                                   int64_t deadline_ms);
void connections_remove(struct connections *connections, struct connection *client);

bool connections_are_empty(struct connections *connections);

/* Whether its next answer is to be its last. */
bool connection_is_closing(const struct connection *client);

/* Shuts down the sockets whose deadline has passed, which wakes their threads. */
void connections_expire(struct connections *connections, int64_t now_ms);

/* How long the slowest tolerated client takes to move this much. */
int64_t connection_transfer_ms(size_t size_bytes);

/* Reads and drops input for a moment. Closing a socket with unread input resets it, and a client
 * that is still sending would then lose the answer. */
void connection_linger(const struct connection *client);

#endif
