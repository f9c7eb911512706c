/* How often a source's recent guesses were right. */
#ifndef ENGINE_WORKER_DRAFT_HIT_RATE_H
#define ENGINE_WORKER_DRAFT_HIT_RATE_H

#include <stdbool.h>

/* Zero-initialise it. */
struct tally {
    float right, all;
};

void tally_add(struct tally *tally, bool right);
/* Forgets a little, so that a guesser that was given up on gets another try. */
void tally_fade(struct tally *tally);
/* The chance that the next is right, which is `prior` until there are some. */
double tally_chance(const struct tally *tally, double prior);

#endif
