/* Any bytes: what is taken from a picture's file lies within it, and its copy is no larger. */
#include <stdlib.h>

#include "engine/worker/media/picture_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    const char *start = (const char *)data;
    struct picture_file file;
    picture_file_open(&file, start, size_bytes);
    if (file.size_bytes > size_bytes ||
        (file.exif && file.exif + file.exif_bytes > start + size_bytes))
        abort();
    buf_free(&file.copy);
    return 0;
}
