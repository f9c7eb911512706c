#include "engine/worker/sample/stages.h"

#include <float.h>
#include <math.h>

#include "base/util.h"
#include "engine/worker/sample/dry.h"
#include "engine/worker/sample/logits.h"
#include "engine/worker/sample/sampler.h"

static void list_candidates(struct draw *draw)
{
    if (!draw->listed)
        draw->count = logits_from(draw->logits, draw->vocabulary, draw->least, draw->candidates);
    draw->listed = true;
}

static void cut_below(struct draw *draw, float least)
{
    draw->least = MAX(draw->least, least);
    size_t kept = 0;
    for (size_t i = 0; draw->listed && i < draw->count; i++)
        if (draw->candidates[i].logit >= least)
            draw->candidates[kept++] = draw->candidates[i];
    draw->count = kept;
}

/* Lists the candidates, sets each `p` to exp(logit - largest), and returns their sum. */
static double weigh(struct draw *draw)
{
    list_candidates(draw);
    double mass = 0;
    for (size_t i = 0; i < draw->count; i++) {
        draw->candidates[i].p = expf(draw->candidates[i].logit - draw->largest);
        mass += draw->candidates[i].p;
    }
    return mass;
}

/* In nats, of candidates whose weights add up to `mass`. */
static double entropy_of(const struct draw *draw, double mass)
{
    double gaps = 0;
    for (size_t i = 0; i < draw->count; i++)
        gaps += draw->candidates[i].p * ((double)draw->largest - draw->candidates[i].logit);
    return gaps / mass + log(mass);
}

static void penalize(const struct adjustment *row)
{
    const struct sampling *sampling = row->sampling;
    float repeat = (float)sampling->repeat_penalty;
    float frequency = (float)sampling->frequency_penalty;
    float presence = (float)sampling->presence_penalty;
    if (repeat == 1 && frequency == 0 && presence == 0)
        return;
    int32_t first = 0;
    if (sampling->repeat_last_n >= 0 && sampling->repeat_last_n < row->history_count)
        first = row->history_count - (int32_t)sampling->repeat_last_n;
    for (int32_t i = first; i < row->history_count; i++)
        row->counts[row->history[i]]++;
    for (int32_t i = first; i < row->history_count; i++) {
        int32_t *count = &row->counts[row->history[i]];
        if (!*count)
            continue;
        float *logit = &row->logits[row->history[i]];
        *logit = *logit <= 0 ? *logit * repeat : *logit / repeat;
        *logit -= (float)*count * frequency + presence;
        *count = 0;
    }
}

/* Keeps the logits within n standard deviations of the largest. The deviation is the whole row's,
 * so it makes no difference that top-k has run. */
static void keep_top_n_sigma(struct draw *draw)
{
    if (draw->sampling->top_n_sigma <= 0)
        return;
    double count = 0, sum = 0, squares = 0;
    for (int32_t i = 0; i < draw->vocabulary; i++) {
        double gap = (double)draw->largest - draw->logits[i];
        if (isfinite(gap)) {
            count++;
            sum += gap;
            squares += gap * gap;
        }
    }
    double variance = (squares - sum * sum / count) / count;
    cut_below(draw, draw->largest - (float)(draw->sampling->top_n_sigma * sqrt(MAX(variance, 0))));
}

/* Keeps the tokens whose surprise is nearest to the expected one, which may drop the likeliest. */
static void keep_typical(struct draw *draw)
{
    double share = draw->sampling->typical_p;
    if (share >= 1)
        return;
    double mass = weigh(draw);
    float typical_gap = (float)MAX(entropy_of(draw, mass) - log(mass), 0);
    /* To save ranking them: these are less typical than the likeliest, and too light to be needed.
     */
    float negligible = (float)log((1 - share) * mass / (double)draw->count);
    cut_below(draw, draw->largest + MIN(negligible, -2 * typical_gap));
    llama_token_data *candidates = draw->candidates;
    for (size_t i = 0; i < draw->count; i++)
        candidates[i].logit = -fabsf(draw->largest - candidates[i].logit - typical_gap);
    draw->count = logits_keep_mass(candidates, draw->count, share * mass);
    draw->largest = -FLT_MAX;
    for (size_t i = 0; i < draw->count; i++) {
        candidates[i].logit = draw->logits[candidates[i].id];
        draw->largest = MAX(draw->largest, candidates[i].logit);
    }
}

