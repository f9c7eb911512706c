/* Guesses how a sequence goes on from an earlier place where its last tokens stood, and learns how
 * often that is right. It learns from every token, drafted or not, so learning wastes no step. */
#ifndef ENGINE_WORKER_DRAFT_NGRAM_H
#define ENGINE_WORKER_DRAFT_NGRAM_H

#include "engine/worker/draft/hit_rate.h"
#include "engine/worker/draft/source.h"

extern const struct draft_source_ops draft_ngram_ops;

enum {
    NGRAM_GRADES = 7 /* matches of 1, 2, 3-4, 5-8, 9-16, 17-32 and more tokens */
};

/* Zero-initialise it. */
struct ngram {
    int32_t seen;    /* tokens taken in */
    int32_t source;  /* the index of the token that it expects next */
    int32_t matched; /* tokens before `source` that equal the last ones; 0: no guess */
    int32_t anchor;  /* where the last long match broke off, or 0 */
    struct tally tallies[NGRAM_GRADES];
};

/* Takes in the tokens added since the last call. */
void ngram_follow(struct ngram *ngram, const llama_token *tokens, int32_t count);
/* The chance that a guess is right, if the `depth` guesses before it are. */
double ngram_chance(const struct ngram *ngram, int32_t depth);
/* Writes guesses after the tokens that it has seen. */
void ngram_draft(const struct ngram *ngram, llama_token *tokens, int32_t draft_tokens);

#endif
