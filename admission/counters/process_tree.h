/* The memory of a tree of processes. */
#ifndef ADMISSION_COUNTERS_PROCESS_TREE_H
#define ADMISSION_COUNTERS_PROCESS_TREE_H

#include <sys/types.h>

#include "engine/engine.h"

struct tree_usage {
    /* Host: anonymous and shared memory, each page once. Device: what DRM or KFD accounts for. */
    struct need held;
    bool device_known;
    int64_t gtt_bytes, vram_bytes; /* the part of the device bytes that DRM places */
    int64_t largest_file_bytes;    /* the most file pages that any one process has resident */
    size_t process_count;
};

/* Measures the descendants of `ancestor`, from proc/ and sys/ under `root`. False if they cannot
 * be listed. */
bool tree_measure(const char *root, pid_t ancestor, struct tree_usage *out);

struct tree_scope {
    const char *proc_root, *kfd_root;
    const char *pci;    /* "" for every amdgpu device */
    int64_t kfd_gpu_id; /* -1 likewise */
};

/* The same, on one GPU. */
bool tree_measure_on(const struct tree_scope *scope, pid_t ancestor, struct tree_usage *out);

#endif
