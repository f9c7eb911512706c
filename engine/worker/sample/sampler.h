/* Draws a token with the distribution of libllama's chain: bias, the stages of stages.h, and
 * temperature. It keeps no state: a draw depends only on its key, so a paused sequence, or several
 * positions of one step, draw what they would have drawn alone. */
#ifndef ENGINE_WORKER_SAMPLE_SAMPLER_H
#define ENGINE_WORKER_SAMPLE_SAMPLER_H

#include <llama.h>

#include "engine/grammar/matcher.h"
#include "engine/protocol/job.h"
#include "engine/worker/sample/dry.h"

enum {
    SAMPLER_LOGITS_PER_HELPER = 200000 /* scanning fewer takes less time than waking a thread */
};

/* The latest draw, which was among the first `count` candidates. */
struct sampler_drawn {
    size_t count;
    float largest;
    double temperature;
};

/* Working memory for one thread. */
struct sampler_scratch {
    int32_t vocabulary;
    llama_token_data *candidates;
    float *row;
    int32_t *counts; /* all 0 between calls */
    struct grammar_matcher *matcher;
    struct sampler_drawn drawn;
};

int64_t sampler_scratch_bytes(int32_t vocabulary);
/* -1 without memory; free it either way. */
int sampler_scratch_init(struct sampler_scratch *scratch, int32_t vocabulary);
void sampler_scratch_free(struct sampler_scratch *scratch);

/* These change `logits`. No field of `sampling` is unset. */
void sampler_bias(float *logits, const struct engine_bias *biases, size_t count);
void sampler_penalize(float *logits, const struct sampling *sampling,
                      const struct dry_breakers *breakers, const llama_token *history,
                      int32_t history_count, struct sampler_scratch *scratch);

/* Derives a key, whose draws are independent of those of any other key or `branch`. */
uint64_t sampler_key(uint64_t key, uint64_t branch);

/* How many of the largest logits a draw looks at; 0 for all. */
size_t sampler_top_count(const struct sampling *sampling, int32_t vocabulary);

/* LLAMA_TOKEN_NULL if every token is banned. */
llama_token sampler_draw(const float *logits, const struct sampling *sampling, uint64_t key,
                         struct sampler_scratch *scratch);
/* A draw that can only give `token`, which it returns. */
llama_token sampler_take(struct sampler_scratch *scratch, llama_token token);
/* Writes the logits whose softmax the latest draw followed, with -INFINITY where it had no chance.
 * That draw gave a token, and the candidates are as it left them. */
void sampler_drawn_row(const struct sampler_scratch *scratch, float *out);

#endif
