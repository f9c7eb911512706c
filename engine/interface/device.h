/* Finding roomd-engine, and asking it about the device. */
#ifndef ENGINE_INTERFACE_DEVICE_H
#define ENGINE_INTERFACE_DEVICE_H

#include "base/buf.h"
#include "base/fault.h"
#include "engine/protocol/device.h"

/* Finds roomd-engine and how to start it. `program` is NULL for the one installed with this
 * executable. Call once, before anything else here. */
int engine_locate(const char *program, struct fault *fault);

/* Why ROCm is known to crash on a Strix Halo, and the cure. */
struct hip_hazard {
    const char *cause, *fix;
};

/* That of the GPU at `pci` ("" for any), or NULL. `root` is "" or the probe_root. */
const struct hip_hazard *engine_hip_hazard(const char *root, const char *pci);

/* From Linux 6.19, amdgpu resets the GPU under a Vulkan job that takes 2 s. */
#define ENGINE_JOB_TIMEOUT_FIX                                                                     \
    "put amdgpu.lockup_timeout=10000,60000,10000,10000 on the kernel command line, and reboot"

/* AUTO for a name that is no backend's. */
enum engine_backend engine_backend_named(const char *name);

/* What AUTO does about a backend whose trial the GPU has no memory for. */
enum engine_if_full {
    ENGINE_IF_FULL_WAIT,
    ENGINE_IF_FULL_TRY_NEXT, /* and wait only if no other passes */
};

enum {
    ENGINE_PROBE_PUT_OFF = 1
};

/* Runs a probe process and waits for it. A backend that crashes, or makes no progress for
 * `stall_ms`, only rules itself out.
 * Fails if `backend` or `pci` ("" for any) cannot be had, and under AUTO if a GPU is present
 * but no backend can compute on it. AUTO tries HIP last where it has a hazard. Returns
 * ENGINE_PROBE_PUT_OFF if *out has not passed, for lack of GPU memory: ask again when there is
 * room. */
int engine_probe(enum engine_backend backend, const char *pci, const char *root, int64_t stall_ms,
                 enum engine_if_full if_full, struct engine_device *out, struct fault *fault);

/* Runs `roomd-engine --doctor` and appends what it prints, also if it then crashes or hangs. */
int engine_doctor(struct buf *out, struct fault *fault);

/* A small resident process that reports the runtime's view of device memory. One thread uses it. */
struct gpu_memory;

struct gpu_memory *gpu_memory_open(const struct engine_device *device);
/* Blocks until the process answers or ends; one that hangs is killed after 30 s. Both figures are
 * -1 if it ended, and until it is due to start again. */
struct engine_memory gpu_memory_read(struct gpu_memory *monitor);
void gpu_memory_close(struct gpu_memory *monitor);

#endif
