/* The sizes that a projector's plan and the running projector must agree on. */
#ifndef ENGINE_WORKER_MEDIA_LIMITS_H
#define ENGINE_WORKER_MEDIA_LIMITS_H

#include "engine/worker/llama/load.h"
#include "engine/worker/media/dry_run.h"

struct projector_limits {
    const char *path;
    struct mtmd_context_params params;
    struct projector_usage weights; /* of a dry run with no warm-up */
    int32_t chunk_tokens;           /* a picture with a larger chunk is refused */
};

/* FAULT_BAD_FILE. */
int projector_limits_find(const struct load *load, int32_t ubatch_tokens,
                          struct projector_limits *out, struct fault *fault);

#endif
