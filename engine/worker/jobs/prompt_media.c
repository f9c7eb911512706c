#include "engine/worker/jobs/prompt_media.h"

#include <stdlib.h>

void prompt_media_free(struct prompt_media *media)
{
    buf_free(&media->added.spans);
    buf_free(&media->added.sources);
    free((void *)media->rows);
    wire_reader_free(&media->frame);
}
