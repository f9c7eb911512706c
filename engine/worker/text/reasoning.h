/* Follows a chat's reasoning in the generated text, to keep stop strings out of it and to close it
 * at its budget. The result does not depend on how the bytes were split. */
#ifndef ENGINE_WORKER_TEXT_REASONING_H
#define ENGINE_WORKER_TEXT_REASONING_H

#include "engine/worker/text/stop_filter.h"
#include "engine/worker/text/vocab.h"

enum {
    REASONING_HELD_MAX_BYTES = 256
};

/* A job's own copy of struct engine_reasoning. Zero-initialised, all text is the answer. */
struct reasoning_marks {
    char *open, *next_message, *answer_open;
    struct substring close;
    bool begun;
    int32_t budget_tokens; /* -1: no limit */
    struct buf ending;     /* the tokens of `close`, and then those that start an answer */
    size_t close_count;
};

/* Free the marks in any case. */
int reasoning_marks_init(struct reasoning_marks *marks, const struct engine_reasoning *given,
                         const struct vocab *vocab, struct fault *fault);
void reasoning_marks_free(struct reasoning_marks *marks);

enum reasoning_stage {
    REASONING_OVER,
    REASONING_BEFORE,
    REASONING_INSIDE,
    REASONING_AFTER, /* closed, and the answer has not begun */
};

/* For one sequence. Zero-initialised, it passes everything on. */
struct reasoning {
    const struct reasoning_marks *marks;
    enum reasoning_stage stage;
    uint16_t matched_bytes;              /* of `close` */
    char held[REASONING_HELD_MAX_BYTES]; /* may yet become a marker */
    size_t held_bytes;
    int32_t spent_tokens;
    size_t forced_count; /* of marks->ending; 0 unless that is under way */
    bool was_cut;
};

void reasoning_start(struct reasoning *reasoning, const struct reasoning_marks *marks);
/* Passes a token's bytes on to `filter`, whose stop strings then apply only to the answer. */
void reasoning_add(struct reasoning *reasoning, struct stop_filter *filter,
                   struct token_piece piece);
/* No more bytes follow: passes on what was held. */
void reasoning_end(struct reasoning *reasoning, struct stop_filter *filter);

/* The token that the budget puts next, or LLAMA_TOKEN_NULL. */
llama_token reasoning_due(const struct reasoning *reasoning, const struct stop_filter *filter);
/* Call it for each token, before reasoning_add. `forced` says that it is the one that was due. */
void reasoning_count(struct reasoning *reasoning, bool forced);

#endif
