/* Decodes one file at a time, for all threads, and remembers which files decode: a conversation
 * sends its pictures again with each turn. */
#ifndef ENGINE_WORKER_MEDIA_DECODER_H
#define ENGINE_WORKER_MEDIA_DECODER_H

#include <mtmd.h>

#include "base/fault.h"
#include "engine/protocol/media.h"

struct decoder;

/* Borrows `context`. FAULT_BAD_FILE or FAULT_NO_ROOM. */
struct decoder *decoder_create(const mtmd_context *context, int64_t most_pixels,
                               struct fault *fault);
void decoder_free(struct decoder *decoder);

/* All fail as picture_measure does. */

/* The chunks of a file, without their data, for mtmd_input_chunks_free. *out_exact is false if only
 * the header has been read, so that a picture may yet be turned. */
mtmd_input_chunks *decoder_outline(struct decoder *decoder, const struct engine_media *media,
                                   bool *out_exact, struct fault *fault);
/* Decodes a file that has an outline, which is exact from then on. */
int decoder_check(struct decoder *decoder, const struct engine_media *media, struct fault *fault);
/* The chunks with their data. The last file that was checked is not decoded again. */
mtmd_input_chunks *decoder_cut(struct decoder *decoder, const struct engine_media *media,
                               struct fault *fault);

#endif
