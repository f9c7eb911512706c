#include "engine/worker/sample/grammar.h"

#include <float.h>
#include <math.h>

#include "engine/worker/llama/guard.h"
#include "engine/worker/sample/logits.h"

enum {
    LIKELY_TOKENS = 512
};

struct cloning {
    const struct llama_sampler *original;
    struct llama_sampler *copy;
};

static void clone_grammar(void *data)
{
    struct cloning *cloning = data;
    cloning->copy = llama_sampler_clone(cloning->original);
}

int grammar_init(struct grammar *constraint, const struct llama_sampler *grammar,
                 const struct substring *trigger, struct fault *fault)
{
    struct cloning cloning = {.original = grammar};
    if (grammar && guard_run(clone_grammar, &cloning, fault))
        return fault_no_memory(fault);
    *constraint = (struct grammar){
        .grammar = cloning.copy,
        .trigger = grammar && trigger->size_bytes ? trigger : NULL,
    };
    return 0;
}

void grammar_free(struct grammar *constraint)
{
    if (constraint->grammar)
        llama_sampler_free(constraint->grammar);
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

/* Bans in `logits` those of the candidates that the grammar rules out. */
static int mask(struct grammar *constraint, float *logits, llama_token_data *candidates,
                size_t count, struct fault *fault)
{
    llama_token_data_array array = {.data = candidates, .size = count, .selected = -1};
    if (guard_sampler_apply(constraint->grammar, &array, fault))
        return -1;
    for (size_t i = 0; i < array.size; i++)
        logits[array.data[i].id] = array.data[i].logit;
    return 0;
}

/* The rest of the row is left alone if its likeliest tokens already give a draw all it looks at. */
static int mask_row(struct grammar *constraint, float *logits, const struct sampling *sampling,
                    struct sampler_scratch *scratch, struct fault *fault)
{
    llama_token_data *candidates = scratch->candidates;
    size_t count = logits_top(logits, scratch->vocabulary, LIKELY_TOKENS, candidates);
    if (mask(constraint, logits, candidates, count, fault))
        return -1;
    size_t allowed = 0, wanted = sampler_top_count(sampling, scratch->vocabulary);
    for (size_t i = 0; i < count; i++)
        allowed += candidates[i].logit > -INFINITY;
    if (wanted && allowed >= wanted)
        return 0;
    count = logits_from(logits, scratch->vocabulary, -FLT_MAX, candidates);
    return mask(constraint, logits, candidates, count, fault);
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
    if (!constraint->grammar || *out == LLAMA_TOKEN_NULL)
        return 0;

    /* Checking one token is thousands of times cheaper than checking all, and usually enough. */
    if (mask(constraint, logits, &(llama_token_data){*out, logits[*out], 0}, 1, fault))
        return -1;
    if (logits[*out] == -INFINITY) {
        if (mask_row(constraint, logits, sampling, scratch, fault))
            return -1;
        *out = sampler_draw(logits, sampling, sampler_key(key, UINT32_MAX), scratch);
    }
    if (*out == LLAMA_TOKEN_NULL || llama_vocab_is_eog(vocab->llama, *out))
        return 0;
    return guard_sampler_accept(constraint->grammar, *out, fault);
}

int grammar_offer(struct grammar *constraint, const struct vocab *vocab, llama_token token,
                  struct fault *fault)
{
    if (constraint->trigger)
        return pass_before_trigger(constraint, vocab_piece(vocab, token, true));
    if (!constraint->grammar)
        return 1;
    llama_token_data candidate = {.id = token};
    llama_token_data_array array = {.data = &candidate, .size = 1, .selected = -1};
    if (guard_sampler_apply(constraint->grammar, &array, fault))
        return -1;
    if (candidate.logit == -INFINITY)
        return 0;
    return guard_sampler_accept(constraint->grammar, token, fault) ? -1 : 1;
}
