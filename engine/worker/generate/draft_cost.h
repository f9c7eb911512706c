/* What drafts add to the time of a step, from how long steps have taken. */
#ifndef ENGINE_WORKER_GENERATE_DRAFT_COST_H
#define ENGINE_WORKER_GENERATE_DRAFT_COST_H

#include "engine/worker/draft/source.h"

enum {
    DRAFT_COST_BANDS = 9 /* of streams or drafts: 1, 2-3, 4-7 and so on */
};

/* A step with no prompt in it. */
struct step_size {
    int32_t streams;
    int64_t context_tokens; /* of all its streams */
    int32_t draft_tokens;
    /* Each source's longest draft: one that computes takes a pass for each token of that. */
    int32_t longest[DRAFT_SOURCES_MAX];
};

/* Zero-initialise it: what has not been measured looks cheap, and so gets tried. */
struct draft_cost {
    struct step_size plain; /* the last step without drafts */
    double plain_us;
    bool drafted; /* in the last step */
    /* In plain steps: */
    double token_costs[DRAFT_COST_BANDS][DRAFT_COST_BANDS]; /* by streams, then drafts */
    double pass_costs[DRAFT_SOURCES_MAX];                   /* by source */
    double return_cost; /* libllama builds its graph again when drafting stops */
};

/* Whether a plain step like this one has been timed. Costs mean nothing otherwise. */
bool draft_cost_applies(const struct draft_cost *costs, struct step_size size);
/* The step's time, in plain steps. */
double draft_cost_of(const struct draft_cost *costs, struct step_size size);
/* `step_us` leaves out `source_us`, the time that each source took to propose. */
void draft_cost_note(struct draft_cost *costs, struct step_size size, int64_t step_us,
                     const int64_t source_us[DRAFT_SOURCES_MAX]);

#endif
