/* Chooses the drafts of a step that promise the most tokens for the time. It only calculates. */
#ifndef ENGINE_WORKER_GENERATE_DRAFT_CHOICE_H
#define ENGINE_WORKER_GENERATE_DRAFT_CHOICE_H

#include "engine/worker/generate/draft_cost.h"

struct draft_source {
    const struct draft_source_ops *ops;
    void *state;
};

/* What the model and its cache allow in one step. */
struct draft_limits {
    int32_t tokens;      /* in all */
    int32_t even_tokens; /* for each stream, if all have as many */
    bool uneven;         /* any stream may have any number */
    bool apart;          /* otherwise: one stream may have any number */
    bool restores;       /* after a wrong guess, that one computes its right ones again */
};

/* What one slot could draft. The caller sets the first two, and reads the last two. */
struct draft_offer {
    bool streams; /* it is one of the step's streams */
    int32_t tokens_max;
    int source; /* that it would draft from, or -1 */
    int32_t tokens;
    double chance; /* that one more token, and all before it, would be right */
    int32_t drafts;
    int chosen; /* the source of those */
};

/* The caller sets all but the last two. */
struct draft_choice {
    const struct draft_cost *costs;
    const struct draft_source *sources;
    struct draft_offer *offers; /* by slot */
    int32_t slot_count;
    struct draft_limits limits;
    struct step_size plain, best;
    double best_rate; /* in tokens a plain step */
};

/* Starts with no drafts. */
void draft_choice_begin(struct draft_choice *choice);
/* After a source's `offer`: gives it each slot where it beats the earlier ones, and keeps that mix
 * if it is the best yet. */
void draft_choice_add(struct draft_choice *choice, int source);

#endif
