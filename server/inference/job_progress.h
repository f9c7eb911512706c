/* Follows a job's events into its request's record, and from there into its answer's times. */
#ifndef SERVER_INFERENCE_JOB_PROGRESS_H
#define SERVER_INFERENCE_JOB_PROGRESS_H

#include "server/inference/answer.h"
#include "server/inference/prompt_map.h"

/* Set `record` and zero the rest. */
struct job_progress {
    struct record *record;
    struct prompt_map map; /* the owner's to make and free, for a conversation */
    bool answering;        /* any of its results has been */
    int32_t prefilled_tokens[ENGINE_CHOICES_MAX], generated_tokens[ENGINE_CHOICES_MAX];
};

/* Takes every event, before the answer does. */
void job_progress_note(struct job_progress *progress, const struct engine_event *event,
                       struct answer *answer);

#endif
