/* ggml's RPC backend, from both ends. */
#ifndef ENGINE_WORKER_LLAMA_RPC_H
#define ENGINE_WORKER_LLAMA_RPC_H

#include <ggml-backend.h>

#include "base/fault.h"
#include "engine/protocol/model.h"

/* The device behind another host's RPC server, or NULL with a fault. */
ggml_backend_dev_t rpc_connect(const char *endpoint, struct fault *fault);

/* Serves `device` on a free port of `address`, on a thread of its own, until the process ends.
 * Returns the port, or -1. */
int rpc_serve(ggml_backend_dev_t device, const char *address, int threads, struct fault *fault);

#endif
