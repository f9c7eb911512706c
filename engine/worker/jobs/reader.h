/* The threads that take jobs from the door, read, check and tokenize them. */
#ifndef ENGINE_WORKER_JOBS_READER_H
#define ENGINE_WORKER_JOBS_READER_H

#include "engine/worker/jobs/job.h"

/* Past this, jobs wait unread in their sockets. */
#define INTAKE_QUEUED_BYTES (56 * MIB)
/* With the tokenizers' working memory, and the vocabulary's tables. */
#define INTAKE_PLANNED_BYTES (INTAKE_QUEUED_BYTES + 16 * MIB)

struct intake;

/* Borrows its arguments. */
struct intake *intake_create(int door_fd, const struct job_rules *rules, struct outlet *outlet,
                             struct fault *fault);
/* Moves the accepted jobs to the end of `out`, waiting up to `wait_ms` for one. The caller closes
 * them before intake_free. */
void intake_take(struct intake *intake, struct job_list *out, int wait_ms);
/* Any thread. Every job is over from then on. */
void intake_stop(struct intake *intake);
bool intake_is_stopped(const struct intake *intake);
void intake_free(struct intake *intake);

#endif
