/* The stages that the sampling parameters stand for, in the order of base/sampling.def. None keeps
 * state from one draw to the next, and one that is off returns at once. */
#ifndef ENGINE_WORKER_SAMPLE_STAGES_H
#define ENGINE_WORKER_SAMPLE_STAGES_H

#include <llama.h>

#include "base/sampling.h"

/* What an ADJUST stage gets. It changes the row in place, once for each position, but bans no
 * token: a grammar may yet need it. */
struct adjustment {
    float *logits;
    const struct sampling *sampling;
    const struct dry_breakers *breakers;
    const llama_token *history;
    int32_t history_count;
    int32_t *counts; /* one for each token; all 0 before and after a stage */
};

/* What a FILTER stage gets. It narrows the candidates, and leaves at least one. Top-k has already
 * run. */
struct draw {
    const float *logits; /* the whole row */
    int32_t vocabulary;
    float largest; /* of the candidates; finite */
    const struct sampling *sampling;
    uint64_t key;       /* a stage that needs chance takes a branch of it above 2^32 */
    double temperature; /* applied after the last stage, so a stage may change it */

    /* Listing a whole vocabulary is slow, so it is put off. Until `listed`, the candidates are the
     * tokens whose logits reach `least`. */
    bool listed;
    float least;
    llama_token_data *candidates; /* in no order */
    size_t count;
};

void stages_adjust(const struct adjustment *row);
/* Whether a draw at temperature 0 gives the largest logit, so that it needs no filters. */
bool stages_keep_the_best(const struct sampling *sampling);
/* Leaves the candidates listed. */
void stages_filter(struct draw *draw);

#endif
