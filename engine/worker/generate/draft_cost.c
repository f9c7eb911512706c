#include "engine/worker/generate/draft_cost.h"

#include <stdlib.h>

#include "base/util.h"

#define LEAST_COST 1e-6 /* 0 means that nothing was measured */

enum {
    CONTEXT_SLACK_TOKENS = 256,
    FADE_STEPS = 2048, /* costs fade, so that one which stopped all drafts is measured again */
};

static int band(int32_t count)
{
    int band = 0;
    while (band < TARIFF_BANDS - 1 && count >= 2 << band)
        band++;
    return band;
}

bool tariff_applies(const struct tariff *tariff, struct step_size size)
{
    int64_t timed_tokens = tariff->plain.context_tokens;
    return size.streams == tariff->plain.streams &&
           llabs(size.context_tokens - timed_tokens) <= timed_tokens / 4 + CONTEXT_SLACK_TOKENS;
}

/* A length that has not been timed is taken to be cheaper by the token than the one before it. */
static double token_cost(const struct tariff *tariff, struct step_size size)
{
    const double *costs = tariff->token_costs[band(size.streams)];
    double cost = 0;
    for (int i = 0; i <= band(size.draft_tokens); i++)
        cost = costs[i] ? costs[i] : cost * 2 / 3;
    return cost;
}

double tariff_cost(const struct tariff *tariff, struct step_size size)
{
    return 1 + token_cost(tariff, size) * size.draft_tokens +
           tariff->model_cost * size.model_tokens + (tariff->drafted ? 0 : tariff->return_cost);
}

/* A step can be slow for reasons of its own, such as a shader's first use, so one sample counts
 * for at most double the estimate and `leap`. */
static void learn(double *cost, double sample, double leap)
{
    *cost += (MIN(MAX(sample, LEAST_COST), 2 * *cost + leap) - *cost) / (*cost ? 3 : 1);
}

static void note_plain(struct tariff *tariff, struct step_size size, double step_us)
{
    if (!tariff_applies(tariff, size))
        tariff->plain_us = step_us;
    else if (tariff->drafted && step_us > tariff->plain_us)
        learn(&tariff->return_cost, MIN(step_us / tariff->plain_us - 1, 1), 0.1);
    else
        learn(&tariff->plain_us, step_us, 0);
    tariff->plain = size;
}

void tariff_note(struct tariff *tariff, struct step_size size, int64_t step_us, int64_t model_us)
{
    if (size.model_tokens)
        learn(&tariff->model_cost, (double)model_us / tariff->plain_us / size.model_tokens, 0.5);
    double *token_costs = tariff->token_costs[band(size.streams)];
    if (size.draft_tokens)
        learn(&token_costs[band(size.draft_tokens)],
              ((double)step_us / tariff->plain_us - 1) / size.draft_tokens, 0.5 / size.streams);
    else
        note_plain(tariff, size, (double)MAX(step_us, 1));
    tariff->drafted = size.draft_tokens > 0;
    for (int i = 0; i < TARIFF_BANDS; i++)
        token_costs[i] -= token_costs[i] / FADE_STEPS;
    tariff->model_cost -= tariff->model_cost / FADE_STEPS;
    tariff->return_cost -= tariff->return_cost / FADE_STEPS;
}
