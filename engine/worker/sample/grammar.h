/* Holds one sequence to a grammar, from its start or from a trigger text on. */
#ifndef ENGINE_WORKER_SAMPLE_GRAMMAR_H
#define ENGINE_WORKER_SAMPLE_GRAMMAR_H

#include <stdatomic.h>

#include "engine/grammar/matcher.h"
#include "engine/worker/sample/sampler.h"
#include "engine/worker/text/substring.h"
#include "engine/worker/text/vocab.h"

/* Zero-initialised, it allows everything. */
struct grammar {
    const struct grammar_program *program;
    struct grammar_place place;
    _Atomic int64_t *held_bytes;     /* a total that the place's size is part of */
    const struct substring *trigger; /* NULL once the grammar binds */
    uint16_t matched_bytes;
};

/* As grammar_compile, with the tokens of `vocab`. */
int grammar_compile_for(const struct vocab *vocab, const char *text, struct grammar_program *out,
                        struct fault *fault);

/* Borrows all. `program` may be NULL. An empty trigger binds at once. */
void grammar_init(struct grammar *constraint, const struct grammar_program *program,
                  const struct substring *trigger, _Atomic int64_t *held_bytes);
void grammar_free(struct grammar *constraint);

/* As sampler_draw, among the allowed tokens, and moves past the one drawn. May change `logits`. */
int grammar_draw(struct grammar *constraint, const struct vocab *vocab, float *logits,
                 const struct sampling *sampling, uint64_t key, struct sampler_scratch *scratch,
                 llama_token *out, struct fault *fault);

/* Moves past `token`, which ends no turn, if it is allowed. Returns whether it is, or -1. */
int grammar_offer(struct grammar *constraint, const struct vocab *vocab, llama_token token,
                  struct sampler_scratch *scratch, struct fault *fault);

#endif
