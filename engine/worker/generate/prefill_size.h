/* How many prompt tokens a step takes, from how long steps have taken. */
#ifndef ENGINE_WORKER_GENERATE_PREFILL_SIZE_H
#define ENGINE_WORKER_GENERATE_PREFILL_SIZE_H

#include <stdint.h>

/* Zero-initialise all but the first two. */
struct prefill_size {
    int32_t batch_tokens, ubatch_tokens;
    double decode_us; /* a step with no prompt in it */
    double token_us;  /* a prompt token, with its share of the step */
};

/* For a step that also has one token of each of `decoding` sequences. */
int32_t prefill_size_tokens(const struct prefill_size *prefill, int32_t decoding);
/* The longest that running streams may be held up for other work: as for a chunk of a prompt. */
int32_t prefill_size_pause_ms(const struct prefill_size *prefill);
void prefill_size_note(struct prefill_size *prefill, int32_t prefill_tokens, int64_t step_us);

#endif
