#include "server/api/llama/pieces.h"

#include <math.h>
#include <string.h>
#include <unistr.h>

#include "server/api/openai/logprobs.h"

void pieces_write_text(struct buf *out, const char *bytes, size_t size_bytes)
{
    buf_putc(out, '"');
    for (size_t at = 0; at < size_bytes;) {
        ucs4_t character = 0;
        int taken_bytes = u8_mbtoucr(&character, (const uint8_t *)bytes + at, size_bytes - at);
        if (taken_bytes < 0 || !character)
            buf_puts(out, "\\ufffd");
        else if (character < ' ' || character == '"' || character == '\\')
            buf_printf(out, "\\u%04x", character);
        else
            buf_add(out, bytes + at, (size_t)taken_bytes);
        at += (size_t)MAX(taken_bytes, 1);
    }
    buf_putc(out, '"');
}

void pieces_write_token(struct buf *out, const struct engine_candidate *token)
{
    buf_printf(out, "{\"id\":%d,\"piece\":", token->token);
    if (u8_check((const uint8_t *)token->piece, token->piece_bytes) ||
        memchr(token->piece, 0, token->piece_bytes))
        logprobs_write_bytes(out, token);
    else
        pieces_write_text(out, token->piece, token->piece_bytes);
    buf_putc(out, '}');
}

/* Leaves the object open. JSON has no infinity for an impossible token. */
static void write_candidate(struct buf *out, const struct engine_candidate *token, bool plain)
{
    double logprob = fmin(fmax(token->logprob, -9999), 0);
    buf_printf(out, "{\"id\":%d,\"%s\":%.8g,\"token\":", token->token, plain ? "prob" : "logprob",
               plain ? exp(logprob) : logprob);
    pieces_write_text(out, token->piece, token->piece_bytes);
    buf_puts(out, ",\"bytes\":");
    logprobs_write_bytes(out, token);
}

void pieces_write_odds(struct buf *out, const struct engine_logprob *logprob, bool plain)
{
    write_candidate(out, &logprob->chosen, plain);
    buf_puts(out, plain ? ",\"top_probs\":[" : ",\"top_logprobs\":[");
    for (size_t i = 0; i < logprob->top_count; i++) {
        buf_puts(out, i ? "," : "");
        write_candidate(out, &logprob->top[i], plain);
        buf_putc(out, '}');
    }
    buf_puts(out, "]}");
}
