#include "engine/worker/generate/draft_cost.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

/* A step can be slow for reasons of its own, such as a shader's first use. */
#define EXCESS_MAX_STEPS 1.5
/* Plain steps that have slowed by this much show that drafts were not to blame for slow ones. */
#define SLOWDOWN 1.25
/* In plain steps. Each trial of a shape that will not last is paid for again, so it needs a reason.
 */
#define UNTIMED_BRIEF_TOKEN 0.04

enum {
    CONTEXT_SLACK_TOKENS = 256, /* for each stream */
    CONTEXT_SLACK_SHARE = 8,
    PLAIN_SAMPLES = 2,
    TRUSTED_SAMPLES = DRAFT_COST_SETTLING_STEPS + 2,
    /* A trial of a shape loses about five steps, so these keep trials under 1% of the time. */
    EXPIRY_STEPS = 2048,
    UNCOMPARED_STEPS_MAX = 512,
    /* The steps that a change of shape is spread over. */
    LASTING_STEPS = 64,
    BRIEF_STEPS = 8,
};

static int stream_band(int32_t streams)
{
    int band = 0;
    for (int32_t most = 1; streams > most && band < DRAFT_COST_STREAM_BANDS - 1; band++)
        most += most < 4 ? 1 : most % 3 ? most / 2 : most / 3;
    return band;
}

static int length_band(struct step_size size)
{
    int32_t length = size.draft_tokens / size.streams;
    int band = MIN(length, 4);
    for (; length >= 8 && band < DRAFT_COST_LENGTH_BANDS - 1; length /= 2)
        band++;
    return band;
}

static int32_t live_count(const struct draft_cost *costs, const struct cost_samples *samples)
{
    return costs->clock - samples->taken_at > EXPIRY_STEPS ? 0 : samples->count;
}

static void add(const struct draft_cost *costs, struct cost_samples *samples, double value)
{
    memmove(samples->values + 1, samples->values, sizeof samples->values - sizeof(float));
    samples->values[0] = (float)MAX(value, 0);
    samples->count = MIN(live_count(costs, samples) + 1, DRAFT_COST_SAMPLES);
    samples->taken_at = costs->clock;
}

/* The lower median, since a disturbance only ever adds time. 0 without samples. */
static double median(const struct cost_samples *samples)
{
    float best = 0;
    for (int32_t i = 0; i < samples->count; i++) {
        int32_t below = 0;
        for (int32_t j = 0; j < samples->count; j++)
            below += samples->values[j] < samples->values[i];
        if (2 * below < samples->count)
            best = MAX(best, samples->values[i]);
    }
    return best;
}

static bool is_trusted(const struct draft_cost *costs, const struct cost_samples *samples)
{
    return live_count(costs, samples) >= TRUSTED_SAMPLES;
}

static bool is_like(struct step_size plain, struct step_size size)
{
    return size.streams == plain.streams && llabs(size.context_tokens - plain.context_tokens) <=
                                                plain.context_tokens / CONTEXT_SLACK_SHARE +
                                                    (int64_t)CONTEXT_SLACK_TOKENS * size.streams;
}

static bool can_compare(const struct stream_costs *band, struct step_size size)
{
    return band->plain_us.count >= PLAIN_SAMPLES && is_like(band->plain, size);
}

static bool same_shape(struct step_size a, struct step_size b)
{
    return a.streams == b.streams && a.draft_tokens == b.draft_tokens && a.apart == b.apart;
}

/* A length that has not been timed is taken to be cheaper by the token than the one before it. */
static double token_cost(const struct draft_cost *costs, const struct stream_costs *band,
                         struct step_size size)
{
    const struct cost_samples *by_length = band->tokens[size.apart];
    double cost = size.lasting ? 0 : UNTIMED_BRIEF_TOKEN;
    for (int i = 0; i <= length_band(size); i++)
        cost = is_trusted(costs, &by_length[i]) ? median(&by_length[i]) : cost * 2 / 3;
    return cost;
}

