/* Log-probabilities in OpenAI's two shapes. They are kept as JSON text, because a tree of them is
 * some twenty times the size. */
#ifndef SERVER_API_OPENAI_LOGPROBS_H
#define SERVER_API_OPENAI_LOGPROBS_H

#include "server/inference/answer.h"

/* For any API that keeps an array's values as text. The first adds the comma that the next value
 * needs, and returns the list. The second adds the array `name` with those values. */
struct buf *text_array_next(struct buf *list);
void text_array_attach(cJSON *object, const char *name, const struct buf *list);
/* A token's bytes, as an array of numbers. */
void logprobs_write_bytes(struct buf *out, const struct engine_candidate *token);

/* Each `add` is a dialect's `logprob`. Each `json` returns the "logprobs" member for what the
 * choice holds now: JSON null if the request did not ask for them. */

/* {"content": [{token, logprob, bytes, top_logprobs}], "refusal": null} */
void logprobs_add_chat(struct choice *choice, const struct engine_logprob *logprob);
cJSON *logprobs_chat_json(const struct choice *choice);

/* {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []} */
void logprobs_add_completion(struct choice *choice, const struct engine_logprob *logprob);
cJSON *logprobs_completion_json(const struct choice *choice);

#endif
