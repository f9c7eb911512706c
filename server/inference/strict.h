/* Holds what the model has finished to the request's strict schemas. A grammar has shaped it, but
 * cannot enforce every keyword. */
#ifndef SERVER_INFERENCE_STRICT_H
#define SERVER_INFERENCE_STRICT_H

#include "server/inference/answer.h"

/* Passes a NULL `segment`, and any that is not a call of a strict tool. */
int strict_check_call(const struct conversation *conversation, const struct segment *segment,
                      struct fault *fault);
/* The last call, or the JSON answer, of a choice that has ended. One that was cut off passes. */
int strict_check_end(const struct conversation *conversation, const struct choice *choice,
                     struct fault *fault);

#endif
