/* What libllama's compiled form of a grammar takes. It has no way to ask, or to share one. */
#ifndef ENGINE_WORKER_JOBS_GRAMMAR_SIZE_H
#define ENGINE_WORKER_JOBS_GRAMMAR_SIZE_H

#include "engine/protocol/job.h"

/* A job keeps one compiled grammar, and each result in progress has a copy. */
struct grammar_size {
    int32_t copies; /* how many results may be in progress at once; at least 1 */
    int64_t total_bytes;
};

struct grammar_size grammar_size_of(const struct engine_job *request);

#endif
