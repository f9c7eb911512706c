/* Lays out a prompt that asks for the text between a prefix and a suffix. */
#ifndef ENGINE_WORKER_TEXT_INFILL_H
#define ENGINE_WORKER_TEXT_INFILL_H

#include "engine/worker/text/tokenizer.h"

/* Adds a prompt that has a suffix, for a vocabulary that has the three marks. To stay within
 * `room_tokens` it leaves out the first files, and then the text farthest from the gap, and sets
 * sink->cut. INT64_MAX keeps all of it. */
int infill_add(const struct vocab *vocab, const struct engine_prompt *prompt, int64_t room_tokens,
               struct token_sink *sink, struct fault *fault);

#endif
