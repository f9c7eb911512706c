/* How many prompt tokens a step takes, from how long steps have taken. A micro-batch costs a fixed
 * time and a time for each token. Beside running answers, a step takes the fewest tokens that keep
 * the prompt near its lone speed, and more while nobody would notice the pause. It takes fewer if
 * the answers would wait too long. */
#ifndef ENGINE_WORKER_GENERATE_PREFILL_SIZE_H
#define ENGINE_WORKER_GENERATE_PREFILL_SIZE_H

#include <stdbool.h>
#include <stdint.h>

enum {
    PREFILL_SAMPLES = 5
};

struct prefill_step {
    int32_t decoding; /* the running answers, with a token each */
    int32_t tokens;   /* of prompts */
    int32_t depth;    /* the cells before those */
};

/* One micro-batch. `work` is its tokens, weighted by their depth. */
struct prefill_sample {
    double work, took_us;
};

/* Zero-initialise all but the first five. */
struct prefill_size {
    int32_t batch_tokens, ubatch_tokens;
    int32_t max_pause_ms; /* 0: no limit */
    bool answers_apart;   /* libllama gives the answers' tokens a micro-batch of their own */
    bool has_experts;

    double decode_us; /* a step with no prompt in it */
    double fixed_us, token_us;
    /* The latest of each, in rings. */
    struct prefill_sample samples[PREFILL_SAMPLES];
    double fixed_samples_us[PREFILL_SAMPLES];
    uint64_t sample_count, fixed_count;
    uint64_t fixed_at; /* by `sample_count` */
    int64_t held_us;   /* that long prompts stood still, and later steps have not made up for */
};

/* The most prompt tokens for a step. `next.tokens` is the rest of the prompt that goes first if
 * all of that prompt's work would have fitted one micro-batch, and otherwise 0. */
int32_t prefill_size_tokens(const struct prefill_size *prefill, struct prefill_step next);
/* How long a prompt alone takes from cell `first` to cell `end`. */
double prefill_size_ms(const struct prefill_size *prefill, int32_t first, int32_t end);
/* The longest that running streams may be held up for other work. */
int32_t prefill_size_pause_ms(const struct prefill_size *prefill);
void prefill_size_note(struct prefill_size *prefill, struct prefill_step step, int64_t step_us);

/* Whether long prompts can afford to stand still for a small request. */
bool prefill_size_may_hold(const struct prefill_size *prefill);
void prefill_size_note_hold(struct prefill_size *prefill, bool held, int64_t step_us);

#endif
