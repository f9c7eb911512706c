#include "engine/worker/generate/prefill_size.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum {
    /* Of the lone speed. The promise is 85; the rest pays for short steps and wrong estimates. */
    SPEED_PERCENT = 89,
    /* A fixed cost near max_pause would otherwise bring the prompt to a halt. */
    SPEED_LEAST_PERCENT = 12,
    PAUSE_PERCENT = 92, /* of max_pause, since steps vary */
    /* In shorter steps the CPU's share counts, which a lone prompt hides behind the GPU's. */
    UNNOTICED_PAUSE_US = 64000,
    /* With nobody decoding, a step only has to end in time for newcomers and cancellations. */
    LONE_STEP_US = 250000,
    /* Attention about doubles a token's cost at this depth, on models of 8B to 300B. */
    DOUBLING_DEPTH = 32768,
    CHUNK_TOKENS = 16,
    WIDE_CHUNK_TOKENS = 64, /* GPU kernels work in tiles */
    FIRST_TOKENS = 128,
    UNTIMED_TOKEN_US = 1000, /* about that of a mixture of experts on Strix Halo */
    /* Only steps of different sizes tell the two costs apart, so now and then one is short. */
    SHORT_STEP_PART = 3,
    SHORT_STEP_EVERY = 16,
    /* Much shorter steps use few of a model's experts, and say little about long ones. */
    PAIR_RATIO_LEAST = 2,
    PAIR_RATIO_MOST = 8,
    /* Other work, such as a save, may pause running answers for so many steps, within these. */
    PAUSE_STEPS = 8,
    PAUSE_LEAST_MS = 20,
    PAUSE_MOST_MS = 500,
    /* Small requests may stop long prompts for this long, and after that for this part of the time.
     */
    HOLD_MOST_US = 2000000,
    HOLD_PART = 10,
};

static double work_of(struct prefill_step step)
{
    return step.tokens * (1 + (step.depth + step.tokens / 2.0) / DOUBLING_DEPTH);
}

/* The answers' tokens that share the prompt's micro-batches. */
static int32_t riders(const struct prefill_size *prefill, struct prefill_step step)
{
    return prefill->answers_apart ? 0 : step.decoding;
}

static int32_t ubatches_of(const struct prefill_size *prefill, struct prefill_step step)
{
    return howmany(step.tokens + riders(prefill, step), prefill->ubatch_tokens);
}

static double answers_us(const struct prefill_size *prefill, struct prefill_step step)
{
    return prefill->answers_apart && step.decoding ? prefill->decode_us : 0;
}

static double cost_us(const struct prefill_size *prefill, struct prefill_step step)
{
    double fixed_us = ubatches_of(prefill, step) * prefill->fixed_us;
    step.tokens += riders(prefill, step);
    return answers_us(prefill, step) + fixed_us + work_of(step) * prefill->token_us;
}

static double lone_ubatch_us(const struct prefill_size *prefill, int32_t depth)
{
    return cost_us(prefill, (struct prefill_step){0, prefill->ubatch_tokens, depth});
}

static int32_t lone_tokens(const struct prefill_size *prefill, int32_t depth)
{
    double ubatches = prefill->sample_count ? LONE_STEP_US / lone_ubatch_us(prefill, depth) : 1;
    ubatches = MIN(MAX(ubatches, 1), prefill->batch_tokens);
    return (int32_t)MIN((int64_t)ubatches * prefill->ubatch_tokens, prefill->batch_tokens);
}

static bool keeps_speed(const struct prefill_size *prefill, struct prefill_step step, int percent)
{
    return 100 * lone_ubatch_us(prefill, step.depth) * step.tokens >=
           percent * cost_us(prefill, step) * prefill->ubatch_tokens;
}

static bool fills_ubatch(const struct prefill_size *prefill, struct prefill_step step)
{
    return step.tokens + riders(prefill, step) >= prefill->ubatch_tokens;
}

/* With experts, the fixed cost itself grows with the step until all are in use. A line through
 * short steps would hide how much quicker long ones are, so only the pause cuts a micro-batch. */
static bool fills_experts(const struct prefill_size *prefill, struct prefill_step step)
{
    return prefill->has_experts && fills_ubatch(prefill, step);
}

static bool is_enough(const struct prefill_size *prefill, struct prefill_step step)
{
    if (prefill->has_experts)
        return fills_experts(prefill, step) && keeps_speed(prefill, step, SPEED_PERCENT);
    if (!prefill->fixed_count)
        return step.tokens + riders(prefill, step) >=
               MIN(SHORT_STEP_PART * FIRST_TOKENS, prefill->ubatch_tokens);
    /* A second micro-batch would gain nothing, and the costs may be those of shallow prompts. */
    return keeps_speed(prefill, step, SPEED_PERCENT) &&
           (cost_us(prefill, step) >= UNNOTICED_PAUSE_US || fills_ubatch(prefill, step));
}

/* The next larger step. It stops at the end of each micro-batch. */
static struct prefill_step grown(const struct prefill_size *prefill, struct prefill_step step)
{
    int32_t total = step.tokens + riders(prefill, step), ubatch = prefill->ubatch_tokens;
    int32_t chunk = total < 4 * WIDE_CHUNK_TOKENS ? CHUNK_TOKENS : WIDE_CHUNK_TOKENS;
    total = MIN(roundup(total + 1, chunk), roundup(total + 1, ubatch));
    step.tokens = MIN(total - riders(prefill, step), prefill->batch_tokens - step.decoding);
    return step;
}