static void keep_min_p(struct draw *draw)
{
    if (draw->sampling->min_p > 0)
        cut_below(draw, draw->largest + logf((float)MIN(draw->sampling->min_p, 1)));
}

static void keep_top_p(struct draw *draw)
{
    double share = MAX(draw->sampling->top_p, 0), mass = 0;
    if (share >= 1)
        return;
    if (draw->listed || draw->least > -FLT_MAX) {
        mass = weigh(draw);
    } else {
        /* Of a whole row, only those that can stay are listed. Even all the tokens below
         * `negligible` weigh less than what is cut off, and min-p is the next stage. */
        mass = logits_mass(draw->logits, draw->vocabulary, draw->largest);
        float negligible = (float)log((1 - share) * mass / draw->vocabulary);
        cut_below(draw, draw->largest + MIN(negligible, 0));
        keep_min_p(draw);
        weigh(draw);
    }
    draw->count = logits_keep_mass(draw->candidates, draw->count, share * mass);
}

static bool excludes_top_choices(const struct sampling *sampling)
{
    return sampling->xtc_probability > 0 && sampling->xtc_threshold <= 0.5;
}

/* XTC: now and then, of the tokens that reach the threshold only the least likely stays. */
static void exclude_top_choices(struct draw *draw)
{
    const uint64_t branch = UINT64_C(1) << 33;
    if (!excludes_top_choices(draw->sampling) ||
        (double)(sampler_key(draw->key, branch) >> 11) * 0x1p-53 >= draw->sampling->xtc_probability)
        return;
    double bar = weigh(draw) * draw->sampling->xtc_threshold;
    llama_token_data spared = {.id = LLAMA_TOKEN_NULL, .logit = INFINITY};
    size_t kept = 0;
    for (size_t i = 0; i < draw->count; i++) {
        llama_token_data candidate = draw->candidates[i];
        if (candidate.p < bar)
            draw->candidates[kept++] = candidate;
        else if (candidate.logit < spared.logit ||
                 (candidate.logit == spared.logit && candidate.id > spared.id))
            spared = candidate;
    }
    if (spared.id == LLAMA_TOKEN_NULL)
        return;
    draw->candidates[kept] = spared;
    draw->count = kept + 1;
    draw->largest = spared.logit;
}

/* Dynamic temperature: the more even the candidates, the higher in its range. */
static void follow_entropy(struct draw *draw)
{
    double range = draw->sampling->dynatemp_range;
    if (range <= 0)
        return;
    double mass = weigh(draw);
    if (draw->count < 2)
        return;
    double evenness = entropy_of(draw, mass) / log((double)draw->count);
    double lowest = MAX(draw->temperature - range, 0), highest = draw->temperature + range;
    draw->temperature =
        lowest + (highest - lowest) * pow(evenness, draw->sampling->dynatemp_exponent);
}

bool stages_keep_the_best(const struct sampling *sampling)
{
    return sampling->typical_p >= 1 && !excludes_top_choices(sampling) &&
           sampling->dynatemp_range <= 0;
}

static const struct {
    void (*adjust)(const struct adjustment *row);
    void (*filter)(struct draw *draw);
} STAGES[] = {
#define ADJUST(function) {.adjust = (function)},
#define FILTER(function) {.filter = (function)},
#define NO_STAGE
#define PARAMETER(name, kind, least, most, stage, ...) stage
#include "base/sampling.def"
};

void stages_adjust(const struct adjustment *row)
{
    for (size_t i = 0; i < COUNT_OF(STAGES); i++)
        if (STAGES[i].adjust)
            STAGES[i].adjust(row);
}

void stages_filter(struct draw *draw)
{
    for (size_t i = 0; i < COUNT_OF(STAGES); i++)
        if (STAGES[i].filter)
            STAGES[i].filter(draw);
    list_candidates(draw);
}
