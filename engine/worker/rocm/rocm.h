/* What ROCm says about its GPUs. HSA and HIP are loaded on first use and never unloaded, so the
 * program starts without them. Call from one thread, never in a forked child, and after ggml has
 * loaded its backends (if it will): the runtime that its HIP backend brought in is then reused. */
#ifndef ENGINE_WORKER_ROCM_ROCM_H
#define ENGINE_WORKER_ROCM_ROCM_H

#include <stdio.h>

#include "base/fault.h"
#include "engine/protocol/device.h"

enum {
    ROCM_GPUS_MAX = 64, /* more are left out */
    ROCM_NAME_BYTES = 128,
    ROCM_REASON_BYTES = 384,
};

/* In both lists a byte count is -1 where the runtime does not give it. */
struct rocm_agent {
    char name[ROCM_NAME_BYTES];
    char architecture[32]; /* "gfx1151" */
    char pci[PCI_ADDRESS_BYTES];
    bool apu;                /* false also where the runtime is too old to say */
    int64_t pool_bytes;      /* of the global coarse-grained pool */
    int64_t available_bytes; /* an upper bound: it ignores host pressure and Vulkan's use */
};

struct rocm_agents {
    struct rocm_agent items[ROCM_GPUS_MAX];
    size_t count;
    char reason[ROCM_REASON_BYTES]; /* why `count` is 0, else "" */
};

struct rocm_device {
    int ordinal;
    char name[ROCM_NAME_BYTES];
    char pci[PCI_ADDRESS_BYTES];
    int64_t free_bytes, total_bytes; /* free can exceed total */
};

#define ROCM_MAJOR(version) ((version) / 10000000)
#define ROCM_MINOR(version) ((version) / 100000 % 100)
#define ROCM_PATCH(version) ((version) % 100000)

struct rocm_devices {
    struct rocm_device items[ROCM_GPUS_MAX];
    size_t count;
    int runtime_version;            /* major x 10^7 + minor x 10^5 + patch; 0 if unknown */
    char reason[ROCM_REASON_BYTES]; /* why `count` is 0, else "" */
};

/* HSA's GPU agents: no CPU, no NPU. */
void rocm_list_agents(struct rocm_agents *out);
/* HIP's devices. The thread's current device is kept. */
void rocm_list_devices(struct rocm_devices *out);

/* The entry at a PCI address, or NULL. */
const struct rocm_agent *rocm_find_agent(const struct rocm_agents *agents, const char *pci);
const struct rocm_device *rocm_find_device(const struct rocm_devices *devices, const char *pci);

/* The bytes available now to the agent at `pci`, or -1. It needs HSA alone, and after the first
 * call costs one query of the driver. */
int64_t rocm_available_bytes(const char *pci);

/* Both lists, or why each is empty, as lines for people: ROCm's part of `roomd-engine --probe`. */
void rocm_print_report(FILE *out);

/* All of `roomd-engine --doctor`; returns its exit code. It finds ggml's backends itself (in
 * ROOMD_BACKEND_DIR if that is set), and writes its findings to stdout for `roomctl doctor`. */
int rocm_doctor_main(void);

#endif
