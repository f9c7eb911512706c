/* The one internal answer: the engine's events, split into parts and added up. */
#ifndef SERVER_INFERENCE_ANSWER_H
#define SERVER_INFERENCE_ANSWER_H

#include "server/chat/reply/reply.h"
#include "server/http/problem.h"
#include "server/inference/request.h"

enum {
    ANSWER_MAX_BYTES = 64 << 20, /* of text, vectors and log-probabilities held for one request */
    LOGPROB_LISTS_MAX = 4,
};

enum segment_kind {
    SEGMENT_REASONING,
    SEGMENT_TEXT,
    SEGMENT_CALL
};

/* An unbroken stretch of one kind of output. */
struct segment {
    struct segment *previous, *next;
    enum segment_kind kind;
    int index;       /* among its choice's segments */
    struct buf text; /* so far; for a call, its arguments */
    /* SEGMENT_CALL */
    int call_index;
    char call_id[CALL_ID_BYTES];
    char name[];
};

/* One of the engine's results. */
struct choice {
    struct answer *answer;
    int index;
    struct segment *first, *last;
    int call_count;
    /* Comma-separated JSON values. A streaming dialect empties the lists as it sends them. */
    struct buf logprobs[LOGPROB_LISTS_MAX];
    struct {
        int32_t tokens, cached_tokens, read_tokens; /* the last includes the cached ones */
        int64_t started_us, read_us;
    } prompt;                   /* once it has its slot */
    int32_t generated_tokens;   /* once it has ended */
    int64_t logprob_characters; /* for the dialect's text offsets */
    struct buf vector;          /* of float: an embedding, or one relevance score */
    size_t vector_rows;         /* 1, or without pooling one for each token */
    enum engine_finish finish;
    const char *stop; /* ENGINE_FINISH_STOP: the string that matched */
    struct reply_parser *parser;
};

/* New output, already added to its segment. */
struct part {
    struct choice *choice;
    const struct segment *segment;
    bool opens;       /* the segment is new, so any earlier one is complete */
    const char *text; /* "" when a call opens */
};

struct answer {
    const struct dialect *dialect;
    const struct inference *request;
    void *state;
    problem_envelope *envelope; /* the route's, for a dialect that several APIs share */
    char id[25];                /* random hex, for the dialect to prefix */
    int64_t created_s;
    struct choice *choices;
    int choice_count, finished_count;
    struct {
        const cJSON *list, *rows; /* those of an unstreamed answer that have yet to end */
        int choice_count;
        size_t row_count; /* of the last of those choices */
    } described;
    int64_t prompt_tokens, cached_tokens, prefilled_tokens, generated_tokens;
    int64_t drafted_tokens, accepted_tokens;
    bool prompt_was_cut;
    struct buf biases; /* of struct engine_bias: as the engine shows those in force */
    const struct engine_job *prepared; /* for request->only_renders and shows_prompt */
    /* The first four add up to the last, which runs from the request's arrival. They are final in
     * a dialect's `whole` and `end`, and in its last `finish`. */
    double queue_ms, load_ms, prefill_ms, generate_ms, total_ms;

    /* The rest is for answer.c. */
    struct buf *out;
    struct fault *fault;
    size_t held_bytes;
    bool out_of_memory, breaks_schema;
};

/* Free it in any case. It must not move. */
int answer_init(struct answer *answer, const struct dialect *dialect,
                const struct inference *request, struct fault *fault);
void answer_free(struct answer *answer);

/* Takes a TEXT, FINISH or VECTOR event. `rules` split a chat's text, and must outlive the answer;
 * they are NULL for plain text. A stream's events go to `out`, which is otherwise NULL. */
int answer_add(struct answer *answer, const struct engine_event *event,
               const struct reply_rules *rules, struct buf *out, struct fault *fault);

/* Takes a STARTED or PROGRESS event. `out` is as above. */
void answer_note_progress(struct answer *answer, const struct engine_event *event, struct buf *out);

/* The choice's segments of one kind, joined, as a JSON string; NULL if it has none. */
cJSON *choice_text(const struct choice *choice, enum segment_kind kind);
/* A call's arguments as an object that prints on one line; NULL if they were cut short. */
cJSON *call_arguments(const struct segment *call);

#endif
