/* A growable byte buffer. A failed allocation sticks, so callers append freely and check once. */
#ifndef BASE_BUF_H
#define BASE_BUF_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/util.h"

/* Zero-initialise it. Once `data` is set, a NUL follows the content. */
struct buf {
    char *data;
    size_t size_bytes;
    size_t capacity_bytes;
    bool failed;
};

/* Makes room for `extra_bytes` more and returns where they go, or NULL. See buf_commit. */
char *buf_reserve(struct buf *buf, size_t extra_bytes);
/* Counts bytes that the caller wrote into reserved room. */
void buf_commit(struct buf *buf, size_t written_bytes);

void buf_add(struct buf *buf, const void *data, size_t size_bytes);
void buf_puts(struct buf *buf, const char *text);
void buf_putc(struct buf *buf, char byte);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_vprintf(struct buf *buf, const char *format, va_list args) PRINTF_LIKE(2, 0);

/* The content as a string, never NULL. Valid until the next change. */
const char *buf_text(const struct buf *buf);
/* Keeps the first `size_bytes`. */
void buf_truncate(struct buf *buf, size_t size_bytes);
/* Drops the first `size_bytes`, moving the rest down. */
void buf_consume(struct buf *buf, size_t size_bytes);
/* Hands the string to the caller to free, or returns NULL after a failure. Empties the buffer. */
char *buf_take(struct buf *buf);
/* Empties the buffer and clears a failure. */
void buf_free(struct buf *buf);

#endif
