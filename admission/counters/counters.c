#include "admission/counters/counters.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "admission/counters/amdgpu.h"
#include "admission/counters/cgroup.h"
#include "admission/counters/host.h"
#include "admission/counters/process.h"
#include "admission/counters/process_tree.h"

const struct readings READINGS_NONE = {
    .kfd_bank_bytes = -1,
    .host = {.zfs_arc_bytes = -1, .zfs_arc_max_bytes = -1},
    .oom_kills = -1,
    .runtime = {-1, -1},
};

struct kill_count {
    int64_t last; /* -1 until it is read */
    int64_t rises;
};

/* Each source has its own members, since each is read on its own thread. */
struct counters {
    char root[PATH_MAX];
    char gpu_pool[8];
    struct amdgpu gpu;
    atomic_bool hip_uses_gtt; /* processes may be read on another thread */
    struct cgroup cgroup;
    struct buf scratch[COUNTERS_SOURCE_COUNT];
    int64_t cma_bytes; /* -1 until it is read */
    struct kill_count host_kills, cgroup_kills;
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
    counters->host_kills.last = counters->cgroup_kills.last = counters->cma_bytes = -1;
    if (bind_gpu(counters, pci, gpu_optional, fault) < 0) {
        counters_close(counters);
        return NULL;
    }
    counters->hip_uses_gtt = counters->gpu.hip_uses_gtt;
    return counters;
}

void counters_close(struct counters *counters)
{
    if (!counters)
        return;
    cgroup_free(&counters->cgroup);
    for (enum counter_source source = 0; source < COUNTERS_SOURCE_COUNT; source++)
        buf_free(&counters->scratch[source]);
    free(counters);
}

const struct counted_gpu *counters_gpu(const struct counters *counters)
{
    return &counters->gpu.identity;
}

const char *counters_source_name(enum counter_source source)
{
    static const char *const names[] = {
        [COUNTERS_GPU] = "amdgpu's memory counters",
        [COUNTERS_HOST] = "/proc/meminfo",
        [COUNTERS_CGROUP] = "the cgroup's memory counters",
        [COUNTERS_KILLS] = "/proc/vmstat",
        [COUNTERS_ZFS] = "the ZFS ARC's counters",
        [COUNTERS_RUNTIME] = "the GPU runtime's free memory",
    };
    return names[source];
}

/* Adding up rises, not counts, keeps a counter that comes back from looking like a kill. */
static int64_t count_kills(struct kill_count *kills, int64_t now)
{
    if (kills->last >= 0 && now > kills->last)
        kills->rises += now - kills->last;
    if (now >= 0)
        kills->last = now;
    return kills->last < 0 ? -1 : kills->rises;
}

void counters_read_source(struct counters *counters, enum counter_source source,
                          struct readings *out_part)
{
    struct buf *scratch = &counters->scratch[source];
    const char *root = counters->root;
    *out_part = READINGS_NONE;
    if (source == COUNTERS_GPU && counters->gpu.identity.pci[0]) {
        amdgpu_read(&counters->gpu, root, counters->gpu_pool, scratch, out_part);
        counters->hip_uses_gtt = out_part->hip_uses_gtt;
    } else if (source == COUNTERS_HOST) {
        if (counters->cma_bytes < 0)
            counters->cma_bytes = host_zone_cma_bytes(root, scratch);
        host_read(root, &counters->cma_bytes, scratch, out_part);
    } else if (source == COUNTERS_CGROUP) {
        int64_t kills = cgroup_read(&counters->cgroup, root, scratch, out_part);
        out_part->oom_kills = count_kills(&counters->cgroup_kills, kills);
    } else if (source == COUNTERS_KILLS) {
        (void)source_load(scratch, root, "proc/vmstat");
        int64_t kills = source_number(buf_text(scratch), "oom_kill", SOURCE_PLAIN);
        out_part->oom_kills = count_kills(&counters->host_kills, kills);
    } else if (source == COUNTERS_ZFS) {
        host_read_zfs(root, scratch, out_part);
    }
}

struct readings counters_combine(const struct readings parts[COUNTERS_SOURCE_COUNT],
                                 const bool late[COUNTERS_SOURCE_COUNT])
{
    struct readings all = parts[COUNTERS_GPU];
    all.host = parts[COUNTERS_HOST].host;
    all.host.zfs_arc_bytes = parts[COUNTERS_ZFS].host.zfs_arc_bytes;
    all.host.zfs_arc_max_bytes = parts[COUNTERS_ZFS].host.zfs_arc_max_bytes;
    all.cgroup = parts[COUNTERS_CGROUP].cgroup;
    all.runtime = parts[COUNTERS_RUNTIME].runtime;
    int64_t host_kills = parts[COUNTERS_KILLS].oom_kills;
    int64_t cgroup_kills = parts[COUNTERS_CGROUP].oom_kills;
    all.oom_kills = MIN(host_kills, cgroup_kills) < 0 ? MAX(host_kills, cgroup_kills)
                                                      : host_kills + cgroup_kills;
    memcpy(all.late, late, sizeof all.late);
    if (late[COUNTERS_GPU])
        all.gtt.state = all.vram.state = READING_LATE;
    if (late[COUNTERS_HOST])
        all.host.state = READING_LATE;
    if (late[COUNTERS_CGROUP])
        all.cgroup.state = READING_LATE;
    return all;
}

void counters_read(struct counters *counters, struct readings *out)
{
    struct readings parts[COUNTERS_SOURCE_COUNT];
    for (enum counter_source source = 0; source < COUNTERS_SOURCE_COUNT; source++)
        counters_read_source(counters, source, &parts[source]);
    *out = counters_combine(parts, (const bool[COUNTERS_SOURCE_COUNT]){false});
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
