/* Tokens and their bytes, as JSON text. */
#ifndef SERVER_API_LLAMA_PIECES_H
#define SERVER_API_LLAMA_PIECES_H

#include "server/inference/request.h"

/* A string, with U+FFFD for each NUL and each byte that is part of no character. */
void pieces_write_text(struct buf *out, const char *bytes, size_t size_bytes);
/* {"id", "piece"}, where a piece that is not whole characters is an array of bytes. */
void pieces_write_token(struct buf *out, const struct engine_candidate *token);
/* An entry of completion_probabilities, with probabilities if `plain` and else their logarithms. */
void pieces_write_odds(struct buf *out, const struct engine_logprob *logprob, bool plain);

#endif
