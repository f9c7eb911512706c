#include "engine/worker/jobs/event_writer.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/thread.h"
#include "engine/protocol/frame.h"

enum {
    /* A job's sequences pause when its reader is this far behind, beyond what the socket holds. */
    OUTBOX_BACKLOG_BYTES = 64 << 10,
    EVENT_WRITER_BACKLOG_BYTES = 4 << 20, /* past it, an outbox is full as soon as its socket is */
    KEPT_CAPACITY_BYTES = 16 << 10,
    OUTBOXES_MAX = ENGINE_JOBS_MAX,
};

struct outbox {
    struct event_writer *writer;
    int fd;
    atomic_bool closed, blocked, ended;
    atomic_size_t backlog_bytes;
    pthread_mutex_t lock;
    struct buf filling; /* under `lock` */
    /* The rest is the writer thread's. */
    struct buf sending;
    size_t sent_bytes;
    LIST_ENTRY(outbox) link;
};

struct event_writer {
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

struct outbox *outbox_open(struct event_writer *writer, int fd)
{
    struct outbox *outbox = malloc(sizeof *outbox);
    if (!outbox) {
        close(fd);
        return NULL;
    }
    *outbox = (struct outbox){.writer = writer, .fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER};
    writer->outbox_count++;
    pthread_mutex_lock(&writer->lock);
    LIST_INSERT_HEAD(&writer->opened, outbox, link);
    pthread_mutex_unlock(&writer->lock);
    event_writer_wake(writer);
    return outbox;
}

void outbox_put(struct outbox *outbox, const struct engine_event *event)
{
    pthread_mutex_lock(&outbox->lock);
    size_t before_bytes = outbox->filling.size_bytes;
    wire_put_event(&outbox->filling, event);
    outbox->backlog_bytes += outbox->filling.size_bytes - before_bytes;
    outbox->writer->backlog_bytes += outbox->filling.size_bytes - before_bytes;
    if (outbox->filling.failed)
        outbox->closed = true;
    pthread_mutex_unlock(&outbox->lock);
}

void outbox_send(struct outbox *outbox, const struct engine_event *event)
{
    outbox_put(outbox, event);
    event_writer_wake(outbox->writer);
}

bool outbox_is_full(const struct outbox *outbox)
{
    return outbox->backlog_bytes > OUTBOX_BACKLOG_BYTES ||
           (outbox->blocked && outbox->writer->backlog_bytes > EVENT_WRITER_BACKLOG_BYTES);
}

bool outbox_is_closed(const struct outbox *outbox)
{
    return outbox->closed;
}

void outbox_end(struct outbox *outbox)
{
    struct event_writer *writer = outbox->writer;
    outbox->ended = true;
    event_writer_wake(writer);
}

static void outbox_free(struct outbox *outbox)
{
    outbox->writer->backlog_bytes -= outbox->backlog_bytes;
    outbox->writer->outbox_count--;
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
            outbox->writer->backlog_bytes -= size_bytes;
            if (outbox->sending.capacity_bytes > KEPT_CAPACITY_BYTES)
                buf_free(&outbox->sending);
        }
    }
}

static void adopt_opened(struct event_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    while (!LIST_EMPTY(&writer->opened) && writer->count < OUTBOXES_MAX) {
        struct outbox *outbox = LIST_FIRST(&writer->opened);
        LIST_REMOVE(outbox, link);
        writer->outboxes[writer->count++] = outbox;
    }
    pthread_mutex_unlock(&writer->lock);
}

static void send_all(struct event_writer *writer)
{
    for (size_t i = writer->count; i-- > 0;) {
        struct outbox *outbox = writer->outboxes[i];
        bool ended = outbox->ended; /* read first: no event can follow it */
        send_backlog(outbox);
        if (ended && (outbox->closed || !outbox->backlog_bytes)) {
            outbox_free(outbox);
            writer->outboxes[i] = writer->outboxes[--writer->count];
        }
    }
}

static void wait_for_change(struct event_writer *writer)
{
    struct pollfd *polled = writer->polled;
    for (size_t i = 0; i < writer->count; i++) {
        const struct outbox *outbox = writer->outboxes[i];
        polled[i] = (struct pollfd){.fd = outbox->closed ? -1 : outbox->fd,
                                    .events = outbox->blocked ? POLLOUT : 0};
    }
    polled[writer->count] = (struct pollfd){.fd = writer->wake_fd, .events = POLLIN};
    if (poll(polled, writer->count + 1, -1) <= 0)
        return;
    eventfd_t ignored;
    eventfd_read(writer->wake_fd, &ignored);
    for (size_t i = 0; i < writer->count; i++) {
        if (polled[i].revents & ~POLLOUT)
            writer->outboxes[i]->closed = true;
        else if (polled[i].revents)
            writer->outboxes[i]->blocked = false;
    }
}

static void *run(void *data)
{
    struct event_writer *writer = data;
    while (!writer->leaving) {
        wait_for_change(writer);
        adopt_opened(writer);
        send_all(writer);
    }
    return NULL;
}

struct event_writer *event_writer_create(struct fault *fault)
{
    struct event_writer *writer = calloc(1, sizeof *writer);
    if (!writer) {
        fault_no_memory(fault);
        return NULL;
    }
    pthread_mutex_init(&writer->lock, NULL);
    writer->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (writer->wake_fd >= 0 && thread_start(&writer->thread, "event-writer", 0, run, writer) == 0)
        return writer;
    fault_set(fault, writer->wake_fd < 0 ? FAULT_SYSTEM : FAULT_NO_ROOM,
              "cannot start the thread that sends answers");
    if (writer->wake_fd >= 0)
        close(writer->wake_fd);
    free(writer);
    return NULL;
}

void event_writer_wake(struct event_writer *writer)
{
    eventfd_write(writer->wake_fd, 1);
}

bool event_writer_has_room(struct event_writer *writer)
{
    return writer->outbox_count < OUTBOXES_MAX;
}

void event_writer_free(struct event_writer *writer)
{
    if (!writer)
        return;
    writer->leaving = true;
    event_writer_wake(writer);
    pthread_join(writer->thread, NULL);
    for (adopt_opened(writer); writer->count; adopt_opened(writer))
        outbox_free(writer->outboxes[--writer->count]);
    close(writer->wake_fd);
    free(writer);
}
