#include "ctl/chat/event_reader.h"

#include <string.h>

#include "base/text.h"
#include "base/units.h"

enum {
    LINE_MAX_BYTES = 32 * MIB
};

static bool take_line(const struct event_reader *reader)
{
    static const char field[] = "data:";
    const struct buf *line = &reader->line;
    if (!text_starts_with(buf_text(line), field) || !memchr(line->data, '{', line->size_bytes))
        return true;
    return reader->take(reader->owner, line->data + strlen(field),
                        line->size_bytes - strlen(field));
}

bool event_reader_add(struct event_reader *reader, const char *data, size_t size_bytes)
{
    for (const char *end = data + size_bytes; data < end;) {
        const char *newline = memchr(data, '\n', (size_t)(end - data));
        buf_add(&reader->line, data, (size_t)((newline ? newline : end) - data));
        if (reader->line.failed || reader->line.size_bytes > LINE_MAX_BYTES)
            return false;
        if (!newline)
            break;
        if (!take_line(reader))
            return false;
        buf_truncate(&reader->line, 0);
        data = newline + 1;
    }
    return true;
}
