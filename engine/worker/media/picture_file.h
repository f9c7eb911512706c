/* What the image library gets wrong in a file's wrapping. It inflates a PNG's text chunks without
 * limit, misses its EXIF and its transparent colour, and refuses an animated WebP. */
#ifndef ENGINE_WORKER_MEDIA_PICTURE_FILE_H
#define ENGINE_WORKER_MEDIA_PICTURE_FILE_H

#include <stdint.h>

#include "base/buf.h"

struct picture_file {
    /* What to give the library: the file itself, or a copy that is no larger. */
    const char *data;
    size_t size_bytes;
    const char *exif; /* NULL, or in the file */
    size_t exif_bytes;
    int32_t clear_colour; /* 0xRRGGBB, or -1 */
    struct buf copy;
};

/* Takes any bytes, and borrows them. False without memory. Free `copy` either way. */
bool picture_file_open(struct picture_file *out, const char *data, size_t size_bytes);

#endif
