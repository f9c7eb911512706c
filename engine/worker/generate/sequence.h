/* One result of a generation: its tokens, how the next is chosen, and the events that tell of it.
 * Different sequences may be advanced on different threads at once. */
#ifndef ENGINE_WORKER_GENERATE_SEQUENCE_H
#define ENGINE_WORKER_GENERATE_SEQUENCE_H

#include "engine/worker/draft/source.h"
#include "engine/worker/generate/resume_points.h"
#include "engine/worker/jobs/job.h"
#include "engine/worker/sample/grammar.h"
#include "engine/worker/text/stop_filter.h"
#include "engine/worker/text/token_run.h"

struct saved_offer {
    int32_t cells;    /* that the file fills */
    double spared_ms; /* of prefill */
};

struct sequence {
    struct job *job;
    const struct vocab *vocab;
    int32_t index;
    struct token_run run; /* the prompt, then what was generated; its media are the job's */
    int32_t prompt_count;
    int32_t end_count;  /* it finishes with this many tokens */
    int32_t room_count; /* `run` can hold this many, with drafts */
    int32_t echoed;     /* prompt tokens that need no more echoing */
    bool finished;
    struct fault failure; /* set if it cannot go on */

    int64_t started_us;
    bool prefilled;
    int32_t cached_tokens, drafted_tokens, accepted_tokens;

    llama_token *own_tokens; /* the tokens of `run`, once it has started */
    struct reasoning reasoning;
    struct stop_filter filter;
    struct grammar constraint;

    /* The scheduler's. */
    TAILQ_ENTRY(sequence) link;
    uint64_t order;           /* lower is older */
    int32_t slot;             /* -1 while it waits */
    int32_t branch_count;     /* 0, or where its tokens part from those of another request */
    int64_t stalled_since_ms; /* 0 while its reader keeps up */
    int32_t charged_tokens;
    struct saved_offer saved;
    int64_t restore_by_ms; /* 0 unless it waits for the cells of that file */
    bool read_ahead;       /* that file has been read between steps, since it last ran */
    struct resume_points resume_points;
};

/* Borrows the job's prompt, so it costs little while it waits. NULL without memory. */
struct sequence *sequence_create(struct job *job, int32_t index, const struct job_rules *rules);
/* Allocates what it needs to run. */
int sequence_start(struct sequence *sequence, struct fault *fault);
void sequence_free(struct sequence *sequence);

/* These tell its reader that it has a slot for the first time, and what it does from now on with
 * `held` cells in that slot. */
void sequence_report_start(const struct sequence *sequence, struct engine_nearest nearest);
void sequence_report_progress(const struct sequence *sequence, int32_t held);

/* Echoes what needs no logits, as far as its reader keeps up. False while some of that is left. */
bool sequence_echo(struct sequence *sequence);
/* The first cell whose logits it needs. */
int32_t sequence_first_output(const struct sequence *sequence);
/* Takes the logits of that cell, and may change them. */
void sequence_advance(struct sequence *sequence, float *logits, struct sampler_scratch *scratch);
/* What sources of drafts may know of a sequence that has started. */
struct draft_sequence sequence_for_drafts(struct sequence *sequence);
/* Advances over a row of logits for its last token and one for each of the `drafts` tokens that
 * follow it in own_tokens, for as long as it draws those. */
void sequence_verify(struct sequence *sequence, float *const *rows, int32_t drafts,
                     struct sampler_scratch *scratch);

#endif
