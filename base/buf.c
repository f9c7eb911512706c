#include "base/buf.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/account.h"

enum {
    FIRST_CAPACITY_BYTES = 64,
    /* Past this, growing only remaps pages, and unused room would still be charged. */
    DOUBLING_MAX_BYTES = 1 << 20,
};

char *buf_reserve(struct buf *buf, size_t extra_bytes)
{
    if (buf->failed || extra_bytes > SIZE_MAX / 4 - buf->size_bytes) {
        buf->failed = true;
        return NULL;
    }
    size_t wanted_bytes = buf->size_bytes + extra_bytes + 1;
    if (!buf->data || wanted_bytes > buf->capacity_bytes) {
        size_t capacity_bytes = buf->capacity_bytes;
        capacity_bytes += capacity_bytes < DOUBLING_MAX_BYTES ? capacity_bytes : capacity_bytes / 4;
        capacity_bytes = MAX(capacity_bytes, (size_t)FIRST_CAPACITY_BYTES);
        capacity_bytes = MAX(capacity_bytes, wanted_bytes);
        char *data = account_realloc(buf->data, capacity_bytes);
        if (!data) {
            buf->failed = true;
            return NULL;
        }
        data[buf->size_bytes] = '\0';
        buf->data = data;
        buf->capacity_bytes = capacity_bytes;
    }
    return buf->data + buf->size_bytes;
}

void buf_commit(struct buf *buf, size_t written_bytes)
{
    buf->size_bytes += written_bytes;
    buf->data[buf->size_bytes] = '\0';
}

void buf_add(struct buf *buf, const void *data, size_t size_bytes)
{
    char *room = size_bytes ? buf_reserve(buf, size_bytes) : NULL;
    if (!room)
        return;
    memcpy(room, data, size_bytes);
    buf_commit(buf, size_bytes);
}

void buf_puts(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_putc(struct buf *buf, char byte)
{
    buf_add(buf, &byte, 1);
}

void buf_vprintf(struct buf *buf, const char *format, va_list args)
{
    char *text = NULL;
    int size_bytes = vasprintf(&text, format, args);
    if (size_bytes < 0) {
        buf->failed = true;
        return;
    }
    buf_add(buf, text, (size_t)size_bytes);
    free(text);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buf_vprintf(buf, format, args);
    va_end(args);
}

const char *buf_text(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

void buf_truncate(struct buf *buf, size_t size_bytes)
{
    if (size_bytes >= buf->size_bytes)
        return;
    buf->size_bytes = size_bytes;
    buf->data[size_bytes] = '\0';
}

void buf_consume(struct buf *buf, size_t size_bytes)
{
    size_t left_bytes = buf->size_bytes - MIN(size_bytes, buf->size_bytes);
    if (left_bytes)
        memmove(buf->data, buf->data + size_bytes, left_bytes);
    buf_truncate(buf, left_bytes);
}

char *buf_take(struct buf *buf)
{
    char *text = NULL;
    if (buf_reserve(buf, 0)) {
        text = buf->data;
        account_disown(text);
        buf->data = NULL;
    }
    buf_free(buf);
    return text;
}

void buf_free(struct buf *buf)
{
    account_free(buf->data);
    *buf = (struct buf){0};
}
