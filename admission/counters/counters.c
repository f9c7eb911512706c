#include "admission/counters/counters.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "admission/counters/amdgpu.h"
#include "admission/counters/cgroup.h"
#include "admission/counters/host.h"
#include "admission/counters/process.h"
#include "admission/counters/process_tree.h"

struct counters {
    char root[PATH_MAX];
    char gpu_pool[8];
    struct amdgpu gpu;
    atomic_bool hip_uses_gtt; /* processes may be read on another thread */
    struct cgroup cgroup;
    struct buf scratch;
    int64_t cma_bytes;
    int64_t host_kills, cgroup_kills; /* as last read; -1 before that */
    int64_t kills_seen;               /* the sum of their rises */
};

static int bind_gpu(struct counters *counters, const char *pci, bool optional, struct fault *fault)
{
    struct amdgpu_list *list = amdgpu_list(counters->root);
    if (!list)
        return fault_no_memory(fault);
    struct amdgpu *chosen = NULL;
    struct fault ambiguity;
    int result = amdgpu_choose(list, pci, &chosen, optional ? &ambiguity : fault);
    if (chosen)
        counters->gpu = *chosen;
    free(list);
    return optional ? 0 : result;
}

struct counters *counters_open(const char *root, const char *pci, bool gpu_optional,
                               const char *gpu_pool, struct fault *fault)
{
    struct counters *counters = calloc(1, sizeof *counters);
    if (!counters) {
        fault_no_memory(fault);
        return NULL;
    }
    COPY_TEXT(counters->root, root);
    COPY_TEXT(counters->gpu_pool, gpu_pool);
    counters->gpu.identity.kfd_gpu_id = -1;
    counters->host_kills = counters->cgroup_kills = -1;
    if (bind_gpu(counters, pci, gpu_optional, fault) < 0) {
        counters_close(counters);
        return NULL;
    }
    counters->cma_bytes = host_zone_cma_bytes(root, &counters->scratch);
    struct readings first; /* settles the mode, and where the kill counts start */
    counters_read(counters, &first);
    return counters;
}

void counters_close(struct counters *counters)
{
    if (!counters)
        return;
    cgroup_free(&counters->cgroup);
    buf_free(&counters->scratch);
    free(counters);
}

const struct counted_gpu *counters_gpu(const struct counters *counters)
{
    return &counters->gpu.identity;
}

/* Adding up rises, not counts, keeps a counter that comes back from looking like a kill. */
static void note_kills(struct counters *counters, int64_t *last, int64_t now)
{
    if (now < 0)
        return;
    if (*last >= 0 && now > *last)
        counters->kills_seen += now - *last;
    *last = now;
}

void counters_read(struct counters *counters, struct readings *out)
{
    struct buf *scratch = &counters->scratch;
    *out = (struct readings){.kfd_bank_bytes = -1, .runtime = {-1, -1}};
    if (counters->gpu.identity.pci[0])
        amdgpu_read(&counters->gpu, counters->root, counters->gpu_pool, scratch, out);
    counters->hip_uses_gtt = out->hip_uses_gtt;
    host_read(counters->root, &counters->cma_bytes, scratch, out);
    note_kills(counters, &counters->cgroup_kills,
               cgroup_read(&counters->cgroup, counters->root, scratch, out));
    (void)source_load(scratch, counters->root, "proc/vmstat");
    note_kills(counters, &counters->host_kills,
               source_number(buf_text(scratch), "oom_kill", SOURCE_PLAIN));
    out->oom_kills =
        counters->host_kills < 0 && counters->cgroup_kills < 0 ? -1 : counters->kills_seen;
}

/* Two views of the same buffers: KFD's adds only what fdinfo misses. */
static void add_missed(const struct counters *counters, int64_t kfd_bytes,
                       struct process_usage *out)
{
    int64_t missed_bytes = MAX(0, kfd_bytes - out->gtt_bytes - out->vram_bytes);
    *(counters->hip_uses_gtt ? &out->gtt_bytes : &out->vram_bytes) += missed_bytes;
}

static void read_device_usage(struct counters *counters, const char *folder, pid_t pid,
                              struct buf *scratch, struct process_usage *out)
{
    const struct counted_gpu *gpu = counters_gpu(counters);
    struct drm_tally drm = {.pci = gpu->pci};
    process_add_drm(folder, scratch, &drm);
    int64_t kfd_bytes =
        gpu->kfd_gpu_id < 0 ? -1 : process_kfd_bytes(counters->root, pid, gpu->kfd_gpu_id, scratch);
    out->device_known = drm.client_count > 0 || kfd_bytes >= 0;
    out->gtt_bytes = drm.gtt_bytes;
    out->vram_bytes = drm.vram_bytes;
    add_missed(counters, kfd_bytes, out);
}

bool counters_read_process(struct counters *counters, pid_t pid, struct process_usage *out)
{
    char folder[PATH_MAX];
    struct buf scratch = {0};
    struct process_usage usage = {0};
    source_path(folder, "/proc/%d", (int)pid);
    bool found = process_read_status(folder, &scratch, &usage);
    if (found && counters->gpu.identity.pci[0])
        read_device_usage(counters, folder, pid, &scratch, &usage);
    if (found)
        *out = usage;
    buf_free(&scratch);
    return found;
}

bool counters_read_tree(struct counters *counters, pid_t ancestor, struct process_usage *out)
{
    const struct counted_gpu *gpu = counters_gpu(counters);
    struct tree_scope scope = {.proc_root = "",
                               .kfd_root = counters->root,
                               .pci = gpu->pci,
                               .kfd_gpu_id = gpu->kfd_gpu_id};
    struct tree_usage tree;
    if (!tree_measure_on(&scope, ancestor, &tree) || tree.process_count == 0)
        return false;
    /* No high-water mark: in a program that unmaps its model file, that is mostly the file. */
    *out = (struct process_usage){.host_bytes = tree.held.host_bytes,
                                  .peak_host_bytes = tree.held.host_bytes,
                                  .device_known = tree.device_known && gpu->pci[0],
                                  .gtt_bytes = tree.gtt_bytes,
                                  .vram_bytes = tree.vram_bytes};
    add_missed(counters, tree.held.device_bytes, out);
    return true;
}
