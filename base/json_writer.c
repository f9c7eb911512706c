#include "base/json_writer.h"

#include <string.h>

enum {
    ESCAPED_MAX_BYTES = 6, /* of one byte */
    SLICE_BYTES = 1024,
};

static void enter(struct json_writer *writer, cJSON *container, struct buf *out)
{
    buf_putc(out, cJSON_IsArray(container) ? '[' : '{');
    writer->open[writer->depth++] = container;
    writer->needs_comma = false;
}

/* The item being written is always its parent's first. */
static cJSON *detach_item(struct json_writer *writer)
{
    cJSON *parent = writer->open[writer->depth - 1];
    writer->needs_comma = true;
    return cJSON_DetachItemViaPointer(parent, parent->child);
}

static void leave(struct json_writer *writer, struct buf *out)
{
    const cJSON *container = writer->open[--writer->depth];
    buf_putc(out, cJSON_IsArray(container) ? ']' : '}');
    if (writer->depth > 0)
        cJSON_Delete(detach_item(writer));
    else
        json_writer_free(writer);
}

static void begin_item(struct json_writer *writer, const cJSON *parent, struct buf *out)
{
    cJSON *item = parent->child;
    if (writer->needs_comma)
        buf_putc(out, ',');
    if (cJSON_IsObject(parent)) {
        json_print(cJSON_CreateStringReference(item->string), out);
        buf_putc(out, ':');
    }
    bool owns_children =
        (cJSON_IsArray(item) || cJSON_IsObject(item)) && !(item->type & cJSON_IsReference);
    if (cJSON_IsRaw(item) || cJSON_GetStringValue(item)) {
        buf_puts(out, cJSON_IsRaw(item) ? "" : "\"");
        writer->rest = item->valuestring;
    } else if (owns_children && writer->depth < JSON_WRITER_DEPTH_MAX) {
        enter(writer, item, out);
    } else {
        json_print(detach_item(writer), out);
    }
}

/* Escapes the start of `text`, and returns how much that was. */
static size_t add_slice(struct buf *out, const char *text, size_t room_bytes)
{
    char slice[SLICE_BYTES + 1], quoted[(SLICE_BYTES + 2) * ESCAPED_MAX_BYTES];
    size_t size_bytes = strnlen(text, MIN(room_bytes / ESCAPED_MAX_BYTES + 1, sizeof slice - 1));
    *(char *)mempcpy(slice, text, size_bytes) = '\0';
    cJSON item = {.type = cJSON_String, .valuestring = slice};
    if (cJSON_PrintPreallocated(&item, quoted, sizeof quoted, false))
        buf_add(out, quoted + 1, strlen(quoted) - 2);
    else
        out->failed = true;
    return size_bytes;
}

static void continue_text(struct json_writer *writer, bool is_raw, struct buf *out,
                          size_t room_bytes)
{
    if (is_raw) {
        size_t size_bytes = strnlen(writer->rest, room_bytes);
        buf_add(out, writer->rest, size_bytes);
        writer->rest += size_bytes;
    } else {
        writer->rest += add_slice(out, writer->rest, room_bytes);
    }
    if (*writer->rest)
        return;
    buf_puts(out, is_raw ? "" : "\"");
    writer->rest = NULL;
    cJSON_Delete(detach_item(writer));
}

static void step(struct json_writer *writer, struct buf *out, size_t room_bytes)
{
    cJSON *parent = writer->open[writer->depth - 1];
    if (writer->extend && cJSON_IsArray(parent) && !parent->child)
        writer->extend(writer->owner, parent);
    if (writer->rest) {
        continue_text(writer, cJSON_IsRaw(parent->child), out, room_bytes);
    } else if (parent->child) {
        begin_item(writer, parent, out);
    } else {
        leave(writer, out);
    }
}

bool json_writer_next(struct json_writer *writer, struct buf *out, size_t size_bytes)
{
    out->failed |= !writer->tree;
    if (writer->tree && writer->depth == 0)
        enter(writer, writer->tree, out);
    while (writer->tree && out->size_bytes < size_bytes && !out->failed)
        step(writer, out, size_bytes - out->size_bytes);
    out->failed |= json_take_failure();
    return writer->tree && !out->failed;
}

void json_writer_free(struct json_writer *writer)
{
    cJSON_Delete(writer->tree);
    *writer = (struct json_writer){0};
}
