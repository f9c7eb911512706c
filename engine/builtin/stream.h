/* A job's stream, for whoever holds a submit socket. The rest of its calls are in engine.h. */
#ifndef ENGINE_BUILTIN_STREAM_H
#define ENGINE_BUILTIN_STREAM_H

#include "engine/interface/stream.h"

/* As engine_stream_open. The stream does not need `submit_fd` to stay open. */
struct engine_stream *engine_stream_through(int submit_fd, const struct engine_job *job,
                                            struct fault *fault);

#endif
