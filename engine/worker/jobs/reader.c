#include "engine/worker/jobs/reader.h"

#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "engine/protocol/frame.h"

enum {
    READERS = 2, /* so that one huge prompt holds up no other job */
    /* Some vocabularies split text with a regular expression that recurses for each character. */
    READER_STACK_BYTES = 32 << 20,
    FRAME_MAX_BYTES = 40 << 20,
    DECODED_MAX_BYTES = JOB_READER_QUEUED_BYTES - FRAME_MAX_BYTES, /* a frame's lists and tokens */
    DECODED_FACTOR = 5,
    LARGE_FRAME_BYTES = 1 << 20,
    RETRY_MS = 10,
};

struct job_reader {
    int submit_fd, stop_fd;
    const struct job_rules *rules;
    struct event_writer *writer;
    atomic_bool stopping;
    _Atomic int64_t queued_bytes;
    pthread_mutex_t submit_lock;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job_list accepted; /* under `lock` */
    pthread_t readers[READERS];
    size_t reader_count;
};

/* False once the reader stops, or `fd` is closed with nothing to read. */
static bool wait_for(struct job_reader *reader, int fd, short events, int timeout_ms)
{
    struct pollfd polled[] = {{.fd = fd, .events = events},
                              {.fd = reader->stop_fd, .events = POLLIN}};
    poll(polled, COUNT_OF(polled), timeout_ms);
    return !reader->stopping && (!polled[0].revents || polled[0].revents & events);
}

/* NULL once no more can come. */
static struct outbox *next_outbox(struct job_reader *reader, int *out_fd)
{
    while (!reader->stopping) {
        enum wire_status status = WIRE_NO_MEMORY;
        if (event_writer_has_room(reader->writer))
            status = wire_receive_job_fd(reader->submit_fd, out_fd);
        if (status == WIRE_CLOSED)
            break;
        struct outbox *outbox = status == WIRE_OK ? outbox_open(reader->writer, *out_fd) : NULL;
        if (outbox)
            return outbox;
        if (status == WIRE_WAIT)
            wait_for(reader, reader->submit_fd, POLLIN, -1);
        else
            wait_for(reader, -1, 0, RETRY_MS);
    }
    return NULL;
}

static bool reserve(struct job_reader *reader, struct job *job, size_t frame_bytes)
{
    int64_t need_bytes =
        (int64_t)(frame_bytes + MIN(DECODED_FACTOR * frame_bytes, DECODED_MAX_BYTES));
    pthread_mutex_lock(&reader->lock);
    bool fits = reader->queued_bytes + need_bytes <= JOB_READER_QUEUED_BYTES;
    if (fits)
        job_charge(job, need_bytes);
    pthread_mutex_unlock(&reader->lock);
    return fits;
}

static int wire_fault(enum wire_status status, struct fault *fault)
{
    if (status == WIRE_NO_MEMORY)
        return fault_no_memory(fault);
    if (status == WIRE_MALFORMED)
        return fault_set(fault, FAULT_INVALID, "the request passes a limit of the engine");
    return fault_set(fault, FAULT_CANCELLED, "the caller left");
}

static int read_job(struct job_reader *reader, struct job *job, int fd, struct wire_reader *wire,
                    struct fault *fault)
{
    size_t frame_bytes = 0;
    enum wire_status status = WIRE_WAIT;
    while (status == WIRE_WAIT && wait_for(reader, fd, POLLIN, -1))
        status = wire_peek_frame(fd, &frame_bytes);
    if (status != WIRE_OK)
        return wire_fault(status, fault);
    if (frame_bytes > FRAME_MAX_BYTES)
        return fault_set(fault, FAULT_TOO_LARGE, "the prompts pass the limit of %s",
                         size_format(FRAME_MAX_BYTES).text);
    while (!reserve(reader, job, frame_bytes))
        if (!wait_for(reader, fd, 0, RETRY_MS))
            return wire_fault(WIRE_CLOSED, fault);

    struct engine_job request;
    status = WIRE_WAIT;
    while (status == WIRE_WAIT && wait_for(reader, fd, POLLIN, -1))
        status = wire_read_job(wire, fd, &request);
    if (status != WIRE_OK)
        return wire_fault(status, fault);
    return job_prepare(job, &request, reader->rules, fault);
}

