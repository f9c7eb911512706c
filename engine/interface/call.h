/* One POST to an external engine. */
#ifndef ENGINE_INTERFACE_CALL_H
#define ENGINE_INTERFACE_CALL_H

#include <poll.h>

#include "base/buf.h"
#include "engine/interface/launch.h"

/* Any thread may open a call after ENGINE_READY; one thread then uses it. */
struct engine_call;

/* Headers are "Name: value" strings, each with its NUL. */
struct engine_post {
    const char *target; /* the path and the query, encoded */
    const struct buf *headers;
    const struct buf *body; /* borrowed until engine_call_close */
};

/* Zero-initialise it. */
struct engine_answer {
    unsigned status; /* 0 until the headers are whole */
    struct buf headers;
    struct buf body; /* what has come; the caller drops what it has used */
};

enum engine_call_status {
    ENGINE_CALL_WAIT, /* poll as engine_call_pollfd says, then call again */
    ENGINE_CALL_DONE,
    ENGINE_CALL_LOST,    /* the answer broke off; if the engine went away, its owner learns why */
    ENGINE_CALL_UNHEARD, /* the same, before the engine saw the request */
};

/* Does not block. */
struct engine_call *engine_call_open(struct engine *engine, const struct engine_post *post,
                                     struct fault *fault);
/* Never blocks. Nothing is read between calls, which is the back-pressure. */
enum engine_call_status engine_call_advance(struct engine_call *call, struct engine_answer *answer);
/* Returns the time at which to advance it, even if the descriptor stays quiet. */
int64_t engine_call_pollfd(const struct engine_call *call, struct pollfd *out);
/* Of a call that was lost: whether the engine has since proved to be well. */
bool engine_call_is_outlived(const struct engine_call *call);
/* Hangs up, which cancels the request. Accepts NULL. */
void engine_call_close(struct engine_call *call);
void engine_answer_free(struct engine_answer *answer);

#endif
