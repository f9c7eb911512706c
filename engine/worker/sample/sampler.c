#include "engine/worker/sample/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "engine/worker/sample/logits.h"
#include "engine/worker/sample/stages.h"

static const float banning_bias = -100;

int64_t sampler_scratch_bytes(int32_t vocabulary)
{
    return vocabulary * (int64_t)(sizeof(llama_token_data) + sizeof(float) + sizeof(int32_t)) +
           grammar_matcher_bytes();
}

int sampler_scratch_init(struct sampler_scratch *scratch, int32_t vocabulary)
{
    *scratch = (struct sampler_scratch){
        .vocabulary = vocabulary,
        .candidates = calloc((size_t)vocabulary, sizeof *scratch->candidates),
        .row = calloc((size_t)vocabulary, sizeof *scratch->row),
        .counts = calloc((size_t)vocabulary, sizeof *scratch->counts),
        .matcher = grammar_matcher_create(),
    };
    return scratch->candidates && scratch->row && scratch->counts && scratch->matcher ? 0 : -1;
}

void sampler_scratch_free(struct sampler_scratch *scratch)
{
    free(scratch->candidates);
    free(scratch->row);
    free(scratch->counts);
    grammar_matcher_free(scratch->matcher);
}

void sampler_bias(float *logits, const struct engine_bias *biases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        logits[biases[i].token] += biases[i].bias <= banning_bias ? -INFINITY : biases[i].bias;
}

void sampler_penalize(float *logits, const struct sampling *sampling,
                      const struct dry_breakers *breakers, const llama_token *history,
                      int32_t history_count, struct sampler_scratch *scratch)
{
    stages_adjust(
        &(struct adjustment){logits, sampling, breakers, history, history_count, scratch->counts});
}

/* SplitMix64's output for the state `key` after `branch` + 1 steps. */
uint64_t sampler_key(uint64_t key, uint64_t branch)
{
    key += (branch + 1) * UINT64_C(0x9E3779B97F4A7C15);
    key = (key ^ key >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    key = (key ^ key >> 27) * UINT64_C(0x94D049BB133111EB);
    return key ^ key >> 31;
}

/* Each candidate gets Gumbel noise from its own id, and the largest sum wins. Unlike a walk along
 * summed probabilities, this hardly notices the rounding that differs from batch to batch. */
static llama_token race(const llama_token_data *candidates, size_t count, float largest,
                        double temperature, uint64_t key)
{
    llama_token winner = LLAMA_TOKEN_NULL;
    double best = -INFINITY, scale = 1 / temperature;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = sampler_key(key, (uint64_t)candidates[i].id) >> 11 | 1;
        double score = (candidates[i].logit - largest) * scale;
        /* The noise is at most -log(bits / 2^53), which rules most out with no logarithm. */
        if (score + (__builtin_clzll(bits) - 10) * M_LN2 < best)
            continue;
        score -= log(-log1p(-(double)bits * 0x1p-53));
        if (score > best) {
            best = score;
            winner = candidates[i].id;
        }
    }
    return winner;
}

size_t sampler_top_count(const struct sampling *sampling, int32_t vocabulary)
{
    if (sampling->temperature < FLT_MIN && stages_keep_the_best(sampling))
        return 1;
    return sampling->top_k >= 1 && sampling->top_k < vocabulary ? (size_t)sampling->top_k : 0;
}

llama_token sampler_take(struct sampler_scratch *scratch, llama_token token)
{
    scratch->candidates[0] = (llama_token_data){.id = token};
    scratch->drawn = (struct sampler_drawn){.count = 1, .temperature = 1};
    return token;
}

llama_token sampler_draw(const float *logits, const struct sampling *sampling, uint64_t key,
                         struct sampler_scratch *scratch)
{
    llama_token_data *candidates = scratch->candidates;
    size_t top_count = sampler_top_count(sampling, scratch->vocabulary);
    size_t count = logits_top(logits, scratch->vocabulary, MAX(top_count, 1), candidates);
    if (!count)
        return LLAMA_TOKEN_NULL;
    llama_token_data best = candidates[0];
    for (size_t i = 1; i < count; i++)
        if (candidates[i].logit > best.logit)
            best = candidates[i];
    if (top_count == 1 || isinf(best.logit))
        return sampler_take(scratch, best.id);
    struct draw draw = {.logits = logits,
                        .vocabulary = scratch->vocabulary,
                        .largest = best.logit,
                        .sampling = sampling,
                        .key = key,
                        .temperature = sampling->temperature,
                        .listed = top_count > 0,
                        .least = -FLT_MAX,
                        .candidates = candidates,
                        .count = count};
    stages_filter(&draw);
    scratch->drawn =
        (struct sampler_drawn){draw.count, draw.largest, fmax(draw.temperature, FLT_MIN)};
    return race(candidates, draw.count, draw.largest, scratch->drawn.temperature, draw.key);
}

void sampler_drawn_row(const struct sampler_scratch *scratch, float *out)
{
    const double hopeless = -64; /* no noise of a race makes up for this gap */
    for (int32_t i = 0; i < scratch->vocabulary; i++)
        out[i] = -INFINITY;
    for (size_t i = 0; i < scratch->drawn.count; i++) {
        llama_token_data candidate = scratch->candidates[i];
        double gap = (candidate.logit - scratch->drawn.largest) / scratch->drawn.temperature;
        if (gap > hopeless)
            out[candidate.id] = (float)gap;
    }
}
