/* A job on a built-in engine. */
#ifndef ENGINE_INTERFACE_STREAM_H
#define ENGINE_INTERFACE_STREAM_H

#include "engine/interface/launch.h"
#include "engine/protocol/job_check.h"

/* Any thread may open a stream after ENGINE_READY; one thread then uses it. */
struct engine_stream;

/* Copies the job. Does not block. */
struct engine_stream *engine_stream_open(struct engine *engine, const struct engine_job *job,
                                         struct fault *fault);

enum engine_stream_status {
    ENGINE_STREAM_EVENT, /* *out is valid until the next call */
    ENGINE_STREAM_WAIT,  /* poll as engine_stream_pollfd says, then call again */
    ENGINE_STREAM_LOST,  /* the engine went away; its owner learns why */
};

/* Never blocks. A frame that is malformed or cannot be held becomes an ENGINE_EVENT_FAILED. */
enum engine_stream_status engine_stream_next(struct engine_stream *stream,
                                             struct engine_event *out);
struct pollfd;
void engine_stream_pollfd(const struct engine_stream *stream, struct pollfd *out);
/* Cancels the job if it is not finished. Accepts NULL. */
void engine_stream_close(struct engine_stream *stream);

#endif
