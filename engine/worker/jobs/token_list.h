/* The events of a job that asks what its prompt's tokens are. */
#ifndef ENGINE_WORKER_JOBS_TOKEN_LIST_H
#define ENGINE_WORKER_JOBS_TOKEN_LIST_H

#include "engine/worker/jobs/job.h"

/* Sends the job's tokens with their pieces. It blocks while the daemon is behind, which is brief:
 * the daemon takes the whole list before it answers its client. */
void token_list_send(struct job *job, const struct vocab *vocab);

#endif
