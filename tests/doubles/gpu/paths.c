#include "tests/doubles/gpu/paths.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/live_files.h"
#include "tests/doubles/gpu/radv.h"
#include "tests/doubles/gpu/tree.h"

static const struct {
    const char *from, *to;
} moves[] = {
    {"/dev/kfd", NULL},
    {"/dev/dri", NULL},
    {"/sys/class/kfd", NULL},
    {"/sys/devices/virtual/kfd", "/sys/class/kfd"},
    {"/sys/class/drm", NULL},
    {"/sys/bus/pci", NULL},
    {"/sys/module/amdgpu", NULL},
    {"/sys/module/ttm", NULL},
    {"/proc/sys/kernel/osrelease", NULL},
};

/* With Mesa's shim, the render node is the shim's, unless the process has turned to KFD. */
static bool is_for_shim(const char *path)
{
    static _Atomic bool uses_kfd;
    if (!strcmp(path, "/dev/kfd"))
        uses_kfd = true;
    return strstr(path, "/dev/dri") == path && !uses_kfd && radv_has_shim();
}

static const char *move(const char *path, char *out)
{
    if (!path || !tree_root() || is_for_shim(path))
        return path;
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        size_t from_bytes = strlen(moves[i].from);
        if (strncmp(path, moves[i].from, from_bytes) || !strchr("/", path[from_bytes]))
            continue;
        snprintf(out, PATH_MAX, "%s%s%s", tree_root(), moves[i].to ? moves[i].to : moves[i].from,
                 path + from_bytes);
        return out;
    }
    return path;
}

#define MOVED(path) move(path, (char[PATH_MAX]){0})

static int open_moved(int folder, const char *path, int flags, mode_t mode)
{
    path = MOVED(path);
    int fd = tree_root() && path && (flags & O_ACCMODE) == O_RDONLY ? live_file_open(path) : -1;
    if (fd >= 0)
        return fd;
    /* Mesa's shim replaces only open. */
    return folder == AT_FDCWD ? NEXT(open)(path, flags, mode)
                              : NEXT(openat)(folder, path, flags, mode);
}

static FILE *open_stream(const char *path, const char *mode)
{
    path = MOVED(path);
    int fd = tree_root() && path && *mode == 'r' ? live_file_open(path) : -1;
    return fd >= 0 ? fdopen(fd, "r") : NEXT(fopen)(path, mode);
}

/* The mode is read whether or not it was passed, and the kernel ignores it if it was not. */
#define REPLACE_OPEN(name, parameters, folder)                                                     \
    REPLACE(int, name, parameters)                                                                 \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = va_arg(rest, mode_t);                                                        \
        va_end(rest);                                                                              \
        return open_moved(folder, path, flags, mode);                                              \
    }

#define REPLACE_WITH(type, name, parameters, call)                                                 \
    REPLACE(type, name, parameters)                                                                \
    {                                                                                              \
        return call;                                                                               \
    }

#define REPLACE_MOVING(type, name, parameters, ...)                                                \
    REPLACE_WITH(type, name, parameters, NEXT_AS(replace_##name, #name)(__VA_ARGS__))

// clang-format off
REPLACE_OPEN(open, (const char *path, int flags, ...), AT_FDCWD)
REPLACE_OPEN(open64, (const char *path, int flags, ...), AT_FDCWD)
REPLACE_OPEN(openat, (int at, const char *path, int flags, ...), at)
REPLACE_OPEN(openat64, (int at, const char *path, int flags, ...), at)
REPLACE_WITH(int, __open_2, (const char *path, int flags), open_moved(AT_FDCWD, path, flags, 0))
REPLACE_WITH(int, __open64_2, (const char *path, int flags), open_moved(AT_FDCWD, path, flags, 0))
REPLACE_WITH(int, __openat_2, (int at, const char *path, int flags), open_moved(at, path, flags, 0))
REPLACE_WITH(FILE *, fopen, (const char *path, const char *mode), open_stream(path, mode))
REPLACE_WITH(FILE *, fopen64, (const char *path, const char *mode), open_stream(path, mode))

REPLACE_MOVING(DIR *, opendir, (const char *path), MOVED(path))
REPLACE_MOVING(int, access, (const char *path, int mode), MOVED(path), mode)
REPLACE_MOVING(int, eaccess, (const char *path, int mode), MOVED(path), mode)
REPLACE_MOVING(int, euidaccess, (const char *path, int mode), MOVED(path), mode)
REPLACE_MOVING(int, faccessat, (int at, const char *path, int mode, int flags),
               at, MOVED(path), mode, flags)
REPLACE_MOVING(int, stat, (const char *path, void *out), MOVED(path), out)
REPLACE_MOVING(int, stat64, (const char *path, void *out), MOVED(path), out)
REPLACE_MOVING(int, lstat, (const char *path, void *out), MOVED(path), out)
REPLACE_MOVING(int, lstat64, (const char *path, void *out), MOVED(path), out)
REPLACE_MOVING(int, fstatat, (int at, const char *path, void *out, int flags),
               at, MOVED(path), out, flags)
REPLACE_MOVING(int, statx, (int at, const char *path, int flags, unsigned mask, void *out),
               at, MOVED(path), flags, mask, out)
REPLACE_MOVING(char *, __realpath_chk, (const char *path, char *out, size_t out_bytes),
               MOVED(path), out, out_bytes)
REPLACE_MOVING(char *, realpath, (const char *path, char *out), MOVED(path), out)
// clang-format on

/* A descriptor of the tree's /dev/dri/renderD128 reads as one of the real node. */
REPLACE(ssize_t, readlink, (const char *path, char *out, size_t out_bytes))
{
    char target[PATH_MAX] = "";
    if (NEXT(readlink)(MOVED(path), target, sizeof target - 1) < 0)
        return -1;
    const char *suffix = tree_suffix(target);
    const char *shown = suffix && !strncmp(suffix, "/dev/", strlen("/dev/")) ? suffix : target;
    size_t shown_bytes = strnlen(shown, out_bytes);
    memcpy(out, shown, shown_bytes);
    return (ssize_t)shown_bytes;
}

enum device_file paths_device_behind(int fd)
{
    char link[32], target[PATH_MAX] = "";
    if (fd < 0 || !tree_root())
        return DEVICE_FILE_NONE;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const char *name =
        NEXT(readlink)(link, target, sizeof target - 1) < 0 ? NULL : tree_suffix(target);
    if (name && !strcmp(name, "/dev/kfd"))
        return DEVICE_FILE_KFD;
    return name && strstr(name, "/dev/dri/") == name ? DEVICE_FILE_RENDER : DEVICE_FILE_NONE;
}
