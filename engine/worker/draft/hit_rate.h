/* How often a source's recent guesses were right. */
#ifndef ENGINE_WORKER_DRAFT_HIT_RATE_H
#define ENGINE_WORKER_DRAFT_HIT_RATE_H

#include <stdbool.h>
#include <stdint.h>

enum {
    HIT_RATES_DEPTHS = 4
};

/* Zero-initialise it. */
struct tally {
    float right, all;
};

void tally_add(struct tally *tally, bool right);
/* The chance that the next is right, which is `prior` until there are some. */
double tally_chance(const struct tally *tally, double prior);

/* The same for a model's drafts, which grow worse with their depth. Zero-initialise it. */
struct hit_rates {
    struct tally tallies[HIT_RATES_DEPTHS]; /* the last is for all further depths too */
    int32_t untried_steps[HIT_RATES_DEPTHS];
};

/* The first `right` of `drafts` guesses were right. */
void hit_rates_add(struct hit_rates *rates, int32_t drafts, int32_t right);
/* For each step: forgets depths that were long given up on, so that they get another try. */
void hit_rates_age(struct hit_rates *rates);
/* That a guess is right, if the `depth` before it are. */
double hit_rates_chance(const struct hit_rates *rates, int32_t depth);

#endif
