/* What drafts add to the time of a step, from how long steps have taken. */
#ifndef ENGINE_WORKER_GENERATE_DRAFT_COST_H
#define ENGINE_WORKER_GENERATE_DRAFT_COST_H

#include <stdbool.h>
#include <stdint.h>

enum {
    DRAFT_COST_BANDS = 9 /* of streams or drafts: 1, 2-3, 4-7 and so on */
};

/* A step with no prompt in it. */
struct step_size {
    int32_t streams;
    int64_t context_tokens; /* of all its streams */
    int32_t draft_tokens;
    int32_t model_tokens; /* those of them that come from the draft model */
};

/* Zero-initialise it: what has not been measured looks cheap, and so gets tried. */
struct draft_cost {
    struct step_size plain; /* the last step without drafts */
    double plain_us;
    bool drafted; /* in the last step */
    /* In plain steps: */
    double token_costs[DRAFT_COST_BANDS][DRAFT_COST_BANDS]; /* by streams, then drafts */
    double model_cost;                                      /* of drafting one token */
    double return_cost; /* libllama builds its graph again when drafting stops */
};

/* Whether a plain step like this one has been timed. Costs mean nothing otherwise. */
bool draft_cost_applies(const struct draft_cost *costs, struct step_size size);
/* The step's time, in plain steps. */
double draft_cost_of(const struct draft_cost *costs, struct step_size size);
/* `step_us` leaves out `model_us`, the draft model's time. */
void draft_cost_note(struct draft_cost *costs, struct step_size size, int64_t step_us,
                     int64_t model_us);

#endif
