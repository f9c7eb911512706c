#include "server/http/connections.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    SLOWEST_BYTES_PER_MS = 16,
    LINGER_MS = 5000,
    /* Closing a connection loses a request that is just on its way, so one in steady use is left
     * to end with an answer. */
    CLOSING_IDLE_MS = 1000,
    CLOSING_HEAD_PAUSE_MS = 5000, /* within a head, which would else hold up the whole drain */
    SURPLUS_PLACES = CONNECTIONS_SURPLUS_MAX / 2,
    SURPLUS_CROWDED = CONNECTIONS_SURPLUS_MAX * 3 / 4,
    /* For a place to come free. The time in the listener's queue counts, so a crowd of any size
     * delays the one behind it only once. */
    SURPLUS_WAIT_MS = 200,
    PAUSE_MS = 5,
};

/* Zeros for what the kernel does not tell. */
static struct tcp_info tcp_info_of(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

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
    /* Nothing has been sent yet, so that time runs from the handshake. */
    if (client->surplus)
        client->arrived_ms = clock_now_ms() - tcp_info_of(fd).tcpi_last_data_sent;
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

struct crowd {
    int count;        /* of surplus connections */
    int placed_count; /* those among them that still hold a place */
};

/* Counts them, after displacing those past the last place that arrived by `arrived_ms`. */
static struct crowd thin_crowd(struct connections *connections, int64_t arrived_ms)
{
    struct crowd crowd = {0};
    struct connection *client = NULL;
    pthread_mutex_lock(&connections->lock);
    LIST_FOREACH (client, &connections->list, link) {
        crowd.count += client->surplus;
        if (!client->surplus || client->ending)
            continue;
        if (crowd.placed_count < SURPLUS_PLACES || client->arrived_ms > arrived_ms) {
            crowd.placed_count++;
        } else {
            client->ending = true;
            shutdown(client->fd, SHUT_RD);
        }
    }
    pthread_mutex_unlock(&connections->lock);
    return crowd;
}

void connections_make_room(struct connections *connections, const struct connection *newcomer)
{
    while (clock_now_ms() < newcomer->arrived_ms + SURPLUS_WAIT_MS &&
           thin_crowd(connections, INT64_MIN).placed_count > SURPLUS_PLACES)
        poll(NULL, 0, PAUSE_MS);
    /* Accepting must not outrun the threads that have yet to end. */
    if (thin_crowd(connections, clock_now_ms() - SURPLUS_WAIT_MS).count > SURPLUS_CROWDED)
        poll(NULL, 0, PAUSE_MS);
}

bool connections_are_empty(struct connections *connections)
{
    pthread_mutex_lock(&connections->lock);
    bool empty = LIST_EMPTY(&connections->list);
    pthread_mutex_unlock(&connections->lock);
    return empty;
}

void connection_end_request(struct connection *client)
{
    client->requests_bytes = tcp_info_of(client->fd).tcpi_bytes_received;
}

/* libmicrohttpd tells of a request only once its head is whole, so the kernel is asked. */
static bool has_been_idle(const struct connection *client, int64_t since_ms)
{
    if (client->idle_since_ms > since_ms)
        return false;
    struct tcp_info info = tcp_info_of(client->fd);
    return info.tcpi_bytes_received == client->requests_bytes ||
           info.tcpi_last_data_recv >= CLOSING_HEAD_PAUSE_MS;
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
            (connections->closing && has_been_idle(client, now_ms - CLOSING_IDLE_MS)))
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
