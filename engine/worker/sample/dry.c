#include "engine/worker/sample/dry.h"

#include <math.h>
#include <string.h>

enum {
    LONGEST_TOKENS = 2048 /* a longer passage counts as this long */
};

static const char *const USUAL_BREAKERS[] = {"\n", ":", "\"", "*"};
static const double PENALTY_MAX = 1e30; /* finite, since a grammar may need the token */

int dry_breakers_init(struct dry_breakers *breakers, const struct engine_job *request,
                      const struct vocab *vocab)
{
    *breakers = (struct dry_breakers){.vocab = vocab};
    const char *const *texts = request->has_breakers ? request->breakers : USUAL_BREAKERS;
    size_t count = request->has_breakers ? request->breaker_count : COUNT_OF(USUAL_BREAKERS);
    for (size_t i = 0; i < count; i++) {
        size_t size_bytes = strlen(texts[i]);
        if (!size_bytes)
            continue;
        buf_add(&breakers->texts, texts[i], size_bytes + 1);
        breakers->ends_one[(uint8_t)texts[i][size_bytes - 1]] = true;
    }
    return breakers->texts.failed ? -1 : 0;
}

void dry_breakers_free(struct dry_breakers *breakers)
{
    buf_free(&breakers->texts);
}

/* Whether `text` ends after `end_bytes` of the last of `tokens`. */
static bool ends_at(const struct vocab *vocab, const llama_token *tokens, int32_t count,
                    size_t end_bytes, struct token_piece text)
{
    struct token_piece piece = vocab_piece(vocab, tokens[--count], true);
    for (piece.size_bytes = end_bytes;; piece = vocab_piece(vocab, tokens[--count], true)) {
        while (piece.size_bytes && text.size_bytes)
            if (piece.bytes[--piece.size_bytes] != text.bytes[--text.size_bytes])
                return false;
        if (!text.size_bytes || !count)
            return !text.size_bytes;
    }
}

/* Whether a breaker ends in the last of `tokens`. It may start in an earlier one. */
static bool breaks(const struct dry_breakers *breakers, const llama_token *tokens, int32_t count)
{
    struct token_piece piece = vocab_piece(breakers->vocab, tokens[count - 1], true);
    for (size_t i = 0; i < piece.size_bytes; i++) {
        if (!breakers->ends_one[(uint8_t)piece.bytes[i]])
            continue;
        for (size_t at = 0; at < breakers->texts.size_bytes;) {
            struct token_piece text = {breakers->texts.data + at,
                                       strlen(breakers->texts.data + at)};
            if (ends_at(breakers->vocab, tokens, count, i + 1, text))
                return true;
            at += text.size_bytes + 1;
        }
    }
    return false;
}

/* For each token of `window`, finds the longest ending of the window, of up to `most` tokens, that
 * has also stood before it. Leaves 1 + that length in `lengths`, if it reaches `least`. This is
 * the Z algorithm, run backwards: inside a match, what the ending says of itself is reused. */
static void find_passages(const llama_token *window, int32_t count, int32_t least, int32_t most,
                          int32_t *lengths)
{
    const llama_token *last = window + count - 1;
    int32_t own[LONGEST_TOKENS];
    int32_t match_from = 0, match_to = 0;
    for (int32_t back = 1; back < count; back++) {
        int32_t length = back < match_to ? MIN(own[back - match_from], match_to - back) : 0;
        while (length < most && back + length < count && last[-length] == last[-back - length])
            length++;
        if (back < most)
            own[back] = length;
        if (back + length > match_to) {
            match_from = back;
            match_to = back + length;
        }
        if (length >= least)
            lengths[last[1 - back]] = MAX(lengths[last[1 - back]], 1 + length);
    }
}

void dry_penalize(const struct adjustment *row)
{
    const struct sampling *sampling = row->sampling;
    if (sampling->dry_multiplier <= 0)
        return;
    int32_t count = row->history_count, least = (int32_t)sampling->dry_allowed_length, most = 0;
    if (sampling->dry_penalty_last_n >= 0 && sampling->dry_penalty_last_n < count)
        count = (int32_t)sampling->dry_penalty_last_n;
    const llama_token *window = row->history + row->history_count - count;
    while (most < MIN(count, LONGEST_TOKENS) && !breaks(row->breakers, window, count - most))
        most++;
    if (most < least)
        return;
    find_passages(window, count, least, most, row->counts);
    double base = sampling->dry_base >= 1 ? sampling->dry_base : SAMPLING_USUAL_DRY_BASE;
    for (int32_t i = 1; i < count; i++) {
        int32_t length = row->counts[window[i]] - 1;
        row->counts[window[i]] = 0;
        if (length >= 0 && !breaks(row->breakers, &window[i], 1))
            row->logits[window[i]] -=
                (float)fmin(sampling->dry_multiplier * pow(base, length - least), PENALTY_MAX);
    }
}
