#include "engine/worker/sample/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "engine/worker/sample/logits.h"

static const float banning_bias = -100;

int64_t sampler_scratch_bytes(int32_t vocabulary)
{
    return vocabulary * (int64_t)(sizeof(llama_token_data) + sizeof(float) + sizeof(int32_t));
}

int sampler_scratch_init(struct sampler_scratch *scratch, int32_t vocabulary)
{
    *scratch = (struct sampler_scratch){
        .vocabulary = vocabulary,
        .candidates = calloc((size_t)vocabulary, sizeof *scratch->candidates),
        .row = calloc((size_t)vocabulary, sizeof *scratch->row),
        .counts = calloc((size_t)vocabulary, sizeof *scratch->counts),
    };
    return scratch->candidates && scratch->row && scratch->counts ? 0 : -1;
}

void sampler_scratch_free(struct sampler_scratch *scratch)
{
    free(scratch->candidates);
    free(scratch->row);
    free(scratch->counts);
}

void sampler_bias(float *logits, const struct engine_bias *biases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        logits[biases[i].token] += biases[i].bias <= banning_bias ? -INFINITY : biases[i].bias;
}

void sampler_penalize(float *logits, const struct engine_sampling *sampling,
                      const llama_token *history, int32_t history_count,
                      struct sampler_scratch *scratch)
{
    float repeat = (float)sampling->repeat_penalty;
    float frequency = (float)sampling->frequency_penalty;
    float presence = (float)sampling->presence_penalty;
    if (repeat == 1 && frequency == 0 && presence == 0)
        return;
    int32_t first = 0;
    if (sampling->repeat_last_n >= 0 && sampling->repeat_last_n < history_count)
        first = history_count - (int32_t)sampling->repeat_last_n;
    for (int32_t i = first; i < history_count; i++)
        scratch->counts[history[i]]++;
    for (int32_t i = first; i < history_count; i++) {
        int32_t *count = &scratch->counts[history[i]];
        if (!*count)
            continue;
        float *logit = &logits[history[i]];
        *logit = *logit <= 0 ? *logit * repeat : *logit / repeat;
        *logit -= (float)*count * frequency + presence;
        *count = 0;
    }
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

/* Sets each `p` to exp(logit - largest), and returns their sum. */
static double weigh(llama_token_data *candidates, size_t count, float largest)
{
    double mass = 0;
    for (size_t i = 0; i < count; i++) {
        candidates[i].p = expf(candidates[i].logit - largest);
        mass += candidates[i].p;
    }
    return mass;
}

static float min_p_logit(const struct engine_sampling *sampling, float largest)
{
    return sampling->min_p > 0 ? largest + logf((float)MIN(sampling->min_p, 1)) : -FLT_MAX;
}

/* Applies top-p and min-p to the top k. */
static size_t narrow(llama_token_data *candidates, size_t count, float largest,
                     const struct engine_sampling *sampling)
{
    if (sampling->top_p < 1)
        count = logits_keep_mass(candidates, count,
                                 sampling->top_p * weigh(candidates, count, largest));
    float least = min_p_logit(sampling, largest);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (candidates[i].logit >= least)
            candidates[kept++] = candidates[i];
    return kept;
}

/* Applies top-p and min-p to the whole row, without sorting it. */
static size_t gather(const float *logits, float largest, const struct engine_sampling *sampling,
                     struct sampler_scratch *scratch)
{
    int32_t vocabulary = scratch->vocabulary;
    float least = min_p_logit(sampling, largest);
    if (sampling->top_p >= 1)
        return logits_from(logits, vocabulary, least, scratch->candidates);
    double mass = logits_mass(logits, vocabulary, largest);
    /* Even all the tokens below this weigh less than what top-p cuts off. */
    float negligible = (float)log((1 - MAX(sampling->top_p, 0)) * mass / vocabulary);
    least = MAX(least, largest + MIN(negligible, 0));
    size_t count = logits_from(logits, vocabulary, least, scratch->candidates);
    weigh(scratch->candidates, count, largest);
    return logits_keep_mass(scratch->candidates, count, sampling->top_p * mass);
}

size_t sampler_top_count(const struct engine_sampling *sampling, int32_t vocabulary)
{
    if (sampling->temperature < FLT_MIN)
        return 1;
    return sampling->top_k >= 1 && sampling->top_k < vocabulary ? (size_t)sampling->top_k : 0;
}

llama_token sampler_draw(const float *logits, const struct engine_sampling *sampling, uint64_t key,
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
        return best.id;
    count = top_count ? narrow(candidates, count, best.logit, sampling)
                      : gather(logits, best.logit, sampling, scratch);
    return race(candidates, count, best.logit, sampling->temperature, key);
}
