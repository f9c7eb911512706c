/* An API's words for the one internal request and answer. A dialect only translates: admission,
 * waiting, prompts and errors are run.c's. To add one, fill in this table and add a row to
 * routes.c. */
#ifndef SERVER_INFERENCE_DIALECT_H
#define SERVER_INFERENCE_DIALECT_H

#include "base/json_writer.h"
#include "server/http/exchange.h"
#include "server/inference/answer.h"

struct dialect {
    /* Fills in `request`, whose `model` is already read. Failures go to `body`. */
    void (*parse)(const struct fields *body, struct inference *request);
    /* The size of answer->state, which starts zeroed and is the dialect's own. */
    size_t state_bytes;

    /* The body of an unstreamed answer. */
    cJSON *(*whole)(const struct answer *answer);
    /* Optional, for a long list: `whole` leaves its array `list_name` empty, and this fills in one
     * choice's entry when that is about to be sent. "" names a body that is itself the array. */
    const char *list_name;
    void (*describe)(const struct choice *choice, cJSON *entry);
    cJSON *(*create_entry)(const struct choice *choice); /* in its place, if that is no object */
    /* Likewise `describe` may leave its array `rows_name` empty, for each row of the vector. */
    const char *rows_name;
    cJSON *(*create_row)(const struct choice *choice, size_t row);
    /* Appends a token's JSON to choice->logprobs, before the token's parts arrive. Needed if
     * `parse` can ask for log-probabilities. */
    void (*logprob)(struct choice *choice, const struct engine_logprob *logprob);

    /* Needed if `parse` can set request->stream. Each appends whole events, or lines. A stream
     * is `begin`, any of the next four, then `end` or `fail`. */

    /* May be NULL. After a long wait it comes before answer->prompt_tokens is known. */
    void (*begin)(struct answer *answer, struct buf *out);
    /* Needed if `parse` can set request->shows_progress. */
    void (*progress)(struct choice *choice, struct buf *out);
    void (*part)(struct answer *answer, const struct part *part, struct buf *out);
    void (*finish)(struct answer *answer, struct choice *choice, struct buf *out);
    void (*heartbeat)(struct answer *answer, struct buf *out);
    void (*end)(struct answer *answer, struct buf *out);
    /* `problem` is classified. FAULT_TOO_LONG has the figures prompt_tokens and context_length,
     * as plain cJSON numbers. */
    void (*fail)(struct answer *answer, const struct problem *problem, struct buf *out);
    /* Ends an external engine's stream with the error `envelope`, which it takes over. NULL
     * where the envelope itself is the event. */
    void (*fail_relayed)(cJSON *envelope, struct buf *out);
    /* A streamed request that overflows the context gets 200, `begin` and `fail`, not a 400. */
    bool streams_overflow;
};

/* Reads `body` into *out, which the caller frees in any case. */
int dialect_parse(const struct dialect *dialect, const cJSON *body, struct inference *out,
                  struct fault *fault);

/* Readies *out to write the body of an unstreamed answer, which must outlive it. */
void dialect_open_whole(struct answer *answer, struct json_writer *out);

#endif