/* A shape that will not last is soon left again, and pays for that too. */
static double change_us(const struct draft_cost *costs, struct step_size size)
{
    double first_us = median(&costs->excess_us[0]);
    double whole_us = first_us + median(&costs->excess_us[1]);
    if (same_shape(costs->last, size))
        return 0;
    if (size.lasting || !size.draft_tokens)
        return costs->last.streams == size.streams ? whole_us / LASTING_STEPS : 0;
    bool follows_brief = costs->last.draft_tokens && !costs->last.lasting;
    if (follows_brief)
        return whole_us / BRIEF_STEPS;
    return (first_us + whole_us) * MAX(1 - size.all_right, 1.0 / BRIEF_STEPS);
}

double draft_cost_of(const struct draft_cost *costs, struct step_size size)
{
    const struct stream_costs *band = &costs->by_streams[stream_band(size.streams)];
    double cost = 1 + token_cost(costs, band, size) * size.draft_tokens;
    if (band->plain_us.count)
        cost += change_us(costs, size) / median(&band->plain_us);
    for (int i = 0; i < DRAFT_SOURCES_MAX; i++)
        if (size.longest[i] && is_trusted(costs, &band->passes[i]))
            cost += median(&band->passes[i]) * size.longest[i];
    return cost;
}

bool draft_cost_needs_plain(const struct draft_cost *costs, struct step_size size)
{
    const struct stream_costs *band = &costs->by_streams[stream_band(size.streams)];
    return !can_compare(band, size) &&
           (!is_trusted(costs, &band->tokens[size.apart][length_band(size)]) ||
            costs->clock - costs->compared_at > UNCOMPARED_STEPS_MAX);
}

/* Learns what a change of shape adds, and returns the time of the last step without that. */
static double settled_us(struct draft_cost *costs, double step_us)
{
    if (costs->repeats < DRAFT_COST_SETTLING_STEPS) {
        costs->settling_us[costs->repeats] = step_us;
        return step_us - median(&costs->excess_us[costs->repeats]);
    }
    if (costs->repeats == DRAFT_COST_SETTLING_STEPS)
        for (int i = 0; i < DRAFT_COST_SETTLING_STEPS; i++)
            add(costs, &costs->excess_us[i],
                MIN(costs->settling_us[i] - step_us, step_us * EXCESS_MAX_STEPS));
    return step_us;
}

static void note_plain(struct draft_cost *costs, struct stream_costs *band, double step_us)
{
    if (costs->repeats < DRAFT_COST_SETTLING_STEPS)
        return;
    if (costs->repeats == DRAFT_COST_SETTLING_STEPS) {
        band->earlier_plain_us = can_compare(band, costs->last) ? median(&band->plain_us) : 0;
        band->plain_us.count = 0;
    }
    add(costs, &band->plain_us, step_us);
    band->plain = costs->last;
    if (band->plain_us.count == PLAIN_SAMPLES && band->earlier_plain_us &&
        median(&band->plain_us) > band->earlier_plain_us * SLOWDOWN) {
        memset(band->tokens, 0, sizeof band->tokens);
        memset(band->passes, 0, sizeof band->passes);
    }
}

static void note_drafts(struct draft_cost *costs, struct stream_costs *band, double step_us,
                        const int64_t *source_us)
{
    struct step_size size = costs->last;
    double plain_us = median(&band->plain_us);
    add(costs, &band->tokens[size.apart][length_band(size)],
        (step_us / plain_us - 1) / size.draft_tokens);
    for (int i = 0; i < DRAFT_SOURCES_MAX; i++)
        if (size.longest[i])
            add(costs, &band->passes[i], (double)source_us[i] / plain_us / size.longest[i]);
}

void draft_cost_note(struct draft_cost *costs, struct step_size size, int64_t step_us,
                     const int64_t source_us[DRAFT_SOURCES_MAX])
{
    costs->repeats =
        same_shape(costs->last, size) ? MIN(costs->repeats, DRAFT_COST_SETTLING_STEPS) + 1 : 0;
    costs->last = size;
    if (!size.streams)
        return;
    costs->clock++;
    struct stream_costs *band = &costs->by_streams[stream_band(size.streams)];
    double took_us = settled_us(costs, (double)MAX(step_us, 1));
    if (!size.draft_tokens)
        note_plain(costs, band, took_us);
    if (!can_compare(band, size))
        return;
    costs->compared_at = costs->clock;
    if (size.draft_tokens)
        note_drafts(costs, band, took_us, source_us);
}
