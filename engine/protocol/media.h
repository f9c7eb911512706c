/* A picture or a sound in a prompt, as the file that the client sent. */
#ifndef ENGINE_PROTOCOL_MEDIA_H
#define ENGINE_PROTOCOL_MEDIA_H

#include "base/text.h"

enum {
    ENGINE_MEDIA_MAX = 1024, /* of one prompt */
    MEDIA_HASH_BYTES = 32,
};

enum media_kind {
    MEDIA_IMAGE,
    MEDIA_AUDIO,
    MEDIA_KIND_COUNT
};

struct engine_media {
    struct text_span mark; /* the part of the prompt's text that it takes the place of */
    enum media_kind kind;
    const char *data;
    size_t size_bytes;
    uint8_t hash[MEDIA_HASH_BYTES]; /* SHA-256 of `data` */
    const char *param;              /* its place in the request */
    /* The client can no longer take it back, so if it cannot be used, a note takes its place. */
    bool settled;
};

/* "PNG", "WAV" and so on, by the file's first bytes. NULL unless that is a format of this kind. */
const char *media_format(enum media_kind kind, const char *data, size_t size_bytes);
/* The formats of a kind, as a sentence lists them. */
const char *media_formats_text(enum media_kind kind);
/* What a model reads in place of one that is left out. Takes a noun, and then the reason. */
#define MEDIA_NOTE_FORMAT "[%s left out: %s]"
/* "Image" or "Audio". */
const char *media_noun(enum media_kind kind);

#endif
