/* What drafts add to the time of a step, from how long steps have taken.
 *
 * When a step has another shape than the one before, libllama builds its graph again, and CUDA and
 * HIP record their launches again in the step after. That is priced apart from the shape itself. */
#ifndef ENGINE_WORKER_GENERATE_DRAFT_COST_H
#define ENGINE_WORKER_GENERATE_DRAFT_COST_H

#include "engine/worker/draft/source.h"

enum {
    DRAFT_COST_STREAM_BANDS = 16, /* 1, 2, 3, 4, up to 6, 8, 12, 16 and so on */
    DRAFT_COST_LENGTH_BANDS = 10, /* drafts for each stream: 0, 1, 2, 3, from 4, 8 and so on */
    DRAFT_COST_SAMPLES = 5,
    DRAFT_COST_SETTLING_STEPS = 2,
};

/* A step with no prompt in it. */
struct step_size {
    int32_t streams;        /* 0 for any other step */
    int64_t context_tokens; /* of all its streams */
    int32_t draft_tokens;
    bool apart;       /* one stream drafts, in a pass of its own or after a copy of its state */
    bool lasting;     /* the next steps are likely to have this shape too */
    double all_right; /* otherwise they have if its drafts are, and this is the chance of that */
    /* Each source's longest draft: one that computes takes a pass for each token of that. */
    int32_t longest[DRAFT_SOURCES_MAX];
};

/* The latest measurements of one figure. */
struct cost_samples {
    float values[DRAFT_COST_SAMPLES]; /* the newest first */
    int32_t count;
    uint64_t taken_at; /* in steps */
};

/* What is known of steps with about the same number of streams. */
struct stream_costs {
    struct step_size plain; /* the last without drafts */
    struct cost_samples plain_us;
    double earlier_plain_us; /* of like steps, before the present run of them; or 0 */
    /* In plain steps: */
    struct cost_samples tokens[2][DRAFT_COST_LENGTH_BANDS]; /* by `apart` */
    struct cost_samples passes[DRAFT_SOURCES_MAX];
};

/* Zero-initialise it: what has not been measured looks cheap, and so gets tried. */
struct draft_cost {
    uint64_t clock;        /* in steps */
    uint64_t compared_at;  /* the last step that could be compared with a plain one */
    struct step_size last; /* the step before */
    int32_t repeats;       /* of its shape, before it */
    double settling_us[DRAFT_COST_SETTLING_STEPS];
    struct cost_samples excess_us[DRAFT_COST_SETTLING_STEPS]; /* of a new shape's first steps */
    struct stream_costs by_streams[DRAFT_COST_STREAM_BANDS];
};

/* The step's time, and its share of a change of shape, in plain steps. */
double draft_cost_of(const struct draft_cost *costs, struct step_size size);
/* Whether plain steps must be timed before this one is worth taking. */
bool draft_cost_needs_plain(const struct draft_cost *costs, struct step_size size);
/* After every step. `step_us` leaves out `source_us`, the time that each source took to propose. */
void draft_cost_note(struct draft_cost *costs, struct step_size size, int64_t step_us,
                     const int64_t source_us[DRAFT_SOURCES_MAX]);

#endif
