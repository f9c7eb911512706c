/* The device that models run on, as a probe reports it. */
#ifndef ENGINE_PROTOCOL_DEVICE_H
#define ENGINE_PROTOCOL_DEVICE_H

#include <stdbool.h>

#include "base/need.h"

enum {
    PCI_ADDRESS_BYTES = 16 /* "0000:c5:00.0" */
};

enum engine_backend {
    ENGINE_BACKEND_AUTO,
    ENGINE_BACKEND_HIP,
    ENGINE_BACKEND_VULKAN,
    ENGINE_BACKEND_CUDA,
    ENGINE_BACKEND_CPU,
    ENGINE_BACKEND_COUNT
};

/* "auto", "hip", "vulkan", "cuda" or "cpu". */
const char *engine_backend_name(enum engine_backend backend);

/* The GPU runtime's own view of its memory. */
struct engine_memory {
    int64_t total_bytes; /* -1 if unknown; not always a bound on free_bytes */
    int64_t free_bytes;  /* -1 if unknown; under HIP, the least of HSA's, HIP's and ggml's */
};

/* Whether a Vulkan device of this name is a program on the CPU. */
bool engine_device_is_software(const char *name);

/* What a probe chose, and why. */
struct engine_device {
    enum engine_backend backend; /* never AUTO */
    char pci[PCI_ADDRESS_BYTES]; /* "" on the CPU, or where the backend does not say */
    char name[128];
    char architecture[32]; /* "gfx1151", or "" */
    bool integrated;
    char reason[768];  /* why this backend, and why not each one preferred to it */
    char runtime[128]; /* changes whenever libllama or the backend's library does */
    struct engine_memory memory;
    struct need dry_run;  /* a ceiling for an engine that only plans */
    struct need lender;   /* an RPC server that holds nothing yet */
    char rpc_runtime[96]; /* the same on hosts that can share a model */
    /* Admission's figure, not the probe's: what models can ever have on it, or 0 if unknown. */
    int64_t capacity_bytes;
};

#endif
