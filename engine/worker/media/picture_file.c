#include "engine/worker/media/picture_file.h"

#include <endian.h>
#include <string.h>

#include "base/util.h"
#include "engine/protocol/media.h"

enum {
    TAG_BYTES = 4,
    CHUNK_HEAD_BYTES = 8, /* in both formats, a tag and a size */
    PNG_SIGNATURE_BYTES = 8,
    PNG_CHUNK_BYTES = CHUNK_HEAD_BYTES + 4, /* with its checksum */
    PNG_DEPTH_AT = 24,                      /* and then the colour type */
    PNG_CLEAR_RGB_BYTES = 6,
    RIFF_HEAD_BYTES = 12,
    WEBP_FRAME_HEAD_BYTES = 16,
    WEBP_FRAME_SIDES_AT = 6,
    WEBP_SIDES_BYTES = 6,
};

static uint32_t four_bytes(const char *at)
{
    uint32_t number = 0;
    memcpy(&number, at, sizeof number);
    return number;
}

static bool has_tag(const char *at, const char *tag)
{
    return memcmp(at, tag, TAG_BYTES) == 0;
}

/* A chunk that is cut short ends the copy, so the library finds the file damaged. */
static void copy_png(struct picture_file *file, const char *data, size_t size_bytes)
{
    bool is_rgb = size_bytes > PNG_DEPTH_AT + 2 && memcmp(data + PNG_DEPTH_AT, "\x08\x02", 2) == 0;
    buf_add(&file->copy, data, PNG_SIGNATURE_BYTES);
    for (size_t at = PNG_SIGNATURE_BYTES; at + PNG_CHUNK_BYTES <= size_bytes;) {
        size_t body_bytes = MIN(be32toh(four_bytes(data + at)), size_bytes - at - PNG_CHUNK_BYTES);
        const char *tag = data + at + TAG_BYTES;
        const uint8_t *body = (const uint8_t *)tag + TAG_BYTES;
        if (has_tag(tag, "eXIf")) {
            file->exif = (const char *)body;
            file->exif_bytes = body_bytes;
        } else if (has_tag(tag, "tRNS") && is_rgb && body_bytes == PNG_CLEAR_RGB_BYTES) {
            file->clear_colour = body[1] << 16 | body[3] << 8 | body[5];
        } else if (has_tag(tag, "tRNS") || (*tag >= 'A' && *tag <= 'Z')) { /* or it is optional */
            buf_add(&file->copy, data + at, PNG_CHUNK_BYTES + body_bytes);
        }
        at += PNG_CHUNK_BYTES + body_bytes;
    }
}

/* The first frame holds the chunks of a still picture, which lack only a header. */
static void copy_first_frame(struct picture_file *file, const char *data, size_t size_bytes)
{
    static const char head[] = "WEBPVP8X\x0a\0\0\0\x10\0\0\0"; /* it may have transparency */
    for (size_t at = RIFF_HEAD_BYTES; at + CHUNK_HEAD_BYTES <= size_bytes;) {
        const char *body = data + at + CHUNK_HEAD_BYTES;
        size_t body_bytes =
            MIN(le32toh(four_bytes(data + at + TAG_BYTES)), size_bytes - at - CHUNK_HEAD_BYTES);
        if (has_tag(data + at, "ANMF") && body_bytes > WEBP_FRAME_HEAD_BYTES) {
            size_t frame_bytes = body_bytes - WEBP_FRAME_HEAD_BYTES;
            uint32_t riff_bytes = htole32(sizeof head - 1 + WEBP_SIDES_BYTES + frame_bytes);
            buf_puts(&file->copy, "RIFF");
            buf_add(&file->copy, &riff_bytes, sizeof riff_bytes);
            buf_add(&file->copy, head, sizeof head - 1);
            buf_add(&file->copy, body + WEBP_FRAME_SIDES_AT, WEBP_SIDES_BYTES);
            buf_add(&file->copy, body + WEBP_FRAME_HEAD_BYTES, frame_bytes);
            return;
        }
        at += CHUNK_HEAD_BYTES + body_bytes + body_bytes % 2;
    }
}

bool picture_file_open(struct picture_file *out, const char *data, size_t size_bytes)
{
    *out = (struct picture_file){.data = data, .size_bytes = size_bytes, .clear_colour = -1};
    const char *format = media_format(MEDIA_IMAGE, data, size_bytes);
    if (format && strcmp(format, "PNG") == 0)
        copy_png(out, data, size_bytes);
    else if (format && strcmp(format, "WEBP") == 0)
        copy_first_frame(out, data, size_bytes);
    if (out->copy.size_bytes) {
        out->data = out->copy.data;
        out->size_bytes = out->copy.size_bytes;
    }
    return !out->copy.failed;
}
