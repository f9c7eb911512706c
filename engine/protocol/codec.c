#include "engine/protocol/codec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/text.h"

enum {
    HEADER_BYTES = sizeof(uint32_t),
    READ_AHEAD_BYTES = 4096,
};

/* A list that was read: frames give no alignment, so items cannot stay in place. */
struct wire_block {
    struct wire_block *next;
    max_align_t items[];
};

static void free_blocks(struct wire_reader *reader)
{
    while (reader->blocks) {
        struct wire_block *block = reader->blocks;
        reader->blocks = block->next;
        free(block);
    }
}

void wire_reader_free(struct wire_reader *reader)
{
    free_blocks(reader);
    buf_free(&reader->input);
    reader->taken_bytes = 0;
}

void codec_put(struct buf *out, codec_layout *layout, const void *message)
{
    size_t start_bytes = out->size_bytes;
    uint32_t size_bytes = 0;
    buf_add(out, &size_bytes, HEADER_BYTES);
    layout(&(struct codec){.out = out}, (void *)message);
    if (out->failed)
        return;
    size_bytes = (uint32_t)MIN(out->size_bytes - start_bytes - HEADER_BYTES, UINT32_MAX);
    memcpy(out->data + start_bytes, &size_bytes, HEADER_BYTES);
}

static enum wire_status receive(struct wire_reader *reader, int fd, size_t frame_bytes)
{
    struct buf *input = &reader->input;
    buf_consume(input, reader->taken_bytes);
    reader->taken_bytes = 0;
    size_t room_bytes = MAX(frame_bytes, (size_t)READ_AHEAD_BYTES) - input->size_bytes;
    char *room = buf_reserve(input, room_bytes);
    if (!room)
        return WIRE_NO_MEMORY;
    ssize_t got_bytes = recv(fd, room, room_bytes, MSG_DONTWAIT);
    if (got_bytes <= 0)
        return got_bytes < 0 && errno == EAGAIN ? WIRE_WAIT : WIRE_CLOSED;
    buf_commit(input, (size_t)got_bytes);
    return WIRE_OK;
}

enum wire_status wire_peek_frame(int fd, size_t *out_bytes)
{
    uint32_t size_bytes = 0;
    ssize_t got_bytes = recv(fd, &size_bytes, HEADER_BYTES, MSG_DONTWAIT | MSG_PEEK);
    if (got_bytes <= 0)
        return got_bytes < 0 && errno == EAGAIN ? WIRE_WAIT : WIRE_CLOSED;
    *out_bytes = size_bytes;
    return got_bytes == HEADER_BYTES ? WIRE_OK : WIRE_MALFORMED;
}

static enum wire_status take_frame(struct codec *codec, int fd)
{
    struct wire_reader *reader = codec->reader;
    for (;;) {
        const char *start = buf_text(&reader->input) + reader->taken_bytes;
        size_t held_bytes = reader->input.size_bytes - reader->taken_bytes;
        uint32_t size_bytes = 0;
        if (held_bytes >= HEADER_BYTES)
            memcpy(&size_bytes, start, HEADER_BYTES);
        if (size_bytes > WIRE_FRAME_MAX_BYTES)
            return WIRE_MALFORMED;
        size_t frame_bytes = (size_t)HEADER_BYTES + size_bytes;
        if (held_bytes >= frame_bytes) {
            codec->at = start + HEADER_BYTES;
            codec->end = start + frame_bytes;
            reader->taken_bytes += frame_bytes;
            return WIRE_OK;
        }
        enum wire_status status = receive(reader, fd, frame_bytes);
        if (status != WIRE_OK)
            return status;
    }
}

enum wire_status codec_read(struct wire_reader *reader, int fd, codec_layout *layout, void *message,
                            size_t message_bytes)
{
    free_blocks(reader);
    struct codec codec = {.reader = reader};
    enum wire_status status = take_frame(&codec, fd);
    if (status != WIRE_OK)
        return status;
    memset(message, 0, message_bytes);
    layout(&codec, message);
    codec_require(&codec, codec.at == codec.end);
    return codec.status;
}

void codec_require(struct codec *codec, bool holds)
{
    if (!holds && codec->status == WIRE_OK)
        codec->status = WIRE_MALFORMED;
}

