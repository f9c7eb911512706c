/* libmtmd's dry run, which has C++ linkage. */
#ifndef ENGINE_WORKER_MEDIA_DRY_RUN_H
#define ENGINE_WORKER_MEDIA_DRY_RUN_H

#include <mtmd.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "base/fault.h"
#include "base/need.h"

struct projector_usage {
    struct need buffers; /* the weights, and with params.warmup those for its warm-up picture */
    int32_t most_tokens; /* of a picture; negative where pictures are cut into tiles of one size */
    bool whole;          /* as in struct media_source */
};

/* FAULT_BAD_FILE. */
int projector_dry_run(const char *path, struct mtmd_context_params params,
                      struct projector_usage *out, struct fault *fault);

#ifdef __cplusplus
}
#endif

#endif
