#include "server/http/connections.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"

enum {
    SLOWEST_BYTES_PER_MS = 16,
    LINGER_MS = 5000,
};

struct client *clients_add(struct clients *clients, int fd, int limit, int64_t deadline_ms)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    client->fd = fd;
    atomic_init(&client->deadline_ms, deadline_ms);
    pthread_mutex_lock(&clients->lock);
    client->surplus = clients->count >= limit;
    clients->count += !client->surplus;
    LIST_INSERT_HEAD(&clients->list, client, link);
    pthread_mutex_unlock(&clients->lock);
    return client;
}

void clients_remove(struct clients *clients, struct client *client)
{
    pthread_mutex_lock(&clients->lock);
    clients->count -= !client->surplus;
    LIST_REMOVE(client, link);
    pthread_mutex_unlock(&clients->lock);
    free(client);
}

void clients_expire(struct clients *clients, int64_t now_ms)
{
    struct client *client = NULL;
    pthread_mutex_lock(&clients->lock);
    LIST_FOREACH (client, &clients->list, link) {
        if (client->deadline_ms <= now_ms)
            shutdown(client->fd, SHUT_RDWR);
    }
    pthread_mutex_unlock(&clients->lock);
}

int64_t client_transfer_ms(size_t size_bytes)
{
    return (int64_t)(size_bytes / SLOWEST_BYTES_PER_MS);
}

void client_linger(const struct client *client)
{
    int64_t deadline_ms = clock_now_ms() + LINGER_MS;
    struct pollfd input = {.fd = client->fd, .events = POLLIN};
    char dropped[16384];
    while (clock_now_ms() < deadline_ms && poll(&input, 1, clock_timeout_ms(deadline_ms)) > 0) {
        if (recv(client->fd, dropped, sizeof dropped, MSG_DONTWAIT) <= 0)
            break;
    }
}
