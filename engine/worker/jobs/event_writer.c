#include "engine/worker/jobs/event_writer.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "engine/protocol/frame.h"

enum {
    OUTBOX_BACKLOG_BYTES = 64 << 10,
    OUTLET_BACKLOG_BYTES = 4 << 20, /* past it, an outbox is full as soon as its socket is */
    KEPT_CAPACITY_BYTES = 16 << 10,
    OUTBOXES_MAX = ENGINE_JOBS_MAX,
};

struct outbox {
    struct outlet *outlet;
    int fd;
    atomic_bool closed, blocked, ended;
    atomic_size_t backlog_bytes;
    pthread_mutex_t lock;
    struct buf filling; /* under `lock` */
    /* The rest is the outlet thread's. */
    struct buf sending;
    size_t sent_bytes;
    LIST_ENTRY(outbox) link;
};

struct outlet {
    int wake_fd;
    pthread_t thread;
    atomic_bool leaving;
    atomic_size_t backlog_bytes, outbox_count;
    pthread_mutex_t lock;
    LIST_HEAD(, outbox) opened; /* under `lock`: not yet in `outboxes` */
    size_t count;
    struct outbox *outboxes[OUTBOXES_MAX];
    struct pollfd polled[OUTBOXES_MAX + 1];
};

struct outbox *outbox_open(struct outlet *outlet, int fd)
{
    struct outbox *outbox = malloc(sizeof *outbox);
    if (!outbox) {
        close(fd);
        return NULL;
    }
    *outbox = (struct outbox){.outlet = outlet, .fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER};
    outlet->outbox_count++;
    pthread_mutex_lock(&outlet->lock);
    LIST_INSERT_HEAD(&outlet->opened, outbox, link);
    pthread_mutex_unlock(&outlet->lock);
    outlet_wake(outlet);
    return outbox;
}

void outbox_put(struct outbox *outbox, const struct engine_event *event)
{
    pthread_mutex_lock(&outbox->lock);
    size_t before_bytes = outbox->filling.size_bytes;
    wire_put_event(&outbox->filling, event);
    outbox->backlog_bytes += outbox->filling.size_bytes - before_bytes;
    outbox->outlet->backlog_bytes += outbox->filling.size_bytes - before_bytes;
    if (outbox->filling.failed)
        outbox->closed = true;
    pthread_mutex_unlock(&outbox->lock);
}

bool outbox_is_full(const struct outbox *outbox)
{
    return outbox->backlog_bytes > OUTBOX_BACKLOG_BYTES ||
           (outbox->blocked && outbox->outlet->backlog_bytes > OUTLET_BACKLOG_BYTES);
}

bool outbox_is_closed(const struct outbox *outbox)
{
    return outbox->closed;
}

void outbox_end(struct outbox *outbox)
{
    struct outlet *outlet = outbox->outlet;
    outbox->ended = true;
    outlet_wake(outlet);
}

static void outbox_free(struct outbox *outbox)
{
    outbox->outlet->backlog_bytes -= outbox->backlog_bytes;
    outbox->outlet->outbox_count--;
    close(outbox->fd);
    buf_free(&outbox->filling);
    buf_free(&outbox->sending);
    free(outbox);
}

static void send_backlog(struct outbox *outbox)
{
    while (outbox->backlog_bytes && !outbox->closed && !outbox->blocked) {
        if (!outbox->sending.size_bytes) {
            pthread_mutex_lock(&outbox->lock);
            struct buf empty = outbox->sending;
            outbox->sending = outbox->filling;
            outbox->filling = empty;
            pthread_mutex_unlock(&outbox->lock);
        }
        size_t size_bytes = outbox->sending.size_bytes;
        enum wire_status status = wire_flush(&outbox->sending, &outbox->sent_bytes, outbox->fd);
        if (status == WIRE_WAIT) {
            outbox->blocked = true;
        } else if (status != WIRE_OK) {
            outbox->closed = true;
        } else {
            outbox->backlog_bytes -= size_bytes;
            outbox->outlet->backlog_bytes -= size_bytes;
            if (outbox->sending.capacity_bytes > KEPT_CAPACITY_BYTES)
                buf_free(&outbox->sending);
        }
    }
}

static void adopt_opened(struct outlet *outlet)
{
    pthread_mutex_lock(&outlet->lock);
    while (!LIST_EMPTY(&outlet->opened) && outlet->count < OUTBOXES_MAX) {
        struct outbox *outbox = LIST_FIRST(&outlet->opened);
        LIST_REMOVE(outbox, link);
        outlet->outboxes[outlet->count++] = outbox;
    }
    pthread_mutex_unlock(&outlet->lock);
}

static void send_all(struct outlet *outlet)
{
    for (size_t i = outlet->count; i-- > 0;) {
        struct outbox *outbox = outlet->outboxes[i];
        bool ended = outbox->ended; /* read first: no event can follow it */
        send_backlog(outbox);
        if (ended && (outbox->closed || !outbox->backlog_bytes)) {
            outbox_free(outbox);
            outlet->outboxes[i] = outlet->outboxes[--outlet->count];
        }
    }
}

static void wait_for_change(struct outlet *outlet)
{
    struct pollfd *polled = outlet->polled;
    for (size_t i = 0; i < outlet->count; i++) {
        const struct outbox *outbox = outlet->outboxes[i];
        polled[i] = (struct pollfd){.fd = outbox->closed ? -1 : outbox->fd,
                                    .events = outbox->blocked ? POLLOUT : 0};
    }
    polled[outlet->count] = (struct pollfd){.fd = outlet->wake_fd, .events = POLLIN};
    if (poll(polled, outlet->count + 1, -1) <= 0)
        return;
    eventfd_t ignored;
    eventfd_read(outlet->wake_fd, &ignored);
    for (size_t i = 0; i < outlet->count; i++) {
        if (polled[i].revents & ~POLLOUT)
            outlet->outboxes[i]->closed = true;
        else if (polled[i].revents)
            outlet->outboxes[i]->blocked = false;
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
    return outlet->outbox_count < OUTBOXES_MAX;
}

void outlet_free(struct outlet *outlet)
{
    if (!outlet)
        return;
    outlet->leaving = true;
    outlet_wake(outlet);
    pthread_join(outlet->thread, NULL);
    for (adopt_opened(outlet); outlet->count; adopt_opened(outlet))
        outbox_free(outlet->outboxes[--outlet->count]);
    close(outlet->wake_fd);
    free(outlet);
}