/* The next bytes of the frame, or NULL. */
static const char *take(struct codec *codec, size_t size_bytes)
{
    codec_require(codec, size_bytes <= (size_t)(codec->end - codec->at));
    if (codec->status != WIRE_OK)
        return NULL;
    codec->at += size_bytes;
    return codec->at - size_bytes;
}

void codec_plain(struct codec *codec, void *field, size_t size_bytes)
{
    if (codec->out) {
        buf_add(codec->out, field, size_bytes);
        return;
    }
    const char *data = take(codec, size_bytes);
    if (data)
        memcpy(field, data, size_bytes);
}

/* Passes a number; true if it was read and is in range. */
static bool bounded(struct codec *codec, uint32_t *value, size_t most)
{
    codec_plain(codec, value, sizeof *value);
    codec_require(codec, *value <= most);
    return !codec->out && codec->status == WIRE_OK;
}

void codec_enum(struct codec *codec, unsigned *field, unsigned count)
{
    uint32_t value = *field;
    if (bounded(codec, &value, count - 1))
        *field = value;
}

void codec_bool(struct codec *codec, bool *field)
{
    uint32_t value = *field;
    if (bounded(codec, &value, 1))
        *field = value;
}

void codec_count(struct codec *codec, size_t *field, size_t most)
{
    uint32_t value = (uint32_t)*field;
    if (bounded(codec, &value, most))
        *field = value;
}

void codec_int(struct codec *codec, int32_t *field, int32_t least, int32_t most)
{
    codec_plain(codec, field, sizeof *field);
    codec_require(codec, *field >= least && *field <= most);
}

void codec_bytes(struct codec *codec, const char **data, size_t *size_bytes)
{
    bool present = *data != NULL;
    codec_bool(codec, &present);
    if (!present)
        return;
    codec_count(codec, size_bytes, WIRE_FRAME_MAX_BYTES);
    if (codec->out) {
        buf_add(codec->out, *data, *size_bytes);
        buf_putc(codec->out, '\0');
        return;
    }
    *data = take(codec, *size_bytes + 1);
    codec_require(codec, *data && (*data)[*size_bytes] == '\0');
}

void codec_optional_text(struct codec *codec, const char **text)
{
    size_t size_bytes = *text ? strlen(*text) : 0;
    codec_bytes(codec, text, &size_bytes);
}

void codec_text(struct codec *codec, const char **text)
{
    const char *empty = "";
    const char **field = codec->out && !*text ? &empty : text;
    codec_optional_text(codec, field);
    codec_require(codec, *field != NULL);
}

void codec_chars(struct codec *codec, char *array, size_t capacity_bytes)
{
    size_t size_bytes = strnlen(array, capacity_bytes - 1);
    codec_count(codec, &size_bytes, capacity_bytes - 1);
    codec_plain(codec, array, size_bytes);
    if (!codec->out)
        text_scrub(array);
}

static char *add_block(struct codec *codec, size_t size_bytes)
{
    struct wire_block *block = calloc(1, sizeof *block + size_bytes);
    if (!block) {
        codec->status = WIRE_NO_MEMORY;
        return NULL;
    }
    block->next = codec->reader->blocks;
    codec->reader->blocks = block;
    return (char *)block->items;
}

void codec_list(struct codec *codec, void *items_field, size_t *count, size_t most,
                size_t item_bytes, codec_layout *layout)
{
    char *items = NULL;
    if (codec->out) {
        codec_count(codec, count, most);
        memcpy((void *)&items, items_field, sizeof items);
    } else {
        /* No item is shorter than a count, so a short frame cannot ask for a large block. */
        size_t fit = (size_t)(codec->end - codec->at) / (layout ? HEADER_BYTES : item_bytes);
        codec_count(codec, count, MIN(most, fit));
        items = *count ? add_block(codec, *count * item_bytes) : NULL;
        memcpy(items_field, (void *)&items, sizeof items);
        if (!items)
            *count = 0;
    }
    if (items && !layout)
        codec_plain(codec, items, *count * item_bytes);
    for (size_t i = 0; items && layout && i < *count; i++)
        layout(codec, items + i * item_bytes);
}

void codec_fault(struct codec *codec, struct fault *fault)
{
    CODEC_ENUM(codec, fault->kind, FAULT_KIND_COUNT);
    CODEC_CHARS(codec, fault->param);
    CODEC_CHARS(codec, fault->message);
}
