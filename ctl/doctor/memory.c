/* The checks of the host's RAM, and of what hides part of it. */
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#include "admission/counters/advice.h"
#include "base/units.h"
#include "ctl/doctor/checkup.h"

static void add_advice(struct checkup *checkup, enum finding_status status, const char *check,
                       struct advice advice)
{
    if (*advice.cause)
        checkup_add(checkup, status, check, advice.fix, "%s", advice.cause);
}

static void check_zfs(struct checkup *checkup)
{
    const struct readings *now = &checkup->readings;
    struct advice held = advice_on_zfs(now, now->host.zfs_arc_bytes);
    if (*held.cause)
        add_advice(checkup, FINDING_PROBLEM, "zfs_arc", held);
    else
        add_advice(checkup, FINDING_NOTE, "zfs_arc",
                   advice_on_zfs(now, now->host.zfs_arc_max_bytes));
}

static bool meminfo_is_from_lxcfs(const char *root)
{
    /* A probe_root that shows the host's own proc gets past the container's mount. */
    char path[PATH_MAX];
    struct statfs filesystem;
    source_path(path, "%s/proc/meminfo", root);
    if (statfs(path, &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC)
        return false;
    struct buf mounts = {0};
    (void)source_load(&mounts, root, "proc/self/mountinfo");
    bool found = false;
    char *rest = mounts.data;
    for (const char *line; !found && (line = strsep(&rest, "\n"));)
        found = strstr(line, " /proc/meminfo ") && strstr(line, " - fuse.lxcfs ");
    buf_free(&mounts);
    return found;
}

static void check_container(struct checkup *checkup)
{
    const struct config *config = checkup->config;
    if (!meminfo_is_from_lxcfs(config->probe_root))
        return;
    bool limited = config->memory_limit_bytes >= 0;
    checkup_add(checkup, limited ? FINDING_NOTE : FINDING_PROBLEM, "lxc",
                limited ? NULL : "set memory_limit to the RAM that models may have in all",
                "/proc/meminfo comes from fuse.lxcfs, which leaves out what the GPU holds%s",
                limited ? "; memory_limit guards the host instead" : "");
}

void check_memory(struct checkup *checkup)
{
    const struct readings *now = &checkup->readings;
    if (now->host.state != READING_OK)
        checkup_add(checkup, FINDING_PROBLEM, "memory",
                    "make it readable; under systemd, remove ProcSubset=pid",
                    "cannot read %s/proc/meminfo", checkup->config->probe_root);
    else
        checkup_add(checkup, FINDING_OK, "memory", NULL, "%s of RAM, %s available",
                    size_format(now->host.total_bytes).text,
                    size_format(now->host.available_bytes).text);
    add_advice(checkup, FINDING_NOTE, "cma", advice_on_cma(now));
    check_zfs(checkup);
    if (now->apu)
        check_container(checkup);
    if (now->cgroup.state == READING_OK)
        checkup_add(checkup, FINDING_NOTE, "cgroup", NULL,
                    "this process's cgroup limits host memory to %s; GTT is not charged to it",
                    size_format(now->cgroup.lowest_limit_bytes).text);
    if (now->cgroup.state == READING_UNREADABLE)
        checkup_add(checkup, FINDING_PROBLEM, "cgroup", "mount /sys/fs/cgroup readable",
                    "cannot read the cgroup's memory counters");
}
