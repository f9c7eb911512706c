#include "engine/builtin/stream.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/units.h"
#include "engine/protocol/frame.h"

struct engine_stream {
    int fd;
    int far_fd;    /* the engine's end, until the submit socket has taken it */
    int submit_fd; /* our own copy, only while the submit socket is full */
    struct buf job;
    size_t sent_bytes;
    struct wire_reader reader;
};

/* A closed submit socket needs no report: dropping the far end makes the stream read as lost. */
static enum wire_status hand_over(struct engine_stream *stream, int submit_fd)
{
    enum wire_status status = wire_send_job_fd(submit_fd, stream->far_fd);
    if (status == WIRE_WAIT || status == WIRE_NO_MEMORY)
        return status;
    fd_close(&stream->far_fd);
    fd_close(&stream->submit_fd);
    return WIRE_OK;
}

static int connect_stream(struct engine_stream *stream, int submit_fd, struct fault *fault)
{
    if (stream->job.failed)
        return fault_no_memory(fault);
    if (stream->job.size_bytes > WIRE_FRAME_MAX_BYTES)
        return fault_set(fault, FAULT_TOO_LARGE, "the prompts pass the limit of %s",
                         size_format(WIRE_FRAME_MAX_BYTES).text);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
        stream->fd = ends[0];
        stream->far_fd = ends[1];
        /* Sent first, so that the engine finds a small job whole when it takes the socket. */
        (void)wire_flush(&stream->job, &stream->sent_bytes, stream->fd);
        if (hand_over(stream, submit_fd) == WIRE_OK)
            return 0;
        stream->submit_fd = fcntl(submit_fd, F_DUPFD_CLOEXEC, 0);
        if (stream->submit_fd >= 0)
            return 0;
    }
    return fault_set(fault, FAULT_QUEUE_FULL, "cannot open another connection to the engine: %m");
}

struct engine_stream *engine_stream_through(int submit_fd, const struct engine_job *job,
                                            struct fault *fault)
{
    struct engine_stream *stream = malloc(sizeof *stream);
    if (!stream) {
        fault_no_memory(fault);
        return NULL;
    }
    *stream = (struct engine_stream){.fd = -1, .far_fd = -1, .submit_fd = -1};
    wire_put_job(&stream->job, job);
    if (connect_stream(stream, submit_fd, fault) == 0)
        return stream;
    engine_stream_close(stream);
    return NULL;
}

static enum wire_status advance(struct engine_stream *stream, struct engine_event *out)
{
    enum wire_status status = stream->far_fd >= 0 ? hand_over(stream, stream->submit_fd) : WIRE_OK;
    if (status != WIRE_OK)
        return status;
    if (stream->job.data) {
        status = wire_flush(&stream->job, &stream->sent_bytes, stream->fd);
        if (status == WIRE_NO_MEMORY)
            return status;
        /* An engine that hangs up on a job may have said why. */
        if (status != WIRE_WAIT)
            buf_free(&stream->job);
    }
    return wire_read_event(&stream->reader, stream->fd, out);
}

enum engine_stream_status engine_stream_next(struct engine_stream *stream, struct engine_event *out)
{
    enum wire_status status = advance(stream, out);
    if (status == WIRE_OK)
        return ENGINE_STREAM_EVENT;
    if (status == WIRE_WAIT)
        return ENGINE_STREAM_WAIT;
    if (status == WIRE_CLOSED)
        return ENGINE_STREAM_LOST;
    *out = (struct engine_event){.kind = ENGINE_EVENT_FAILED};
    if (status == WIRE_NO_MEMORY)
        fault_no_memory(&out->failed);
    else
        fault_set(&out->failed, FAULT_ENGINE, "the engine sent a malformed message");
    return ENGINE_STREAM_EVENT;
}

void engine_stream_pollfd(const struct engine_stream *stream, struct pollfd *out)
{
    if (stream->far_fd >= 0)
        *out = (struct pollfd){.fd = stream->submit_fd, .events = POLLOUT};
    else
        *out = (struct pollfd){.fd = stream->fd,
                               .events = stream->job.size_bytes ? POLLIN | POLLOUT : POLLIN};
}

void engine_stream_close(struct engine_stream *stream)
{
    if (!stream)
        return;
    fd_close(&stream->fd);
    fd_close(&stream->far_fd);
    fd_close(&stream->submit_fd);
    buf_free(&stream->job);
    wire_reader_free(&stream->reader);
    free(stream);
}
