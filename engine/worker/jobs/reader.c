#include "engine/worker/jobs/reader.h"

#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "engine/protocol/frame.h"

enum {
    READERS = 2, /* so that one huge prompt holds up no other job */
    /* Some vocabularies split text with a regular expression that recurses for each character. */
    READER_STACK_BYTES = 32 << 20,
    FRAME_MAX_BYTES = 40 << 20,
    DECODED_MAX_BYTES = INTAKE_QUEUED_BYTES - FRAME_MAX_BYTES, /* a frame's lists and tokens */
    DECODED_FACTOR = 5,
    LARGE_FRAME_BYTES = 1 << 20,
    RETRY_MS = 10,
};

struct intake {
    int door_fd, stop_fd;
    const struct job_rules *rules;
    struct outlet *outlet;
    atomic_bool stopping;
    _Atomic int64_t queued_bytes;
    pthread_mutex_t door_lock;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job_list accepted; /* under `lock` */
    pthread_t readers[READERS];
    size_t reader_count;
};

/* False once the intake stops, or `fd` is closed with nothing to read. */
static bool wait_for(struct intake *intake, int fd, short events, int timeout_ms)
{
    struct pollfd polled[] = {{.fd = fd, .events = events},
                              {.fd = intake->stop_fd, .events = POLLIN}};
    poll(polled, COUNT_OF(polled), timeout_ms);
    return !intake->stopping && (!polled[0].revents || polled[0].revents & events);
}

/* NULL once no more can come. */
static struct outbox *next_outbox(struct intake *intake, int *out_fd)
{
    while (!intake->stopping) {
        enum wire_status status = WIRE_NO_MEMORY;
        if (outlet_has_room(intake->outlet))
            status = wire_door_receive(intake->door_fd, out_fd);
        if (status == WIRE_CLOSED)
            break;
        struct outbox *outbox = status == WIRE_OK ? outbox_open(intake->outlet, *out_fd) : NULL;
        if (outbox)
            return outbox;
        if (status == WIRE_WAIT)
            wait_for(intake, intake->door_fd, POLLIN, -1);
        else
            wait_for(intake, -1, 0, RETRY_MS);
    }
    return NULL;
}

static bool reserve(struct intake *intake, struct job *job, size_t frame_bytes)
{
    int64_t need_bytes =
        (int64_t)(frame_bytes + MIN(DECODED_FACTOR * frame_bytes, DECODED_MAX_BYTES));
    pthread_mutex_lock(&intake->lock);
    bool fits = intake->queued_bytes + need_bytes <= INTAKE_QUEUED_BYTES;
    if (fits)
        job_charge(job, need_bytes);
    pthread_mutex_unlock(&intake->lock);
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

static int read_job(struct intake *intake, struct job *job, int fd, struct wire_reader *reader,
                    struct fault *fault)
{
    size_t frame_bytes = 0;
    enum wire_status status = WIRE_WAIT;
    while (status == WIRE_WAIT && wait_for(intake, fd, POLLIN, -1))
        status = wire_peek_frame(fd, &frame_bytes);
    if (status != WIRE_OK)
        return wire_fault(status, fault);
    if (frame_bytes > FRAME_MAX_BYTES)
        return fault_set(fault, FAULT_TOO_LARGE, "the prompts pass the limit of %s",
                         size_format(FRAME_MAX_BYTES).text);
    while (!reserve(intake, job, frame_bytes))
        if (!wait_for(intake, fd, 0, RETRY_MS))
            return wire_fault(WIRE_CLOSED, fault);

    struct engine_job request;
    status = WIRE_WAIT;
    while (status == WIRE_WAIT && wait_for(intake, fd, POLLIN, -1))
        status = wire_read_job(reader, fd, &request);
    if (status != WIRE_OK)
        return wire_fault(status, fault);
    return job_prepare(job, &request, intake->rules, fault);
}

static void take_job(struct intake *intake, struct outbox *outbox, int fd)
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
        .outbox = outbox, .stopping = &intake->stopping, .queued_bytes = &intake->queued_bytes};
    struct wire_reader reader = {0};
    struct fault fault = {0};
    int result = read_job(intake, job, fd, &reader, &fault);
    bool large = reader.input.size_bytes > LARGE_FRAME_BYTES;
    wire_reader_free(&reader);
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
    pthread_mutex_lock(&intake->lock);
    TAILQ_INSERT_TAIL(&intake->accepted, job, link);
    pthread_mutex_unlock(&intake->lock);
    pthread_cond_signal(&intake->changed);
    outlet_wake(intake->outlet);
}

static void *run_reader(void *data)
{
    struct intake *intake = data;
    for (;;) {
        int fd = -1;
        pthread_mutex_lock(&intake->door_lock);
        struct outbox *outbox = next_outbox(intake, &fd);
        pthread_mutex_unlock(&intake->door_lock);
        if (!outbox)
            return NULL;
        take_job(intake, outbox, fd);
    }
}

static bool start_readers(struct intake *intake)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, READER_STACK_BYTES);
    while (intake->reader_count < READERS &&
           !pthread_create(&intake->readers[intake->reader_count], &attributes, run_reader, intake))
        intake->reader_count++;
    pthread_attr_destroy(&attributes);
    return intake->reader_count == READERS;
}

struct intake *intake_create(int door_fd, const struct job_rules *rules, struct outlet *outlet,
                             struct fault *fault)
{
    struct intake *intake = malloc(sizeof *intake);
    if (!intake) {
        fault_no_memory(fault);
        return NULL;
    }
    *intake = (struct intake){
        .door_fd = door_fd,
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .rules = rules,
        .outlet = outlet,
        .door_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    TAILQ_INIT(&intake->accepted);
    if (intake->stop_fd >= 0 && start_readers(intake))
        return intake;
    fault_set(fault, intake->stop_fd < 0 ? FAULT_SYSTEM : FAULT_NO_ROOM,
              "cannot start the threads that read jobs");
    intake_free(intake);
    return NULL;
}

void intake_take(struct intake *intake, struct job_list *out, int wait_ms)
{
    pthread_mutex_lock(&intake->lock);
    if (wait_ms && TAILQ_EMPTY(&intake->accepted) && !intake->stopping) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        long nanoseconds = until.tv_nsec + wait_ms * 1000000L;
        until.tv_sec += nanoseconds / 1000000000;
        until.tv_nsec = nanoseconds % 1000000000;
        pthread_cond_clockwait(&intake->changed, &intake->lock, CLOCK_MONOTONIC, &until);
    }
    TAILQ_CONCAT(out, &intake->accepted, link);
    pthread_mutex_unlock(&intake->lock);
}

bool intake_is_stopped(const struct intake *intake)
{
    return intake->stopping;
}

void intake_stop(struct intake *intake)
{
    pthread_mutex_lock(&intake->lock);
    intake->stopping = true;
    eventfd_write(intake->stop_fd, 1);
    pthread_cond_signal(&intake->changed);
    pthread_mutex_unlock(&intake->lock);
}

void intake_free(struct intake *intake)
{
    if (!intake)
        return;
    intake_stop(intake);
    for (size_t i = 0; i < intake->reader_count; i++)
        pthread_join(intake->readers[i], NULL);
    for (struct job *job = TAILQ_FIRST(&intake->accepted), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        job_close(job);
    }
    if (intake->stop_fd >= 0)
        close(intake->stop_fd);
    free(intake);
}
