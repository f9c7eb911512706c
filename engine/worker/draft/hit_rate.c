#include "engine/worker/draft/hit_rate.h"

enum {
    TALLY_MEMORY = 128,
    PRIOR_WEIGHT = 4,
};

void tally_fade(struct tally *tally)
{
    tally->right -= tally->right / TALLY_MEMORY;
    tally->all -= tally->all / TALLY_MEMORY;
}

void tally_add(struct tally *tally, bool right)
{
    tally_fade(tally);
    tally->right += (float)right;
    tally->all++;
}

double tally_chance(const struct tally *tally, double prior)
{
    return (tally->right + prior * PRIOR_WEIGHT) / (tally->all + PRIOR_WEIGHT);
}
