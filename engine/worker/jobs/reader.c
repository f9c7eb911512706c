#include "engine/worker/jobs/reader.h"

#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "engine/protocol/frame.h"
#include "engine/worker/jobs/grammar_size.h"
#include "engine/worker/jobs/token_list.h"

enum {
    READERS = 2, /* of which large jobs take one, so that they hold up no small job */
    /* Some vocabularies split text with a regular expression that recurses for each character. */
    READER_STACK_BYTES = 32 << 20,
    FRAME_MAX_BYTES = 40 << 20,
    DECODED_MAX_BYTES = JOB_READER_QUEUED_BYTES - FRAME_MAX_BYTES, /* a frame's lists and tokens */
    DECODED_FACTOR = 5,
    LARGE_FRAME_BYTES = 1 << 20,
    RETRY_MS = 10,
    /* Larger jobs leave a share of the ceiling free, so that a short request always finds room. */
    SMALL_JOB_BYTES = 512 << 10,
    SMALL_SHARE_BYTES = 2 << 20,
    PATIENCE_MS = 10000, /* after which only small jobs pass one that waits */
};

/* A job on its way in. It needs room twice: to read its frame, and then for its grammar too. */
struct arrival {
    TAILQ_ENTRY(arrival) link;
    struct job *job;
    int fd;
    int64_t arrived_ms;
    int64_t need_bytes; /* 0 until its frame's size is known */
    bool is_read;
    struct wire_reader wire;
    struct engine_job request;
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
    atomic_int arriving; /* jobs that wait, or that a reader has in hand */
    /* Under `lock`. */
    struct job_list accepted;
    TAILQ_HEAD(, arrival) waiting; /* for room, oldest first */
    int64_t waiting_bytes;         /* what those are charged */
    const struct arrival *large;   /* the one that a reader has in hand, or NULL */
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

/* Charges the job what it needs, if that fits. Under `lock`. */
static bool reserve(struct job_reader *reader, struct arrival *arrival)
{
    const struct arrival *oldest = TAILQ_FIRST(&reader->waiting);
    bool small = arrival->need_bytes <= SMALL_JOB_BYTES;
    if (!small && reader->large && reader->large != arrival)
        return false;
    if (!small && oldest && oldest->arrived_ms < arrival->arrived_ms &&
        clock_now_ms() - oldest->arrived_ms > PATIENCE_MS)
        return false;
    int64_t total_bytes = reader->queued_bytes - arrival->job->charged_bytes + arrival->need_bytes;
    /* It needs the whole ceiling, or the room is held by jobs that wait for more. */
    bool is_stuck =
        arrival == oldest && reader->queued_bytes - reader->waiting_bytes <= SMALL_SHARE_BYTES;
    int64_t ceiling_bytes =
        JOB_READER_QUEUED_BYTES + (reader->rules->media.projector ? PROJECTOR_QUEUED_BYTES : 0);
    if (total_bytes > ceiling_bytes - (small ? 0 : SMALL_SHARE_BYTES) && !is_stuck)
        return false;
    job_charge(arrival->job, arrival->need_bytes);
    if (!small)
        reader->large = arrival;
    return true;
}

/* Under `lock`. */
static void put_down(struct job_reader *reader, const struct arrival *arrival)
{
    if (reader->large == arrival)
        reader->large = NULL;
}

/* False if the job has to wait, in which case it is no longer the caller's. */
static bool reserve_or_wait(struct job_reader *reader, struct arrival *arrival)
{
    pthread_mutex_lock(&reader->lock);
    bool fits = reserve(reader, arrival);
    if (!fits) {
        put_down(reader, arrival);
        struct arrival *later = TAILQ_FIRST(&reader->waiting);
        while (later && later->arrived_ms <= arrival->arrived_ms)
            later = TAILQ_NEXT(later, link);
        if (later)
            TAILQ_INSERT_BEFORE(later, arrival, link);
        else
            TAILQ_INSERT_TAIL(&reader->waiting, arrival, link);
        reader->waiting_bytes += arrival->job->charged_bytes;
    }
    pthread_mutex_unlock(&reader->lock);
    if (!fits)
        event_writer_wake(reader->writer); /* which then notices if its caller leaves */
    return fits;
}

/* A job that waited, and that now has its room or is over. */
static struct arrival *next_with_room(struct job_reader *reader)
{
    struct arrival *arrival = NULL;
    pthread_mutex_lock(&reader->lock);
    TAILQ_FOREACH (arrival, &reader->waiting, link) {
        int64_t held_bytes = arrival->job->charged_bytes;
        if (job_is_over(arrival->job) || reserve(reader, arrival)) {
            reader->waiting_bytes -= held_bytes;
            TAILQ_REMOVE(&reader->waiting, arrival, link);
            break;
        }
    }
    pthread_mutex_unlock(&reader->lock);
    return arrival;
}

/* Takes over `fd`. NULL without memory. */
static struct arrival *open_arrival(struct job_reader *reader, int fd)
{
    struct outbox *outbox = outbox_open(reader->writer, fd);
    struct arrival *arrival = outbox ? malloc(sizeof *arrival) : NULL;
    struct job *job = arrival ? malloc(sizeof *job) : NULL;
    if (job) {
        *job = (struct job){
            .outbox = outbox, .stopping = &reader->stopping, .queued_bytes = &reader->queued_bytes};
        *arrival = (struct arrival){.job = job, .fd = fd, .arrived_ms = clock_now_ms()};
        reader->arriving++;
        return arrival;
    }
    free(arrival);
    if (outbox) {
        struct engine_event event = {.kind = ENGINE_EVENT_FAILED};
        fault_no_memory(&event.failed);
        outbox_put(outbox, &event);
        outbox_end(outbox);
    }
    return NULL;
}

/* NULL once no more can come. */
static struct arrival *next_arrival(struct job_reader *reader)
{
    struct arrival *arrival = NULL;
    while (!(arrival = next_with_room(reader)) && !reader->stopping) {
        int fd = -1;
        enum wire_status status = WIRE_NO_MEMORY;
        if (event_writer_has_room(reader->writer))
            status = wire_receive_job_fd(reader->submit_fd, &fd);
        if (status == WIRE_CLOSED && !reader->arriving)
            break;
        arrival = status == WIRE_OK ? open_arrival(reader, fd) : NULL;
        if (arrival)
            break;
        if (status == WIRE_WAIT)
            wait_for(reader, reader->submit_fd, POLLIN, reader->arriving ? RETRY_MS : -1);
        else
            wait_for(reader, -1, 0, RETRY_MS);
    }
    return arrival;
}

static int wire_fault(enum wire_status status, struct fault *fault)
{
    if (status == WIRE_NO_MEMORY)
        return fault_no_memory(fault);
    if (status == WIRE_MALFORMED)
        return fault_set(fault, FAULT_INVALID, "the request passes a limit of the engine");
    return fault_set(fault, FAULT_CANCELLED, "the caller left");
}

static int measure_frame(struct job_reader *reader, struct arrival *arrival, struct fault *fault)
{
    size_t frame_bytes = 0;
    enum wire_status status = WIRE_WAIT;
    while (status == WIRE_WAIT && wait_for(reader, arrival->fd, POLLIN, -1))
        status = wire_peek_frame(arrival->fd, &frame_bytes);
    if (status != WIRE_OK)
        return wire_fault(status, fault);
    if (frame_bytes > FRAME_MAX_BYTES)
        return fault_set(fault, FAULT_TOO_LARGE, "the prompts pass the limit of %s",
                         size_format(FRAME_MAX_BYTES).text);
    arrival->need_bytes =
        (int64_t)(1 + frame_bytes + MIN(DECODED_FACTOR * frame_bytes, DECODED_MAX_BYTES));
    return 0;
}

static int read_frame(struct job_reader *reader, struct arrival *arrival, struct fault *fault)
{
    enum wire_status status = WIRE_WAIT;
    while (status == WIRE_WAIT && wait_for(reader, arrival->fd, POLLIN, -1))
        status = wire_read_job(&arrival->wire, arrival->fd, &arrival->request);
    if (status != WIRE_OK)
        return wire_fault(status, fault);
    arrival->is_read = true;
    arrival->need_bytes += grammar_size_bytes(arrival->request.grammar);
    return 0;
}

/* A file is decoded only when its cells turn out not to be cached, so it must outlast the reading.
 */
static void hand_over_files(struct arrival *arrival)
{
    struct job *job = arrival->job;
    if (!job->media.added.spans.size_bytes)
        return;
    job_charge(job, job->charged_bytes + (int64_t)arrival->wire.input.size_bytes);
    job->media.frame = arrival->wire;
    arrival->wire = (struct wire_reader){0};
}

/* Takes the job as far as there is room. Returns 0 once it is prepared, and 1 if it waits. */
static int advance(struct job_reader *reader, struct arrival *arrival, struct fault *fault)
{
    if (job_is_over(arrival->job))
        return wire_fault(WIRE_CLOSED, fault);
    if (!arrival->need_bytes) {
        if (measure_frame(reader, arrival, fault))
            return -1;
        if (!reserve_or_wait(reader, arrival))
            return 1;
    }
    if (!arrival->is_read) {
        if (read_frame(reader, arrival, fault))
            return -1;
        if (arrival->need_bytes > arrival->job->charged_bytes && !reserve_or_wait(reader, arrival))
            return 1;
    }
    if (job_prepare(arrival->job, &arrival->request, reader->rules, fault))
        return -1;
    hand_over_files(arrival);
    return 0;
}

static void take_job(struct job_reader *reader, struct arrival *arrival)
{
    struct fault fault = {0};
    int result = advance(reader, arrival, &fault);
    if (result > 0)
        return;
    struct job *job = arrival->job;
    struct outbox *outbox = job->outbox;
    bool large = arrival->wire.input.size_bytes > LARGE_FRAME_BYTES;
    pthread_mutex_lock(&reader->lock);
    put_down(reader, arrival);
    pthread_mutex_unlock(&reader->lock);
    wire_reader_free(&arrival->wire);
    free(arrival);
    reader->arriving--;
    if (large)
        malloc_trim(0);
    if (result)
        job_fail(job, &fault);
    else
        outbox_put(outbox, &(struct engine_event){
                               .kind = ENGINE_EVENT_ACCEPTED,
                               .at_us = clock_kernel_us(),
                               .accepted = {job->sampling, job->biases,
                                            MIN(job->bias_count, ENGINE_SHOWN_BIASES_MAX)},
                               .prompt_was_cut = job->prompt_was_cut,
                               .prompt_tokens = (int32_t)MIN(job->token_count, INT32_MAX)});
    if (!result && !job->prompt_count && job->lists_tokens)
        token_list_send(job, reader->rules->vocab);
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
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): take_job frees or queues the last arrival
        pthread_mutex_lock(&reader->submit_lock);
        struct arrival *arrival = next_arrival(reader);
        pthread_mutex_unlock(&reader->submit_lock);
        if (!arrival)
            return NULL;
        take_job(reader, arrival);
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
    TAILQ_INIT(&reader->waiting);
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
