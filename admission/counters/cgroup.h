/* The memory limits of this process's cgroup and its ancestors, in v1 or v2. */
#ifndef ADMISSION_COUNTERS_CGROUP_H
#define ADMISSION_COUNTERS_CGROUP_H

#include "admission/counters/kernel_file.h"

struct cgroup_files;

/* Zero-initialise it. It is looked up on the first read, and again if the process is moved. */
struct cgroup {
    struct buf membership;    /* the text of proc/self/cgroup that the rest was found from */
    enum reading_state state; /* of that search */
    const struct cgroup_files *files;
    char folder[PATH_MAX];
    size_t top_bytes;      /* how much of `folder` names the highest visible ancestor */
    bool hidden_ancestors; /* v1 in a container: only memory.stat tells of their limits */
};

/* Fills out->cgroup. Returns the cgroup's count of OOM kills, or -1. */
int64_t cgroup_read(struct cgroup *cgroup, const char *root, struct buf *scratch,
                    struct readings *out);
void cgroup_free(struct cgroup *cgroup);

#endif
