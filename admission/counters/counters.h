/* What the kernel says about memory. Unreadable is not zero, zero is not unknown, and late is not
 * unreadable. */
#ifndef ADMISSION_COUNTERS_COUNTERS_H
#define ADMISSION_COUNTERS_COUNTERS_H

#include <sys/types.h>

#include "engine/engine.h"

enum reading_state {
    READING_ABSENT,
    READING_OK,
    READING_UNLIMITED,
    READING_UNREADABLE,
    READING_LATE, /* its read has not returned, as on a thrashing host or under a stuck driver */
};

/* What is read apart, because each can block by itself. */
enum counter_source {
    COUNTERS_GPU,
    COUNTERS_HOST,
    COUNTERS_CGROUP,
    COUNTERS_KILLS,
    COUNTERS_ZFS,
    COUNTERS_RUNTIME, /* counters_read_source leaves it to the counter thread */
    COUNTERS_SOURCE_COUNT
};

const char *counters_source_name(enum counter_source source);

/* Figures hold only where the state is READING_OK. Late ones are as they were last read. */
struct pool_reading {
    enum reading_state state;
    int64_t total_bytes, used_bytes;
};

struct readings {
    struct pool_reading gtt, vram;
    int64_t kfd_bank_bytes;  /* -1 if unknown */
    int64_t ttm_limit_bytes; /* past it the kernel swaps GPU buffers out; 0 or less if unknown */
    bool hip_uses_gtt;       /* else HIP allocates from the carve-out, or the card's own VRAM */
    bool apu;
    struct {
        enum reading_state state;
        int64_t total_bytes, available_bytes, cma_free_bytes;
        int64_t
            cma_bytes; /* the whole area: the GPU cannot use it, even once its cache is dropped */
        int64_t cma_handover_bytes;               /* the part that kexec handover keeps */
        int64_t zfs_arc_bytes, zfs_arc_max_bytes; /* shown, never credited; -1 without ZFS */
        int64_t gpu_reclaim_bytes; /* shown, never credited; -1 if the kernel has none */
    } host;
    struct {
        enum reading_state state;
        int64_t limit_bytes, usage_bytes, clean_cache_bytes; /* of the level with least headroom */
        int64_t lowest_limit_bytes;                          /* of all levels */
    } cgroup;
    int64_t oom_kills;            /* only its rise means anything; -1 if unknown */
    struct engine_memory runtime; /* both -1 here: the counter thread adds the GPU runtime's view */
    bool late[COUNTERS_SOURCE_COUNT];
};

/* The amdgpu device that the counters are bound to. */
struct counted_gpu {
    char pci[PCI_ADDRESS_BYTES]; /* "" if there is none */
    int32_t gfx_target_version;  /* 110501 on Strix Halo; 0 if unknown */
    int64_t kfd_gpu_id;          /* -1 if unknown */
};

struct counters;

/* Binds to the GPU at `pci`. With "" it takes the only amdgpu device, else the only gfx1151, and
 * otherwise fails as ambiguous, unless `gpu_optional`. An address that is not amdgpu's leaves gtt
 * and vram absent. `root` is "" or the probe_root; `gpu_pool` is "auto", "gtt" or "vram". */
struct counters *counters_open(const char *root, const char *pci, bool gpu_optional,
                               const char *gpu_pool, struct fault *fault);
void counters_close(struct counters *counters);
const struct counted_gpu *counters_gpu(const struct counters *counters);

/* Reads every source, however long that takes. */
void counters_read(struct counters *counters, struct readings *out);

/* Or each source fills a part of its own. Different ones may be read at the same time. */
extern const struct readings READINGS_NONE;
void counters_read_source(struct counters *counters, enum counter_source source,
                          struct readings *out_part);
/* Puts a part of each source together. `late` says which of them are from an earlier time. */
struct readings counters_combine(const struct readings parts[COUNTERS_SOURCE_COUNT],
                                 const bool late[COUNTERS_SOURCE_COUNT]);

/* What one process holds. Never read under `root`, except KFD's files. */
struct process_usage {
    int64_t host_bytes;      /* anonymous and shared RSS */
    int64_t peak_host_bytes; /* the RSS high-water mark, less the file pages resident now */
    int64_t file_bytes;      /* those pages */
    bool device_known;       /* DRM fdinfo or KFD accounts for it */
    int64_t gtt_bytes, vram_bytes;
};

/* On any thread. False if the process is gone or hidden. */
bool counters_read_process(struct counters *counters, pid_t pid, struct process_usage *out);
/* The same for all of its descendants together, each shared page once. False if there are none. */
bool counters_read_tree(struct counters *counters, pid_t ancestor, struct process_usage *out);

#endif
