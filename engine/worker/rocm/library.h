/* Loading ROCm's libraries at run time. */
#ifndef ENGINE_WORKER_ROCM_LIBRARY_H
#define ENGINE_WORKER_ROCM_LIBRARY_H

#include "engine/worker/rocm/rocm.h"

/* A function pointer with the name and the type that ROCm's header gives the function. */
#define LIBRARY_FUNCTION(name) __typeof__ (&(name))(name)

struct library_symbol {
    const char *name;
    void **out;
};

#define LIBRARY_SYMBOL(api, name) ((struct library_symbol){#name, (void **)&(api)->name})

/* The path of a loaded library whose file name starts with `prefix`, or NULL. */
const char *library_loaded_path(const char *prefix);

/* Opens the first of `sonames`, which ends with NULL and with the unversioned name before that.
 * The copy that ggml's HIP backend uses wins. Without that, it is the one in $ROCM_PATH/lib, or
 * else the newest in the loader's own search and /opt/rocm/lib. False, with the reason, unless
 * every symbol is found. */
bool library_load(const char *const *sonames, const struct library_symbol *symbols, size_t count,
                  char out_reason[ROCM_REASON_BYTES]);

/* A byte count from a runtime, or -1 if it is absurd, as after an underflow. */
int64_t library_bytes(uint64_t reported_bytes);

#endif
