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

enum {
    /* Past the limit, with those that have lost their place and are about to end. */
    CONNECTIONS_SURPLUS_MAX = 256
};

struct connection {
    LIST_ENTRY(connection) link;
    int fd;
    bool surplus;                    /* it arrived past the limit */
    atomic_bool ending;              /* it has given up its surplus place */
    int64_t arrived_ms;              /* in the listener's queue; only for a surplus one */
    _Atomic uint64_t requests_bytes; /* received up to the end of its last request */
    _Atomic int64_t deadline_ms;
    _Atomic int64_t idle_since_ms; /* CLOCK_NEVER during a request */
    const struct connections *all;
};

struct connections {
    pthread_mutex_t lock;
    LIST_HEAD(, connection) list; /* newest first */
    int count;                    /* without the surplus ones */
    atomic_bool closing; /* each ends with its next answer, or once it has been idle for a moment */
};

/* NULL if memory ran out. Remove it before its socket is closed. */
struct connection *connections_add(struct connections *connections, int fd, int limit,
                                   int64_t deadline_ms);
void connections_remove(struct connections *connections, struct connection *client);

/* Call it on the accepting thread, with a surplus connection. It blocks for a moment for a place to
 * come free, which leaves later ones in the listener's queue. Failing that, it shuts the oldest for
 * reading, which can then finish only a request that has already arrived. */
void connections_make_room(struct connections *connections, const struct connection *newcomer);

bool connections_are_empty(struct connections *connections);

/* Call it when a request has arrived whole. Any further byte then begins another. */
void connection_end_request(struct connection *client);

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
