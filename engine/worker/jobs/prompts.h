/* Turns the prompts of a request into a job's tokens, and checks that they fit. */
#ifndef ENGINE_WORKER_JOBS_PROMPTS_H
#define ENGINE_WORKER_JOBS_PROMPTS_H

#include "engine/worker/jobs/job.h"

/* Fills the job's tokens, prompts and their counts. A job that only counts keeps no prompt. */
int prompts_take(struct job *job, const struct engine_job *request, const struct job_rules *rules,
                 struct fault *fault);

#endif
