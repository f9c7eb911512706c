/* What the daemon starts an engine process for. Each returns only to end the process. */
#ifndef ENGINE_WORKER_ROLES_H
#define ENGINE_WORKER_ROLES_H

#include "base/fault.h"
#include "engine/protocol/model.h"

/* Plans the model unless `context` is given, then loads and serves it. */
int role_serve(const struct engine_options *options, int32_t context, struct fault *fault);
/* Serves the jobs that need only the model's vocabulary. */
int role_vocabulary(const struct engine_options *options, struct fault *fault);
/* Runs an RPC server on the backend's device. */
int role_lend(const struct engine_options *options, struct fault *fault);
/* Describes the backend's device, and checks a small computation on it. */
int role_trial(const struct engine_options *options, struct fault *fault);
/* Answers each question with the device's memory. */
int role_gpu_memory(const struct engine_options *options, struct fault *fault);

#endif
