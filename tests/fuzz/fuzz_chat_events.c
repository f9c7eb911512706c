/* The input is the size of a piece, and then a stream. Its events do not depend on the pieces, and
 * nothing in it hides a later one. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "ctl/chat/event_reader.h"

static bool collect(void *events, const char *data, size_t size_bytes)
{
    if (memchr(data, '\n', size_bytes) || !memchr(data, '{', size_bytes))
        abort();
    buf_add(events, data, size_bytes);
    buf_puts(events, "\n");
    return true;
}

static struct buf events_of(const char *stream, size_t size_bytes, size_t piece_bytes)
{
    static const char last[] = "\ndata:{last}\n";
    struct buf events = {0};
    struct event_reader reader = {.take = collect, .owner = &events};
    for (size_t at = 0; at < size_bytes; at += piece_bytes)
        if (!event_reader_add(&reader, stream + at, MIN(piece_bytes, size_bytes - at)))
            abort();
    event_reader_add(&reader, last, strlen(last));
    const char *wanted = strchr(last, '{');
    if (events.size_bytes < strlen(wanted) ||
        strcmp(events.data + events.size_bytes - strlen(wanted), wanted) != 0)
        abort();
    buf_free(&reader.line);
    return events;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (!size_bytes)
        return 0;
    const char *stream = (const char *)data + 1;
    struct buf whole = events_of(stream, size_bytes - 1, size_bytes);
    struct buf split = events_of(stream, size_bytes - 1, 1 + data[0] % 16);
    if (whole.size_bytes != split.size_bytes ||
        memcmp(whole.data, split.data, whole.size_bytes) != 0)
        abort();
    buf_free(&whole);
    buf_free(&split);
    return 0;
}
