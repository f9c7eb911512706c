/* Cutting and comparing rendered text. It is cut only between units: a tag such as <a> or [A], a
 * word, or one other character. Results are never NULL, and live until the pool is freed. */
#ifndef SERVER_CHAT_LEARN_PIECES_H
#define SERVER_CHAT_LEARN_PIECES_H

#include <stdbool.h>

#include "base/arena.h"
#include "base/util.h"

/* Zero-initialise it. */
struct pieces {
    struct arena arena;
    bool failed; /* memory ran out, and results have been "" since */
};

const char *piece_format(struct pieces *pool, const char *format, ...) PRINTF_LIKE(2, 3);
const char *piece_span(struct pieces *pool, const char *start, const char *end);
/* All before the first `mark`; all of `text` if there is none. */
const char *piece_before(struct pieces *pool, const char *text, const char *mark);
/* All after the first `mark`; "" if there is none. */
const char *piece_after(const char *text, const char *mark);
/* Less its last `size_bytes`. */
const char *piece_shorten(struct pieces *pool, const char *text, size_t size_bytes);
const char *piece_replace(struct pieces *pool, const char *text, const char *from, const char *to);
const char *piece_trim(struct pieces *pool, const char *text);
const char *piece_trim_start(const char *text);
const char *piece_trim_end(struct pieces *pool, const char *text);
/* The last `mark` that starts before `end`, or NULL. */
const char *piece_find_last(const char *text, const char *end, const char *mark);

/* The size of the tag that `text` starts with, or 0. */
size_t piece_tag_bytes(const char *text);
size_t piece_unit_bytes(const char *text);
/* The end of `text` from its last unit on. */
const char *piece_last_unit(const char *text);

/* Less the white space and closing brackets that it starts with, which belong to what came before.
 * A bracket that is joined to a tag with more brackets in it stays. */
const char *piece_past_closers(const char *text);

/* The size of the units that both start with, or end with. */
size_t piece_shared_start(const char *a, const char *b);
size_t piece_shared_end(const char *a, const char *b);

/* The next three pay no heed to white space. */
/* What is left of `text` after the units that `other` starts with too. */
const char *piece_beyond(const char *text, const char *other);
/* What is left of `text` after `start`; all of it if it does not start so. */
const char *piece_without(const char *text, const char *start);
bool piece_same(const char *a, const char *b);

#endif
