#include "tests/doubles/gpu/live_files.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/doubles/gpu/pool.h"
#include "tests/doubles/gpu/tree.h"

enum {
    TEXT_BYTES = 8192,
    KB = 1024,
};

static int64_t figure(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

static void lower(char *text, const char *label, int64_t by_kb)
{
    char *found = strstr(text, label);
    if (!found)
        return;
    char *start = found + strlen(label), *end = NULL;
    int64_t lowered_kb = strtoll(start, &end, 10) - by_kb;
    char digits[32];
    /* As wide as it was, so that the rest of the text stays where it is. */
    int width =
        snprintf(digits, sizeof digits, "%*" PRId64, (int)(end - start), MAX(lowered_kb, 0));
    if (width == end - start)
        memcpy(start, digits, (size_t)width);
}

static int pid_in(const char *path)
{
    return (int)strtol(path + strlen("/proc/"), NULL, 10);
}

static bool write_gtt_used(const char *path, char *text)
{
    if (!tree_read(path, text, TEXT_BYTES))
        return false;
    snprintf(text, TEXT_BYTES, "%" PRId64 "\n", figure(text, "") + pool_held_bytes());
    return true;
}

/* GTT is taken from the host's RAM. */
static bool write_meminfo(const char *path, char *text)
{
    if (!tree_read(path, text, TEXT_BYTES))
        return false;
    lower(text, "MemAvailable:", pool_held_bytes() / KB);
    return true;
}

/* Device memory is in no process's RSS. Here it is shared memory, which is left out again. */
static bool write_status(const char *path, char *text)
{
    struct pool_share share = pool_share_of(pid_in(path));
    if (!share.peak_bytes || !tree_read(path, text, TEXT_BYTES))
        return false;
    int64_t device_kb = MIN(figure(text, "RssShmem:"), share.held_bytes / KB);
    int64_t fallen_kb = figure(text, "VmHWM:") - figure(text, "VmRSS:");
    int64_t freed_kb = (share.peak_bytes - share.held_bytes) / KB;
    lower(text, "RssShmem:", device_kb);
    lower(text, "VmRSS:", device_kb);
    lower(text, "VmHWM:", device_kb + MIN(fallen_kb, freed_kb));
    return true;
}

static bool write_fdinfo(const char *path, char *text)
{
    char link[64], target[PATH_MAX] = "";
    int pid = pid_in(path);
    snprintf(link, sizeof link, "/proc/%d/fd%s", pid, strrchr(path, '/'));
    syscall(SYS_readlinkat, -1, link, target, sizeof target - 1);
    if (!tree_suffix(target) || !strstr(target, "/dev/dri/") || !tree_read(path, text, TEXT_BYTES))
        return false;
    int64_t held_kb = pool_share_of(pid).held_bytes / KB;
    snprintf(text + strlen(text), TEXT_BYTES - strlen(text),
             "drm-driver:\tamdgpu\ndrm-client-id:\t%d\ndrm-pdev:\t" GPU_PCI "\n"
             "drm-resident-gtt:\t%" PRId64 " KiB\ndrm-resident-vram:\t0\n"
             "drm-memory-vram:\t0 KiB\ndrm-memory-gtt: \t%" PRId64 " KiB\n",
             pid, held_kb, held_kb);
    return true;
}

static const struct {
    bool in_tree;
    const char *pattern;
    bool (*write)(const char *path, char *text);
} files[] = {
    {true, "*/mem_info_gtt_used", write_gtt_used},
    {true, "/proc/meminfo", write_meminfo},
    {false, "/proc/[1-9]*/status", write_status},
    {false, "/proc/[1-9]*/fdinfo/[0-9]*", write_fdinfo},
};

int live_file_open(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *name = files[i].in_tree ? tree_suffix(path) : path;
        char text[TEXT_BYTES];
        if (!name || fnmatch(files[i].pattern, name, 0) || !files[i].write(path, text))
            continue;
        int fd = memfd_create("gpu-double", MFD_CLOEXEC);
        (void)!pwrite(fd, text, strlen(text), 0);
        return fd;
    }
    return -1;
}
