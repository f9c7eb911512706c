#include "engine/worker/draft/hit_rate.h"

#include "base/util.h"

#define MODEL_PRIOR 0.75 /* about what published heads reach */

enum {
    TALLY_MEMORY = 128,
    PRIOR_WEIGHT = 4,
    /* A model is judged only by the drafts that it is asked for, so a few misses must not end
     * those. Another try takes some dozens of steps, and so comes seldom. */
    MODEL_PRIOR_WEIGHT = 16,
    RETRY_STEPS = 2048,
};

void tally_add(struct tally *tally, bool right)
{
    tally->right += (float)right - tally->right / TALLY_MEMORY;
    tally->all += 1 - tally->all / TALLY_MEMORY;
}

static double weigh(const struct tally *tally, double prior, double weight)
{
    return (tally->right + prior * weight) / (tally->all + weight);
}

double tally_chance(const struct tally *tally, double prior)
{
    return weigh(tally, prior, PRIOR_WEIGHT);
}

void hit_rates_add(struct hit_rates *rates, int32_t drafts, int32_t right)
{
    for (int32_t depth = 0; depth < MIN(right + 1, drafts); depth++) {
        int32_t index = MIN(depth, HIT_RATES_DEPTHS - 1);
        tally_add(&rates->tallies[index], depth < right);
        rates->untried_steps[index] = 0;
    }
}

void hit_rates_age(struct hit_rates *rates)
{
    for (int i = 0; i < HIT_RATES_DEPTHS; i++) {
        rates->untried_steps[i] = (rates->untried_steps[i] + 1) % RETRY_STEPS;
        if (!rates->untried_steps[i])
            rates->tallies[i] = (struct tally){0};
    }
}

/* Each depth is taken to be like the one before, until it has been tried. */
double hit_rates_chance(const struct hit_rates *rates, int32_t depth)
{
    double chance = MODEL_PRIOR;
    for (int i = 0; i <= MIN(depth, HIT_RATES_DEPTHS - 1); i++)
        chance = weigh(&rates->tallies[i], chance, MODEL_PRIOR_WEIGHT);
    return chance;
}