static void take_job(struct job_reader *reader, struct outbox *outbox, int fd)
{
    struct job *job = malloc(sizeof *job);
    if (!job) {
        struct engine_event event = {.kind = ENGINE_EVENT_FAILED};
        fault_no_memory(&event.failed);
        outbox_put(outbox, &event);
        outbox_end(outbox);
        return;
    }
    *job = (struct job){
        .outbox = outbox, .stopping = &reader->stopping, .queued_bytes = &reader->queued_bytes};
    struct wire_reader wire = {0};
    struct fault fault = {0};
    int result = read_job(reader, job, fd, &wire, &fault);
    bool large = wire.input.size_bytes > LARGE_FRAME_BYTES;
    wire_reader_free(&wire);
    if (large)
        malloc_trim(0);
    if (result)
        job_fail(job, &fault);
    else
        outbox_put(outbox, &(struct engine_event){.kind = ENGINE_EVENT_ACCEPTED,
                                                  .prompt_tokens =
                                                      (int32_t)MIN(job->token_count, INT32_MAX)});
    if (result || !job->prompt_count) {
        job_close(job);
        return;
    }
    pthread_mutex_lock(&reader->lock);
    TAILQ_INSERT_TAIL(&reader->accepted, job, link);
    pthread_mutex_unlock(&reader->lock);
    pthread_cond_signal(&reader->changed);
    event_writer_wake(reader->writer);
}

static void *run_reader(void *data)
{
    struct job_reader *reader = data;
    for (;;) {
        int fd = -1;
        pthread_mutex_lock(&reader->submit_lock);
        struct outbox *outbox = next_outbox(reader, &fd);
        pthread_mutex_unlock(&reader->submit_lock);
        if (!outbox)
            return NULL;
        take_job(reader, outbox, fd);
    }
}

static bool start_readers(struct job_reader *reader)
{
    while (reader->reader_count < READERS &&
           !thread_start(&reader->readers[reader->reader_count], "job-reader", READER_STACK_BYTES,
                         run_reader, reader))
        reader->reader_count++;
    return reader->reader_count == READERS;
}

struct job_reader *job_reader_create(int submit_fd, const struct job_rules *rules,
                                     struct event_writer *writer, struct fault *fault)
{
    struct job_reader *reader = malloc(sizeof *reader);
    if (!reader) {
        fault_no_memory(fault);
        return NULL;
    }
    *reader = (struct job_reader){
        .submit_fd = submit_fd,
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .rules = rules,
        .writer = writer,
        .submit_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    TAILQ_INIT(&reader->accepted);
    if (reader->stop_fd >= 0 && start_readers(reader))
        return reader;
    fault_set(fault, reader->stop_fd < 0 ? FAULT_SYSTEM : FAULT_NO_ROOM,
              "cannot start the threads that read jobs");
    job_reader_free(reader);
    return NULL;
}

void job_reader_take(struct job_reader *reader, struct job_list *out, int wait_ms)
{
    pthread_mutex_lock(&reader->lock);
    if (wait_ms && TAILQ_EMPTY(&reader->accepted) && !reader->stopping) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        long nanoseconds = until.tv_nsec + wait_ms * 1000000L;
        until.tv_sec += nanoseconds / 1000000000;
        until.tv_nsec = nanoseconds % 1000000000;
        pthread_cond_clockwait(&reader->changed, &reader->lock, CLOCK_MONOTONIC, &until);
    }
    TAILQ_CONCAT(out, &reader->accepted, link);
    pthread_mutex_unlock(&reader->lock);
}

bool job_reader_is_stopped(const struct job_reader *reader)
{
    return reader->stopping;
}

void job_reader_stop(struct job_reader *reader)
{
    pthread_mutex_lock(&reader->lock);
    reader->stopping = true;
    eventfd_write(reader->stop_fd, 1);
    pthread_cond_signal(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
}

void job_reader_free(struct job_reader *reader)
{
    if (!reader)
        return;
    job_reader_stop(reader);
    for (size_t i = 0; i < reader->reader_count; i++)
        pthread_join(reader->readers[i], NULL);
    for (struct job *job = TAILQ_FIRST(&reader->accepted), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        job_close(job);
    }
    if (reader->stop_fd >= 0)
        close(reader->stop_fd);
    free(reader);
}
