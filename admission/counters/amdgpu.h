/* amdgpu devices in sysfs, their KFD nodes, and which pool HIP allocates from. */
#ifndef ADMISSION_COUNTERS_AMDGPU_H
#define ADMISSION_COUNTERS_AMDGPU_H

#include "admission/counters/kernel_file.h"

enum {
    AMDGPU_MAX = 64, /* more are left out */
    STRIX_HALO_GFX_TARGET = 110501,
};

struct amdgpu {
    struct counted_gpu identity;
    bool apu;
    int render_minor; /* /dev/dri/renderD<minor>; -1 if unknown */
    char folder[PATH_MAX];
    char kfd_node[PATH_MAX]; /* its folder in KFD's topology, or "" */
    int kernel_version;      /* major x 1000 + minor; 0 if unknown */
    bool hip_uses_gtt;       /* as the latest readings that could tell said */
};

struct amdgpu_list {
    struct amdgpu items[AMDGPU_MAX]; /* by PCI address */
    size_t count;
};

/* Every amdgpu device under `root`. The caller frees it. NULL if memory ran out. */
struct amdgpu_list *amdgpu_list(const char *root);

/* Chooses as counters_open says. *out is NULL if none is chosen. */
int amdgpu_choose(struct amdgpu_list *list, const char *pci, struct amdgpu **out,
                  struct fault *fault);

/* "ttm", or "amdttm" under AMD's DKMS driver. */
const char *amdgpu_ttm_module(const char *root);

/* Fills the GPU's part of `out`. `gpu_pool` is "auto", "gtt" or "vram". */
void amdgpu_read(struct amdgpu *gpu, const char *root, const char *gpu_pool, struct buf *scratch,
                 struct readings *out);

#endif
