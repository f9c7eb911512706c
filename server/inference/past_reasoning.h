/* The reasoning of an assistant's earlier message, in every client's spelling. */
#ifndef SERVER_INFERENCE_PAST_REASONING_H
#define SERVER_INFERENCE_PAST_REASONING_H

#include "server/inference/request.h"

/* Whether `part`, of a message's content, is an assistant's reasoning. */
bool part_is_reasoning(const struct fields *part);
/* From a member of `message`, or from its parts. NULL if it has none; lives as long as the request.
 */
const char *inference_read_reasoning(struct inference *request, const struct fields *message);

#endif
