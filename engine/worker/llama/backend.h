/* Loads the ggml backend libraries that one engine needs, and picks its device. */
#ifndef ENGINE_WORKER_LLAMA_BACKEND_H
#define ENGINE_WORKER_LLAMA_BACKEND_H

#include <ggml-backend.h>

#include "base/fault.h"
#include "engine/protocol/device.h"

/* Loads the CPU's backend and `backend`'s. Returns the device at `pci`, or with "" the best one:
 * a Strix Halo, then a discrete GPU, then another integrated one. NULL with a fault. */
ggml_backend_dev_t backend_find(enum engine_backend backend, const char *pci, struct fault *fault);
/* Fails for a build that is known to be unsafe. */
int backend_check(enum engine_backend backend, ggml_backend_dev_t device, struct fault *fault);
/* Both of those. Every engine checks, because the trial may have been put off. */
ggml_backend_dev_t backend_open(enum engine_backend backend, const char *pci, struct fault *fault);

/* Brings the HIP backend's library into the process, if there is one that loads, and with it the
 * ROCm that it was linked to. Starts none of them. */
void backend_link_hip(void);

/* After backend_open. NULL with a fault. */
ggml_backend_reg_t backend_load_rpc(struct fault *fault);

/* Fills in the device's address, name, architecture and kind. */
void backend_describe(ggml_backend_dev_t device, struct engine_device *out);

#endif
