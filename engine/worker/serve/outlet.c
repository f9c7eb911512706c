#include "engine/worker/serve/outlet.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "engine/wire.h"

enum {
    CHANNEL_BACKLOG_BYTES = 64 << 10,
    OUTLET_BACKLOG_BYTES = 4 << 20, /* past it, a channel is full as soon as its socket is */
    KEPT_CAPACITY_BYTES = 16 << 10,
    CHANNELS_MAX = ENGINE_JOBS_MAX,
};

struct channel {
    struct outlet *outlet;
    int fd;
    atomic_bool closed, blocked, ended;
    atomic_size_t backlog_bytes;
    pthread_mutex_t lock;
    struct buf filling; /* under `lock` */
    /* The rest is the outlet thread's. */
    struct buf sending;
    size_t sent_bytes;
    LIST_ENTRY(channel) link;
};

struct outlet {
    int wake_fd;
    pthread_t thread;
    atomic_bool leaving;
    atomic_size_t backlog_bytes, channel_count;
    pthread_mutex_t lock;
    LIST_HEAD(, channel) opened; /* under `lock`: not yet in `channels` */
    size_t count;
    struct channel *channels[CHANNELS_MAX];
    struct pollfd polled[CHANNELS_MAX + 1];
};

struct channel *channel_open(struct outlet *outlet, int fd)
{
    struct channel *channel = malloc(sizeof *channel);
    if (!channel) {
        close(fd);
        return NULL;
    }
    *channel = (struct channel){.outlet = outlet, .fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER};
    outlet->channel_count++;
    pthread_mutex_lock(&outlet->lock);
    LIST_INSERT_HEAD(&outlet->opened, channel, link);
    pthread_mutex_unlock(&outlet->lock);
    outlet_wake(outlet);
    return channel;
}

void channel_put(struct channel *channel, const struct engine_event *event)
{
    pthread_mutex_lock(&channel->lock);
    size_t before_bytes = channel->filling.size_bytes;
    wire_put_event(&channel->filling, event);
    channel->backlog_bytes += channel->filling.size_bytes - before_bytes;
    channel->outlet->backlog_bytes += channel->filling.size_bytes - before_bytes;
    if (channel->filling.failed)
        channel->closed = true;
    pthread_mutex_unlock(&channel->lock);
}

bool channel_is_full(const struct channel *channel)
{
    return channel->backlog_bytes > CHANNEL_BACKLOG_BYTES ||
           (channel->blocked && channel->outlet->backlog_bytes > OUTLET_BACKLOG_BYTES);
}

bool channel_is_closed(const struct channel *channel)
{
    return channel->closed;
}

void channel_end(struct channel *channel)
{
    struct outlet *outlet = channel->outlet;
    channel->ended = true;
    outlet_wake(outlet);
}

static void channel_free(struct channel *channel)
{
    channel->outlet->backlog_bytes -= channel->backlog_bytes;
    channel->outlet->channel_count--;
    close(channel->fd);
    buf_free(&channel->filling);
    buf_free(&channel->sending);
    free(channel);
}

static void send_backlog(struct channel *channel)
{
    while (channel->backlog_bytes && !channel->closed && !channel->blocked) {
        if (!channel->sending.size_bytes) {
            pthread_mutex_lock(&channel->lock);
            struct buf empty = channel->sending;
            channel->sending = channel->filling;
            channel->filling = empty;
            pthread_mutex_unlock(&channel->lock);
        }
        size_t size_bytes = channel->sending.size_bytes;
        enum wire_status status = wire_flush(&channel->sending, &channel->sent_bytes, channel->fd);
        if (status == WIRE_WAIT) {
            channel->blocked = true;
        } else if (status != WIRE_OK) {
            channel->closed = true;
        } else {
            channel->backlog_bytes -= size_bytes;
            channel->outlet->backlog_bytes -= size_bytes;
            if (channel->sending.capacity_bytes > KEPT_CAPACITY_BYTES)
                buf_free(&channel->sending);
        }
    }
}

static void adopt_opened(struct outlet *outlet)
{
    pthread_mutex_lock(&outlet->lock);
    while (!LIST_EMPTY(&outlet->opened) && outlet->count < CHANNELS_MAX) {
        struct channel *channel = LIST_FIRST(&outlet->opened);
        LIST_REMOVE(channel, link);
        outlet->channels[outlet->count++] = channel;
    }
    pthread_mutex_unlock(&outlet->lock);
}

static void send_all(struct outlet *outlet)
{
    for (size_t i = outlet->count; i-- > 0;) {
        struct channel *channel = outlet->channels[i];
        bool ended = channel->ended; /* read first: no event can follow it */
        send_backlog(channel);
        if (ended && (channel->closed || !channel->backlog_bytes)) {
            channel_free(channel);
            outlet->channels[i] = outlet->channels[--outlet->count];
        }
    }
}

static void wait_for_change(struct outlet *outlet)
{
    struct pollfd *polled = outlet->polled;
    for (size_t i = 0; i < outlet->count; i++) {
        const struct channel *channel = outlet->channels[i];
        polled[i] = (struct pollfd){.fd = channel->closed ? -1 : channel->fd,
                                    .events = channel->blocked ? POLLOUT : 0};
    }
    polled[outlet->count] = (struct pollfd){.fd = outlet->wake_fd, .events = POLLIN};
    if (poll(polled, outlet->count + 1, -1) <= 0)
        return;
    eventfd_t ignored;
    eventfd_read(outlet->wake_fd, &ignored);
    for (size_t i = 0; i < outlet->count; i++) {
        if (polled[i].revents & ~POLLOUT)
            outlet->channels[i]->closed = true;
        else if (polled[i].revents)
            outlet->channels[i]->blocked = false;
    }
}

static void *run(void *data)
{
    struct outlet *outlet = data;
    while (!outlet->leaving) {
        wait_for_change(outlet);
        adopt_opened(outlet);
        send_all(outlet);
    }
    return NULL;
}

struct outlet *outlet_create(struct fault *fault)
{
    struct outlet *outlet = calloc(1, sizeof *outlet);
    if (!outlet) {
        fault_no_memory(fault);
        return NULL;
    }
    pthread_mutex_init(&outlet->lock, NULL);
    outlet->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (outlet->wake_fd >= 0 && pthread_create(&outlet->thread, NULL, run, outlet) == 0)
        return outlet;
    fault_set(fault, outlet->wake_fd < 0 ? FAULT_SYSTEM : FAULT_NO_ROOM,
              "cannot start the thread that sends answers");
    if (outlet->wake_fd >= 0)
        close(outlet->wake_fd);
    free(outlet);
    return NULL;
}

void outlet_wake(struct outlet *outlet)
{
    eventfd_write(outlet->wake_fd, 1);
}

bool outlet_has_room(struct outlet *outlet)
{
    return outlet->channel_count < CHANNELS_MAX;
}

void outlet_free(struct outlet *outlet)
{
    if (!outlet)
        return;
    outlet->leaving = true;
    outlet_wake(outlet);
    pthread_join(outlet->thread, NULL);
    for (adopt_opened(outlet); outlet->count; adopt_opened(outlet))
        channel_free(outlet->channels[--outlet->count]);
    close(outlet->wake_fd);
    free(outlet);
}
