#include "engine/worker/sample/grammar.h"

#include <float.h>
#include <math.h>

#include "engine/worker/llama/guard.h"
#include "engine/worker/sample/logits.h"

enum {
    LIKELY_TOKENS = 512,
    TOKEN_NAME_MAX_BYTES = 256,
};

static int32_t find_token(const void *owner, const char *text, size_t size_bytes)
{
    const struct vocab *vocab = owner;
    llama_token token = -1;
    int32_t count = 0;
    struct fault ignored;
    if (size_bytes > TOKEN_NAME_MAX_BYTES ||
        guard_tokenize(vocab->llama, text, (int32_t)size_bytes, &token, 1, true, &count, &ignored))
        return -1;
    return count == 1 ? token : -1;
}

int grammar_compile_for(const struct vocab *vocab, const char *text, struct grammar_program *out,
                        struct fault *fault)
{
    return grammar_compile(text, &(struct grammar_tokens){find_token, vocab}, out, fault);
}

void grammar_init(struct grammar *constraint, const struct grammar_program *program,
                  const struct substring *trigger, _Atomic int64_t *held_bytes)
{
    *constraint = (struct grammar){
        .program = program,
        .held_bytes = held_bytes,
        .trigger = program && trigger->size_bytes ? trigger : NULL,
    };
}

void grammar_free(struct grammar *constraint)
{
    if (constraint->program)
        *constraint->held_bytes -= grammar_place_bytes(&constraint->place);
    grammar_place_free(&constraint->place);
    *constraint = (struct grammar){0};
}

/* Refuses a token that runs past the trigger's end, since the grammar takes only whole tokens. */
static bool pass_before_trigger(struct grammar *constraint, struct token_piece piece)
{
    const struct substring *trigger = constraint->trigger;
    uint16_t matched_bytes = constraint->matched_bytes;
    for (size_t i = 0; i < piece.size_bytes; i++) {
        if (matched_bytes == trigger->size_bytes)
            return false;
        matched_bytes = substring_advance(trigger, matched_bytes, piece.bytes[i]);
    }
    constraint->matched_bytes = matched_bytes;
    if (matched_bytes == trigger->size_bytes)
        constraint->trigger = NULL;
    return true;
}

static bool allows(struct grammar_matcher *matcher, const struct vocab *vocab, llama_token token)
{
    if (llama_vocab_is_eog(vocab->llama, token))
        return grammar_matcher_allows_end(matcher);
    struct token_piece piece = vocab_piece(vocab, token, true);
    return grammar_matcher_allows(matcher, token, piece.bytes, piece.size_bytes);
}

static int move_past(struct grammar *constraint, struct grammar_matcher *matcher,
                     const struct vocab *vocab, llama_token token, struct fault *fault)
{
    struct token_piece piece = vocab_piece(vocab, token, true);
    int64_t before_bytes = grammar_place_bytes(&constraint->place);
    int result = grammar_matcher_advance(matcher, token, piece.bytes, piece.size_bytes, fault);
    *constraint->held_bytes += grammar_place_bytes(&constraint->place) - before_bytes;
    return result;
}

/* Bans those of the first `count` candidates that the grammar rules out. Returns how many stay. */
static size_t mask(const struct vocab *vocab, float *logits, struct sampler_scratch *scratch,
                   size_t count)
{
    size_t allowed = 0;
    for (size_t i = 0; i < count; i++) {
        llama_token token = scratch->candidates[i].id;
        if (allows(scratch->matcher, vocab, token))
            allowed++;
        else
            logits[token] = -INFINITY;
    }
    return allowed;
}

/* The rest of the row is left alone if its likeliest tokens already give a draw all it looks at. */
static void mask_row(const struct vocab *vocab, float *logits, const struct sampling *sampling,
                     struct sampler_scratch *scratch)
{
    size_t wanted = sampler_top_count(sampling, scratch->vocabulary);
    if (wanted) {
        size_t likely = logits_top(logits, scratch->vocabulary, LIKELY_TOKENS, scratch->candidates);
        if (mask(vocab, logits, scratch, likely) >= wanted)
            return;
    }
    size_t count = logits_from(logits, scratch->vocabulary, -FLT_MAX, scratch->candidates);
    mask(vocab, logits, scratch, count);
}

int grammar_draw(struct grammar *constraint, const struct vocab *vocab, float *logits,
                 const struct sampling *sampling, uint64_t key, struct sampler_scratch *scratch,
                 llama_token *out, struct fault *fault)
{
    *out = sampler_draw(logits, sampling, key, scratch);
    if (constraint->trigger) {
        while (*out != LLAMA_TOKEN_NULL &&
               !pass_before_trigger(constraint, vocab_piece(vocab, *out, true))) {
            logits[*out] = -INFINITY;
            *out = sampler_draw(logits, sampling, key, scratch);
        }
        return 0;
    }
    if (!constraint->program || *out == LLAMA_TOKEN_NULL)
        return 0;

    /* Checking one token is thousands of times cheaper than checking all, and usually enough. */
    struct grammar_matcher *matcher = scratch->matcher;
    grammar_matcher_begin(matcher, constraint->program, &constraint->place);
    if (!allows(matcher, vocab, *out)) {
        mask_row(vocab, logits, sampling, scratch);
        *out = sampler_draw(logits, sampling, sampler_key(key, UINT32_MAX), scratch);
    }
    if (grammar_matcher_check(matcher, fault))
        return -1;
    if (*out == LLAMA_TOKEN_NULL || llama_vocab_is_eog(vocab->llama, *out))
        return 0;
    return move_past(constraint, matcher, vocab, *out, fault);
}

int grammar_offer(struct grammar *constraint, const struct vocab *vocab, llama_token token,
                  struct sampler_scratch *scratch, struct fault *fault)
{
    if (constraint->trigger)
        return pass_before_trigger(constraint, vocab_piece(vocab, token, true));
    if (!constraint->program)
        return 1;
    struct grammar_matcher *matcher = scratch->matcher;
    grammar_matcher_begin(matcher, constraint->program, &constraint->place);
    if (!allows(matcher, vocab, token))
        return grammar_matcher_check(matcher, fault);
    return move_past(constraint, matcher, vocab, token, fault) ? -1 : 1;
}