static int32_t mixed_tokens(const struct prefill_size *prefill, struct prefill_step next)
{
    double most_us = prefill->max_pause_ms * 1000.0 * PAUSE_PERCENT / 100;
    struct prefill_step step = {next.decoding, CHUNK_TOKENS - 1, next.depth};
    step = grown(prefill, step);
    while (step.tokens < next.tokens || !is_enough(prefill, step)) {
        struct prefill_step larger = grown(prefill, step);
        if (larger.tokens == step.tokens || (most_us && cost_us(prefill, larger) > most_us &&
                                             keeps_speed(prefill, step, SPEED_LEAST_PERCENT)))
            break;
        step = larger;
    }
    return step.tokens;
}

static bool wants_short_step(const struct prefill_size *prefill)
{
    uint64_t every =
        prefill->fixed_count < PREFILL_SAMPLES ? 1 + prefill->fixed_count : SHORT_STEP_EVERY;
    uint64_t since = prefill->sample_count - prefill->fixed_at;
    return since % (every + 1) == every;
}

int32_t prefill_size_tokens(const struct prefill_size *prefill, struct prefill_step next)
{
    if (!next.decoding)
        return lone_tokens(prefill, next.depth);
    if (!prefill->sample_count)
        return MIN(FIRST_TOKENS, prefill->batch_tokens - next.decoding);
    int32_t tokens = mixed_tokens(prefill, next);
    bool whole = next.tokens && tokens >= next.tokens;
    next.tokens = tokens;
    if (whole || fills_experts(prefill, next) || !wants_short_step(prefill))
        return tokens;
    int32_t short_tokens = MIN(tokens, prefill->ubatch_tokens) / SHORT_STEP_PART;
    /* The least step cannot be cut, so a longer one makes the pair. */
    return short_tokens >= CHUNK_TOKENS
               ? short_tokens
               : MIN(tokens >= 2 * CHUNK_TOKENS ? CHUNK_TOKENS : SHORT_STEP_PART * CHUNK_TOKENS,
                     prefill->batch_tokens - next.decoding);
}

double prefill_size_ms(const struct prefill_size *prefill, int32_t first, int32_t end)
{
    struct prefill_step step = {0, end - first, first};
    return (prefill->sample_count ? cost_us(prefill, step) : work_of(step) * UNTIMED_TOKEN_US) /
           1000;
}

int32_t prefill_size_pause_ms(const struct prefill_size *prefill)
{
    double pause_ms = MAX(PAUSE_STEPS * prefill->decode_us / 1000, PAUSE_LEAST_MS);
    return (int32_t)MIN(pause_ms, PAUSE_MOST_MS);
}

static int compare_reals(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* One slow step, as when a shader is compiled, must not count. */
static double median(const double ring[PREFILL_SAMPLES], uint64_t added)
{
    double sorted[PREFILL_SAMPLES];
    size_t count = MIN(added, PREFILL_SAMPLES);
    memcpy(sorted, ring, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_reals);
    return sorted[(count - 1) / 2];
}

/* The line through two steps in a row meets zero tokens at the fixed cost. */
static void note_pair(struct prefill_size *prefill, struct prefill_sample a,
                      struct prefill_sample b)
{
    double ratio = MAX(a.work, b.work) / MIN(a.work, b.work);
    if (ratio < PAIR_RATIO_LEAST || ratio > PAIR_RATIO_MOST)
        return;
    double fixed_us = (a.took_us * b.work - b.took_us * a.work) / (b.work - a.work);
    if (fabs(fixed_us) > MIN(a.took_us, b.took_us)) /* one of them was held up */
        return;
    prefill->fixed_samples_us[prefill->fixed_count++ % PREFILL_SAMPLES] = fixed_us;
    prefill->fixed_at = prefill->sample_count;
}

static void estimate(struct prefill_size *prefill)
{
    size_t count = MIN(prefill->sample_count, PREFILL_SAMPLES);
    double least_us = prefill->samples[0].took_us, token_us[PREFILL_SAMPLES];
    for (size_t i = 1; i < count; i++)
        least_us = MIN(least_us, prefill->samples[i].took_us);
    double fixed_us =
        prefill->fixed_count ? median(prefill->fixed_samples_us, prefill->fixed_count) : 0;
    /* No micro-batch is cheaper than a plain step, and no token is free. */
    prefill->fixed_us = MIN(MAX(fixed_us, prefill->decode_us), least_us * 0.95);
    for (size_t i = 0; i < count; i++)
        token_us[i] = (prefill->samples[i].took_us - prefill->fixed_us) / prefill->samples[i].work;
    prefill->token_us = median(token_us, count);
}

void prefill_size_note(struct prefill_size *prefill, struct prefill_step step, int64_t step_us)
{
    double took_us = (double)MAX(step_us, 1);
    if (!step.tokens)
        prefill->decode_us += (took_us - prefill->decode_us) / (prefill->decode_us ? 4 : 1);
    if (step.tokens < CHUNK_TOKENS)
        return;
    int32_t ubatches = ubatches_of(prefill, step);
    took_us = MAX(took_us - answers_us(prefill, step), took_us / 2);
    step.tokens += riders(prefill, step);
    struct prefill_sample sample = {work_of(step) / ubatches, took_us / ubatches};
    uint64_t index = prefill->sample_count++;
    if (index)
        note_pair(prefill, prefill->samples[(index - 1) % PREFILL_SAMPLES], sample);
    prefill->samples[index % PREFILL_SAMPLES] = sample;
    estimate(prefill);
}

bool prefill_size_may_hold(const struct prefill_size *prefill)
{
    return prefill->held_us < HOLD_MOST_US;
}

void prefill_size_note_hold(struct prefill_size *prefill, bool held, int64_t step_us)
{
    prefill->held_us = MAX(prefill->held_us + (held ? step_us : -step_us / (HOLD_PART - 1)), 0);
}
