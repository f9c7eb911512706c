/* The pictures and sounds of a job's prompt. */
#ifndef ENGINE_WORKER_JOBS_PROMPT_MEDIA_H
#define ENGINE_WORKER_JOBS_PROMPT_MEDIA_H

#include "engine/protocol/frame.h"
#include "engine/worker/media/projector.h"

/* Zero-initialise it. */
struct prompt_media {
    struct media_spans added;
    const float **rows;       /* by span, for the run */
    struct wire_reader frame; /* the job's own, which the sources point into */
};

/* How an engine deals with them. */
struct media_rules {
    struct projector *projector;
    struct fault lack; /* why there is none */
};

/* Adds the cells of `file`, or a note for a settled one that cannot be used. */
int prompt_media_add(struct prompt_media *media, const struct media_rules *rules,
                     const struct vocab *vocab, const struct engine_media *file,
                     struct token_sink *sink, struct fault *fault);
/* Gives the run the spans that have been added. */
int prompt_media_attach(struct prompt_media *media, struct token_run *run, struct fault *fault);
const struct media_source *prompt_media_source(const struct prompt_media *media, int32_t span);
void prompt_media_free(struct prompt_media *media);

#endif
