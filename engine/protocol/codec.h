/* The parts that messages are made of. A message's layout is one function that calls these in
 * order; the same function writes it and reads it. Writing never changes the message. */
#ifndef ENGINE_PROTOCOL_CODEC_H
#define ENGINE_PROTOCOL_CODEC_H

#include "engine/protocol/frame.h"

struct codec {
    struct buf *out;            /* set when writing */
    struct wire_reader *reader; /* set when reading, like the rest */
    const char *at, *end;
    enum wire_status status; /* a failure sticks, and leaves later fields as they were */
};

typedef void codec_layout(struct codec *codec, void *message);

/* Appends `message` as one frame. */
void codec_put(struct buf *out, codec_layout *layout, const void *message);
/* Zeroes *message and fills it from the next frame. */
enum wire_status codec_read(struct wire_reader *reader, int fd, codec_layout *layout, void *message,
                            size_t message_bytes);

/* Makes a frame that is being read malformed unless `holds`. */
void codec_require(struct codec *codec, bool holds);

/* A number, or a struct of numbers with no padding. */
#define CODEC_PLAIN(codec, field) codec_plain((codec), &(field), sizeof(field))
void codec_plain(struct codec *codec, void *field, size_t size_bytes);

/* An enum with the values 0 to count - 1. */
#define CODEC_ENUM(codec, field, count) codec_enum((codec), (unsigned *)&(field), (count))
void codec_enum(struct codec *codec, unsigned *field, unsigned count);

void codec_bool(struct codec *codec, bool *field);
void codec_int(struct codec *codec, int32_t *field, int32_t least, int32_t most);
void codec_count(struct codec *codec, size_t *field, size_t most);

/* Counted bytes, or NULL. */
void codec_bytes(struct codec *codec, const char **data, size_t *size_bytes);
/* A string, or NULL. */
void codec_optional_text(struct codec *codec, const char **text);
/* A string. NULL is written as "". */
void codec_text(struct codec *codec, const char **text);
/* A string in a char array. */
#define CODEC_CHARS(codec, array) codec_chars((codec), (array), sizeof(array))
void codec_chars(struct codec *codec, char *array, size_t capacity_bytes);

/* A pointer and its count. `layout` is each item's, or NULL for items as CODEC_PLAIN takes. */
#define CODEC_LIST(codec, items, count, most, layout)                                              \
    codec_list((codec), (void *)&(items), &(count), (most), sizeof *(items), (layout))
void codec_list(struct codec *codec, void *items_field, size_t *count, size_t most,
                size_t item_bytes, codec_layout *layout);

void codec_fault(struct codec *codec, struct fault *fault);

#endif
