#include "base/json_writer.h"

#include <string.h>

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
    if (container == writer->list)
        writer->list = NULL;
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
    if (cJSON_IsRaw(item))
        writer->raw_rest = item->valuestring;
    else if (owns_children && writer->depth < JSON_WRITER_DEPTH_MAX)
        enter(writer, item, out);
    else
        json_print(detach_item(writer), out);
}

static void continue_raw(struct json_writer *writer, struct buf *out, size_t room_bytes)
{
    size_t size_bytes = strnlen(writer->raw_rest, room_bytes);
    buf_add(out, writer->raw_rest, size_bytes);
    writer->raw_rest += size_bytes;
    if (*writer->raw_rest)
        return;
    writer->raw_rest = NULL;
    cJSON_Delete(detach_item(writer));
}

static void step(struct json_writer *writer, struct buf *out, size_t room_bytes)
{
    cJSON *parent = writer->open[writer->depth - 1];
    if (writer->list && parent == writer->list && !parent->child)
        writer->extend(writer->owner, parent);
    if (writer->raw_rest) {
        continue_raw(writer, out, room_bytes);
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
