/* Length-prefixed frames on a stream socket, and the messages of a job. Both ends are the same
 * build on one host, but a reader still checks every length, count and enum. */
#ifndef ENGINE_PROTOCOL_FRAME_H
#define ENGINE_PROTOCOL_FRAME_H

#include "base/buf.h"
#include "engine/protocol/job.h"

enum {
    WIRE_FRAME_MAX_BYTES = 96 << 20
};

/* Zero-initialise it. It owns what decoded messages point to, until the next read. */
struct wire_reader {
    struct buf input;
    size_t taken_bytes;
    struct wire_block *blocks;
};

enum wire_status {
    WIRE_OK,
    WIRE_WAIT,      /* the socket would block */
    WIRE_CLOSED,    /* the other end is gone */
    WIRE_MALFORMED, /* includes a frame past the limit */
    WIRE_NO_MEMORY,
};

/* These append one frame; a failed allocation shows in out->failed. */
void wire_put_job(struct buf *out, const struct engine_job *job);
void wire_put_event(struct buf *out, const struct engine_event *event);

/* These return a buffered frame first, and never block. Strings come back NUL-terminated. */
enum wire_status wire_read_job(struct wire_reader *reader, int fd, struct engine_job *out);
enum wire_status wire_read_event(struct wire_reader *reader, int fd, struct engine_event *out);
void wire_reader_free(struct wire_reader *reader);
/* The size of the first frame, on a socket that nothing has read yet. Takes nothing from it. */
enum wire_status wire_peek_frame(int fd, size_t *out_bytes);

/* Sends from *sent_bytes on, without blocking or SIGPIPE. WIRE_OK once all is gone; both are then
 * reset. */
enum wire_status wire_flush(struct buf *out, size_t *sent_bytes, int fd);

/* Through the submit socket, the daemon hands the engine each job's socket. */
enum wire_status wire_send_job_fd(int submit_fd, int job_fd);
/* The caller owns *out_job_fd, which is close-on-exec. Never blocks. WIRE_NO_MEMORY drops one job,
 * for want of a descriptor; the submit socket stays usable. */
enum wire_status wire_receive_job_fd(int submit_fd, int *out_job_fd);

#endif
