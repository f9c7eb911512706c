/* What processes hold, from their folders in /proc and from KFD. */
#ifndef ADMISSION_COUNTERS_PROCESS_H
#define ADMISSION_COUNTERS_PROCESS_H

#include "admission/counters/kernel_file.h"

enum {
    DRM_CLIENTS_MAX = 1024 /* more are left uncounted */
};

/* Device memory of one or more processes. Duplicated and inherited descriptors repeat a DRM
 * client, and each client is counted once. Zero all but `pci`. */
struct drm_tally {
    const char *pci; /* "" for every amdgpu device */
    int64_t gtt_bytes, vram_bytes;
    size_t client_count;
    int64_t client_ids[DRM_CLIENTS_MAX];
};

/* `folder` is a process's own, such as "/proc/812". */

/* Fills the host figures, and leaves the status file in `scratch`. False if the process is gone, a
 * zombie, or hidden. */
bool process_read_status(const char *folder, struct buf *scratch, struct process_usage *out);
/* Adds the process's clients. Needs ptrace read access to it. */
void process_add_drm(const char *folder, struct buf *scratch, struct drm_tally *tally);

/* The bytes that the process has asked KFD for as device memory, in whichever pool they landed,
 * or -1. A `kfd_gpu_id` of -1 adds up all GPUs. */
int64_t process_kfd_bytes(const char *root, pid_t pid, int64_t kfd_gpu_id, struct buf *scratch);

#endif
