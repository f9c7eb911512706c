/* The requests of /completion and /infill. */
#ifndef SERVER_API_LLAMA_COMPLETION_REQUEST_H
#define SERVER_API_LLAMA_COMPLETION_REQUEST_H

#include "server/inference/request.h"

/* Both leave request->notes at the array `response_fields`, whose items are strings, or NULL. */
void llama_parse_completion(const struct fields *body, struct inference *request);
void llama_parse_infill(const struct fields *body, struct inference *request);

#endif
