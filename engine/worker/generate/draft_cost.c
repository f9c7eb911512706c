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
    while (band < DRAFT_COST_BANDS - 1 && count >= 2 << band)
        band++;
    return band;
}

bool draft_cost_applies(const struct draft_cost *costs, struct step_size size)
{
    int64_t timed_tokens = costs->plain.context_tokens;
    return size.streams == costs->plain.streams &&
           llabs(size.context_tokens - timed_tokens) <= timed_tokens / 4 + CONTEXT_SLACK_TOKENS;
}

/* A length that has not been timed is taken to be cheaper by the token than the one before it. */
static double token_cost(const struct draft_cost *costs, struct step_size size)
{
    const double *by_drafts = costs->token_costs[band(size.streams)];
    double cost = 0;
    for (int i = 0; i <= band(size.draft_tokens); i++)
        cost = by_drafts[i] ? by_drafts[i] : cost * 2 / 3;
    return cost;
}

double draft_cost_of(const struct draft_cost *costs, struct step_size size)
{
    double cost =
        1 + token_cost(costs, size) * size.draft_tokens + (costs->drafted ? 0 : costs->return_cost);
    for (int i = 0; i < DRAFT_SOURCES_MAX; i++)
        cost += costs->pass_costs[i] * size.longest[i];
    return cost;
}

/* A step can be slow for reasons of its own, such as a shader's first use, so one sample counts
 * for at most double the estimate and `leap`. */
static void learn(double *cost, double sample, double leap)
{
    *cost += (MIN(MAX(sample, LEAST_COST), 2 * *cost + leap) - *cost) / (*cost ? 3 : 1);
}

static void note_plain(struct draft_cost *costs, struct step_size size, double step_us)
{
    if (!draft_cost_applies(costs, size))
        costs->plain_us = step_us;
    else if (costs->drafted && step_us > costs->plain_us)
        learn(&costs->return_cost, MIN(step_us / costs->plain_us - 1, 1), 0.1);
    else
        learn(&costs->plain_us, step_us, 0);
    costs->plain = size;
}

void draft_cost_note(struct draft_cost *costs, struct step_size size, int64_t step_us,
                     const int64_t source_us[DRAFT_SOURCES_MAX])
{
    for (int i = 0; i < DRAFT_SOURCES_MAX; i++) {
        if (size.longest[i])
            learn(&costs->pass_costs[i], (double)source_us[i] / costs->plain_us / size.longest[i],
                  0.5);
        costs->pass_costs[i] -= costs->pass_costs[i] / FADE_STEPS;
    }
    double *token_costs = costs->token_costs[band(size.streams)];
    if (size.draft_tokens)
        learn(&token_costs[band(size.draft_tokens)],
              ((double)step_us / costs->plain_us - 1) / size.draft_tokens, 0.5 / size.streams);
    else
        note_plain(costs, size, (double)MAX(step_us, 1));
    costs->drafted = size.draft_tokens > 0;
    for (int i = 0; i < DRAFT_COST_BANDS; i++)
        token_costs[i] -= token_costs[i] / FADE_STEPS;
    costs->return_cost -= costs->return_cost / FADE_STEPS;
}
