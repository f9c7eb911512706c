/* Turns a picture's file into upright pixels, through GraphicsMagick. One thread at a time. */
#ifndef ENGINE_WORKER_MEDIA_PICTURE_H
#define ENGINE_WORKER_MEDIA_PICTURE_H

#include "base/fault.h"
#include "engine/protocol/media.h"

enum {
    /* At the peak of decoding. The library keeps 8 bytes, and as many again go to a turned copy, or
     * to a codec that needs the whole picture, as for progressive JPEG and lossless WebP. */
    PICTURE_BYTES_PER_PIXEL = 18
};

struct picture_size {
    uint32_t width, height;
};

/* FAULT_BAD_FILE. */
int picture_start(struct fault *fault);

/* These fail with FAULT_NO_MEMORY, or with FAULT_INVALID and a reason that starts with "it". */

/* Reads only the header, so EXIF may yet swap the sides. Refuses more than `most_pixels`. */
int picture_measure(const char *data, size_t size_bytes, int64_t most_pixels,
                    struct picture_size *out, struct fault *fault);

/* The first frame of a picture that has been measured, turned as its EXIF says, on white where it
 * is transparent. Three bytes a pixel, for the caller to free. */
uint8_t *picture_decode(const char *data, size_t size_bytes, struct picture_size *out,
                        struct fault *fault);

#endif
