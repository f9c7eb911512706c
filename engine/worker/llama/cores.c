#include "engine/worker/llama/cores.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

enum {
    FILE_MAX_BYTES = 64 << 10
};

struct numbers {
    long first, second;
};

/* The numbers that a file starts with; 0 for each that it lacks. */
PRINTF_LIKE(1, 2) static struct numbers read_numbers(const char *format, ...)
{
    struct buf path = {0};
    struct buf text = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&path, format, args);
    va_end(args);
    (void)file_read(buf_text(&path), FILE_MAX_BYTES, &text);
    char *rest = NULL;
    struct numbers numbers = {.first = strtol(buf_text(&text), &rest, 10)};
    numbers.second = strtol(rest, NULL, 10);
    buf_free(&path);
    buf_free(&text);
    return numbers;
}

static int count_physical(const char *root, const cpu_set_t *allowed)
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, allowed))
            continue;
        /* "3,19", "6-7" or "3": a core goes by its lowest thread. */
        struct buf siblings = {0};
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path,
                       "%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", root, cpu);
        bool known = file_read(path, FILE_MAX_BYTES, &siblings) == 0;
        CPU_SET(known ? strtol(buf_text(&siblings), NULL, 10) : cpu, &cores);
        buf_free(&siblings);
    }
    return CPU_COUNT(&cores);
}

/* In whole CPUs, rounded down: a thread that is throttled stalls the others at each barrier. */
static long level_quota(const char *root, const char *group)
{
    struct numbers quota = read_numbers("%s/sys/fs/cgroup%s/cpu.max", root, group);
    if (!quota.first) {
        quota = read_numbers("%s/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", root, group);
        quota.second = read_numbers("%s/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", root, group).first;
    }
    return quota.first > 0 && quota.second > 0 ? quota.first / quota.second : LONG_MAX;
}

static long tightest_quota(const char *root)
{
    char path[PATH_MAX];
    struct buf groups = {0};
    (void)snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    (void)file_read(path, FILE_MAX_BYTES, &groups);
    long quota = level_quota(root, "");
    for (char *rest = groups.data, *line; (line = strsep(&rest, "\n"));) {
        char *group = strchr(line, '/');
        if (!group || !(strstr(line, "::/") || strstr(line, "cpu:/") || strstr(line, "cpu,")))
            continue;
        for (char *slash; (slash = strrchr(group, '/')); *slash = '\0') {
            long level = level_quota(root, group);
            quota = MIN(quota, level);
        }
    }
    buf_free(&groups);
    return quota;
}

int cores_usable(const char *root, const cpu_set_t *allowed)
{
    long physical = count_physical(root, allowed);
    long quota = tightest_quota(root);
    return (int)MAX(1, MIN(physical, quota));
}
