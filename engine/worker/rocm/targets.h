/* The GPUs that ggml's HIP backend has code for. */
#ifndef ENGINE_WORKER_ROCM_TARGETS_H
#define ENGINE_WORKER_ROCM_TARGETS_H

#include "base/json.h"

#define HIP_BACKEND_FILE "libggml-hip"

/* Adds their names, such as "gfx1151", to an array. It adds none if the file does not tell. */
void targets_list(const char *path, cJSON *targets);

/* Whether the loaded backend names its targets, and `architecture` is not among them. */
bool targets_leave_out(const char *architecture);

#endif
