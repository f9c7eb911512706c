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

struct client {
    LIST_ENTRY(client) link;
    int fd;
    bool surplus; /* it arrived past the limit */
    _Atomic int64_t deadline_ms;
};

struct clients {
    pthread_mutex_t lock;
    LIST_HEAD(, client) list;
    int count; /* without the surplus ones */
};

/* NULL if memory ran out. Remove it before its socket is closed. */
struct client *clients_add(struct clients *clients, int fd, int limit, int64_t deadline_ms);
void clients_remove(struct clients *clients, struct client *client);

/* Shuts down the sockets whose deadline has passed, which wakes their threads. */
void clients_expire(struct clients *clients, int64_t now_ms);

/* How long the slowest tolerated client takes to move this much. */
int64_t client_transfer_ms(size_t size_bytes);

/* Reads and drops input for a moment. Closing a socket with unread input resets it, and a client
 * that is still sending would then lose the answer. */
void client_linger(const struct client *client);

#endif
