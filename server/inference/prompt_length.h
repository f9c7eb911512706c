/* Finds prompts that are empty or too long before their model is asked for, so that a request
 * which can only fail evicts nothing. */
#ifndef SERVER_INFERENCE_PROMPT_LENGTH_H
#define SERVER_INFERENCE_PROMPT_LENGTH_H

#include "server/inference/live_config.h"

struct prompt_overflow {
    int64_t tokens;
    int32_t context;
};

/* The largest context that the model can be loaded with. */
int32_t prompt_length_most(const struct model_spec *spec);

/* May block, while the model's vocabulary counts doubtful text. Returns 0 if the job is to ask for
 * its model, also when nothing could count. Otherwise the fault is the one that the engine would
 * give, and FAULT_TOO_LONG fills *out; or it is FAULT_CANCELLED, because the client left. */
int prompt_length_check(struct exchange *exchange, struct model_spec *spec,
                        const struct engine_job *job, struct prompt_overflow *out,
                        struct fault *fault);

#endif
