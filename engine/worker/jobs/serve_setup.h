/* What the serving loop is given to run jobs with. */
#ifndef ENGINE_WORKER_JOBS_SERVE_SETUP_H
#define ENGINE_WORKER_JOBS_SERVE_SETUP_H

#include <llama.h>

#include "engine/protocol/job.h"
#include "engine/worker/jobs/prompt_media.h"

struct serve_setup {
    struct llama_context *context;
    struct llama_context *draft_context; /* NULL without a draft model */
    struct llama_context *head_context;  /* NULL without a prediction head */
    struct media_rules media;
    const struct engine_options *options;
    int32_t sequence_tokens; /* from sizes_set_context */
    int submit_fd;
    /* Called on the engine thread after each step, and at least once a second while idle. */
    void (*note_work)(void);
};

#endif
