/* Passes over a whole row of logits, with the widest vectors that the CPU has. */
#ifndef ENGINE_WORKER_SAMPLE_LOGITS_H
#define ENGINE_WORKER_SAMPLE_LOGITS_H

#include <llama.h>

/* The `wanted` largest, in no order; among equals, the lowest ids. Leaves out -INFINITY and NAN.
 * Returns how many it found. */
size_t logits_top(const float *logits, int32_t count, size_t wanted, llama_token_data *out);
/* Those that reach `least`, which is finite. */
size_t logits_from(const float *logits, int32_t count, float least, llama_token_data *out);
/* The sum of exp(logit - largest). */
double logits_mass(const float *logits, int32_t count, float largest);

/* Keeps the fewest of the largest candidates whose `p` add up to `mass`. Returns how many. */
size_t logits_keep_mass(llama_token_data *candidates, size_t count, double mass);
/* Largest first. */
void logits_sort(llama_token_data *candidates, size_t count);

#endif
