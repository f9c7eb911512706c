#include "server/chat/learn/pieces.h"

#include <ctype.h>
#include <string.h>

#include "base/buf.h"
#include "base/text.h"
#include "server/chat/syntax/marker.h"

enum {
    TAG_MAX_BYTES = 64
};

static const char *keep(struct pieces *pool, struct buf *text)
{
    const char *kept = text->failed ? NULL : arena_text(&pool->arena, buf_text(text));
    buf_free(text);
    pool->failed |= !kept;
    return kept ? kept : "";
}

const char *piece_format(struct pieces *pool, const char *format, ...)
{
    struct buf text = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    return keep(pool, &text);
}

const char *piece_span(struct pieces *pool, const char *start, const char *end)
{
    return end > start ? piece_format(pool, "%.*s", (int)(end - start), start) : "";
}

const char *piece_before(struct pieces *pool, const char *text, const char *mark)
{
    const char *found = strstr(text, mark);
    return found ? piece_span(pool, text, found) : text;
}

const char *piece_after(const char *text, const char *mark)
{
    const char *found = strstr(text, mark);
    return found ? found + strlen(mark) : "";
}

const char *piece_shorten(struct pieces *pool, const char *text, size_t size_bytes)
{
    return piece_span(pool, text, text + strlen(text) - MIN(size_bytes, strlen(text)));
}

const char *piece_replace(struct pieces *pool, const char *text, const char *from, const char *to)
{
    struct buf out = {0};
    for (const char *found; *from && (found = strstr(text, from)); text = found + strlen(from))
        buf_printf(&out, "%.*s%s", (int)(found - text), text, to);
    buf_puts(&out, text);
    return keep(pool, &out);
}

const char *piece_trim_start(const char *text)
{
    return text + strspn(text, MARKER_SPACE);
}

const char *piece_trim_end(struct pieces *pool, const char *text)
{
    const char *end = text + strlen(text);
    while (end > text && marker_is_space(end[-1]))
        end--;
    return piece_span(pool, text, end);
}

const char *piece_trim(struct pieces *pool, const char *text)
{
    return piece_trim_end(pool, piece_trim_start(text));
}

const char *piece_find_last(const char *text, const char *end, const char *mark)
{
    const char *last = NULL;
    for (const char *at = text; *mark && (at = strstr(at, mark)) && at < end; at++)
        last = at;
    return last;
}

static size_t simple_tag_bytes(const char *text)
{
    if (*text != '<' && *text != '[')
        return 0;
    size_t inner = *text == '<' ? strcspn(text + 1, "<>" MARKER_SPACE MARKER_NAME MARKER_SKIP)
                                : strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_/");
    bool closed = text[inner + 1] == (*text == '<' ? '>' : ']');
    return closed && inner > 0 && inner < TAG_MAX_BYTES ? inner + 2 : 0;
}

/* Some templates build their tags of three parts, as in <|open|>think<|sep|>. */
size_t piece_tag_bytes(const char *text)
{
    size_t size_bytes = simple_tag_bytes(text);
    if (!text_starts_with(text, "<|open|>") && !text_starts_with(text, "<|close|>"))
        return size_bytes;
    size_t word_bytes = strspn(text + size_bytes, "abcdefghijklmnopqrstuvwxyz_");
    size_t last_bytes = word_bytes ? simple_tag_bytes(text + size_bytes + word_bytes) : 0;
    return last_bytes ? size_bytes + word_bytes + last_bytes : size_bytes;
}

size_t piece_unit_bytes(const char *text)
{
    size_t size_bytes = piece_tag_bytes(text);
    if (size_bytes > 0 || !*text)
        return size_bytes;
    while (isalnum((unsigned char)text[size_bytes]) || text[size_bytes] == '_')
        size_bytes++;
    if (size_bytes > 0)
        return size_bytes;
    do
        size_bytes++;
    while ((text[size_bytes] & 0xC0) == 0x80);
    return size_bytes;
}

const char *piece_last_unit(const char *text)
{
    while (text[piece_unit_bytes(text)])
        text += piece_unit_bytes(text);
    return text;
}

const char *piece_past_closers(const char *text)
{
    while (*text && strchr(">])}\"'|" MARKER_SPACE, *text) && !(text[1] == '<' && text[2] == *text))
        text++;
    return text;
}

/* The size of the unit that both start with, or 0. */
static size_t shared_unit(const char *a, const char *b)
{
    size_t size_bytes = piece_unit_bytes(a);
    return size_bytes == piece_unit_bytes(b) && strncmp(a, b, size_bytes) == 0 ? size_bytes : 0;
}

size_t piece_shared_start(const char *a, const char *b)
{
    size_t at = 0;
    for (size_t step; (step = shared_unit(a + at, b + at));)
        at += step;
    return at;
}

size_t piece_shared_end(const char *a, const char *b)
{
    size_t a_bytes = strlen(a), b_bytes = strlen(b), equal_bytes = 0;
    while (equal_bytes < MIN(a_bytes, b_bytes) &&
           a[a_bytes - 1 - equal_bytes] == b[b_bytes - 1 - equal_bytes])
        equal_bytes++;
    /* Both count what is left, and meet where a unit starts in each. */
    size_t a_left = a_bytes, b_left = b_bytes;
    while (a_left != b_left || a_left > equal_bytes) {
        if (a_left >= b_left)
            a_left -= piece_unit_bytes(a + a_bytes - a_left);
        else
            b_left -= piece_unit_bytes(b + b_bytes - b_left);
    }
    return a_left;
}

const char *piece_beyond(const char *text, const char *other)
{
    for (size_t step; (step = shared_unit(piece_trim_start(text), piece_trim_start(other)));) {
        text = piece_trim_start(text) + step;
        other = piece_trim_start(other) + step;
    }
    return text;
}

const char *piece_without(const char *text, const char *start)
{
    const char *at = text;
    for (start = piece_trim_start(start); *start; start = piece_trim_start(start + 1)) {
        at = piece_trim_start(at);
        if (*at++ != *start)
            return text;
    }
    return at;
}

bool piece_same(const char *a, const char *b)
{
    return !*piece_trim_start(piece_without(a, b)) && !*piece_trim_start(piece_without(b, a));
}
