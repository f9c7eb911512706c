/* What can be checked of a job without its model. The daemon does so before it asks for room, and
 * an engine again, because libllama aborts on a token that it does not have. */
#ifndef ENGINE_PROTOCOL_JOB_CHECK_H
#define ENGINE_PROTOCOL_JOB_CHECK_H

#include "engine/protocol/job.h"

/* In the message of FAULT_TOO_LONG, after its first semicolon. */
#define ENGINE_CONTEXT_ADVICE "see the model's `context` setting"

struct job_target {
    const char *name;
    enum engine_task task;
    int32_t token_count; /* of its vocabulary */
};

/* What a model with these options is for. */
enum engine_task engine_task_of(const struct engine_options *options);

/* The request's field that holds the prompts. */
const char *engine_job_prompts_param(const struct engine_job *job);

/* FAULT_INVALID for another task than the model's, or a token outside its vocabulary. */
int engine_job_check(const struct engine_job *job, const struct job_target *target,
                     struct fault *fault);

/* FAULT_TOO_LONG unless a prompt of `tokens` fits in `context`, with a token of any answer.
 * `index` is its place among the job's prompts. */
int engine_job_check_length(const struct engine_job *job, size_t index, int64_t tokens,
                            bool estimated, int32_t context, struct fault *fault);

#endif
