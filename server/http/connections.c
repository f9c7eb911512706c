#include "server/http/connections.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"

enum {
    SLOWEST_BYTES_PER_MS = 16,
    LINGER_MS = 5000,
    /* Closing a connection loses a request that is just on its way, so one in steady use is left
     * to end with an answer. */
    CLOSING_IDLE_MS = 1000,
};

struct connection *connections_add(struct connections *connections, int fd, int limit,
                                   int64_t deadline_ms)
{
    struct connection *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    client->fd = fd;
    atomic_init(&client->deadline_ms, deadline_ms);
    atomic_init(&client->idle_since_ms, clock_now_ms());
    client->all = connections;
    pthread_mutex_lock(&connections->lock);
    client->surplus = connections->count >= limit;
    connections->count += !client->surplus;
    LIST_INSERT_HEAD(&connections->list, client, link);
    pthread_mutex_unlock(&connections->lock);
    return client;
}

void connections_remove(struct connections *connections, struct connection *client)
{
    pthread_mutex_lock(&connections->lock);
    connections->count -= !client->surplus;
    LIST_REMOVE(client, link);
    pthread_mutex_unlock(&connections->lock);
    free(client);
}

bool connections_are_empty(struct connections *connections)
{
    pthread_mutex_lock(&connections->lock);
    bool empty = LIST_EMPTY(&connections->list);
    pthread_mutex_unlock(&connections->lock);
    return empty;
}

bool connection_is_closing(const struct connection *client)
{
    return client->surplus || client->all->closing;
}

void connections_expire(struct connections *connections, int64_t now_ms)
{
    struct connection *client = NULL;
    pthread_mutex_lock(&connections->lock);
    LIST_FOREACH (client, &connections->list, link) {
        if (client->deadline_ms <= now_ms ||
            (connections->closing && client->idle_since_ms <= now_ms - CLOSING_IDLE_MS))
            shutdown(client->fd, SHUT_RDWR);
    }
    pthread_mutex_unlock(&connections->lock);
}

int64_t connection_transfer_ms(size_t size_bytes)
{
    return (int64_t)(size_bytes / SLOWEST_BYTES_PER_MS);
}

void connection_linger(const struct connection *client)
{
    int64_t deadline_ms = clock_now_ms() + LINGER_MS;
    struct pollfd input = {.fd = client->fd, .events = POLLIN};
    char dropped[16384];
    while (clock_now_ms() < deadline_ms && poll(&input, 1, clock_timeout_ms(deadline_ms)) > 0) {
        if (recv(client->fd, dropped, sizeof dropped, MSG_DONTWAIT) <= 0)
            break;
    }
}
