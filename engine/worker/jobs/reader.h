/* The threads that take jobs from the submit socket, read, check and tokenize them. */
#ifndef ENGINE_WORKER_JOBS_READER_H
#define ENGINE_WORKER_JOBS_READER_H

#include "engine/worker/jobs/job.h"

/* A job that would pass this waits, and those that fit go ahead of it. */
#define JOB_READER_QUEUED_BYTES (56 * MIB)
/* With the tokenizers' working memory, and the vocabulary's tables. */
#define JOB_READER_PLANNED_BYTES (JOB_READER_QUEUED_BYTES + 16 * MIB)

struct job_reader;

/* Borrows its arguments. */
struct job_reader *job_reader_create(int submit_fd, const struct job_rules *rules,
                                     struct event_writer *writer, struct fault *fault);
/* Moves the accepted jobs to the end of `out`, waiting up to `wait_ms` for one. The caller closes
 * them before job_reader_free. */
void job_reader_take(struct job_reader *reader, struct job_list *out, int wait_ms);
/* Any thread. Every job is over from then on. */
void job_reader_stop(struct job_reader *reader);
bool job_reader_is_stopped(const struct job_reader *reader);
void job_reader_free(struct job_reader *reader);

#endif
