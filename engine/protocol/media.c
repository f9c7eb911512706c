#include "engine/protocol/media.h"

#include <string.h>

#include "base/util.h"

enum {
    TAG_AT_BYTES = 8, /* where a RIFF file says what it holds */
    SIGNATURE_BYTES = 12,
};

static const struct {
    enum media_kind kind;
    const char *name, *start, *tag;
} FORMATS[] = {
    {MEDIA_IMAGE, "PNG", "\x89PNG\r\n", ""}, {MEDIA_IMAGE, "JPEG", "\xff\xd8\xff", ""},
    {MEDIA_IMAGE, "WEBP", "RIFF", "WEBP"},   {MEDIA_IMAGE, "GIF", "GIF8", ""},
    {MEDIA_AUDIO, "WAV", "RIFF", "WAVE"},    {MEDIA_AUDIO, "FLAC", "fLaC", ""},
    {MEDIA_AUDIO, "OGG", "OggS", ""},        {MEDIA_AUDIO, "MP3", "ID3", ""},
    {MEDIA_AUDIO, "MP3", "\xff\xfb", ""},    {MEDIA_AUDIO, "MP3", "\xff\xfa", ""},
    {MEDIA_AUDIO, "MP3", "\xff\xf3", ""},    {MEDIA_AUDIO, "MP3", "\xff\xf2", ""},
    {MEDIA_AUDIO, "MP3", "\xff\xe3", ""},
};

const char *media_format(enum media_kind kind, const char *data, size_t size_bytes)
{
    for (size_t i = 0; size_bytes >= SIGNATURE_BYTES && i < COUNT_OF(FORMATS); i++)
        if (FORMATS[i].kind == kind && !memcmp(data, FORMATS[i].start, strlen(FORMATS[i].start)) &&
            !memcmp(data + TAG_AT_BYTES, FORMATS[i].tag, strlen(FORMATS[i].tag)))
            return FORMATS[i].name;
    return NULL;
}

const char *media_formats_text(enum media_kind kind)
{
    return kind == MEDIA_IMAGE ? "PNG, JPEG, WebP or GIF" : "WAV, MP3, FLAC or Ogg";
}

const char *media_noun(enum media_kind kind)
{
    return kind == MEDIA_IMAGE ? "Image" : "Audio";
}
