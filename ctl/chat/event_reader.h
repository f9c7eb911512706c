/* Finds the JSON objects in a stream of server-sent events, however its bytes are split. */
#ifndef CTL_CHAT_EVENT_READER_H
#define CTL_CHAT_EVENT_READER_H

#include "base/buf.h"

/* Zero all but `take` and `owner`, and free `line`. */
struct event_reader {
    /* Gets the rest of a "data:" line that has a brace. Returns whether to go on. */
    bool (*take)(void *owner, const char *data, size_t size_bytes);
    void *owner;
    struct buf line;
};

/* False once `take` has said so, a line has passed 32 MiB, or memory has run out. */
bool event_reader_add(struct event_reader *reader, const char *data, size_t size_bytes);

#endif
