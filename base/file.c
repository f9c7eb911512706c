#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    READ_CHUNK_BYTES = 4096
};

int file_read_all(int fd, size_t max_bytes, struct buf *out)
{
    int result = 0;
    for (size_t total_bytes = 0; result == 0;) {
        char *room = buf_reserve(out, READ_CHUNK_BYTES);
        ssize_t got_bytes = room ? read(fd, room, READ_CHUNK_BYTES) : -1;
        if (got_bytes <= 0) {
            if (got_bytes < 0)
                result = room ? -errno : -ENOMEM;
            break;
        }
        buf_commit(out, (size_t)got_bytes);
        total_bytes += (size_t)got_bytes;
        if (total_bytes > max_bytes)
            result = -EFBIG;
    }
    return result;
}

int file_read(const char *path, size_t max_bytes, struct buf *out)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = file_read_all(fd, max_bytes, out);
    close(fd);
    return result;
}

int file_write_all(int fd, const void *data, size_t size_bytes)
{
    for (const char *at = data; size_bytes;) {
        ssize_t wrote_bytes = write(fd, at, size_bytes);
        if (wrote_bytes < 0)
            return -errno;
        at += wrote_bytes;
        size_bytes -= (size_t)wrote_bytes;
    }
    return 0;
}

/* A rename survives a power cut only once its folder is synced. Cuts `path` to that folder. */
static int sync_folder_of(char *path)
{
    int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = fsync(fd) < 0 && errno != EINVAL ? -errno : 0;
    close(fd);
    return result;
}

int file_replace(const char *path, const void *data, size_t size_bytes)
{
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.XXXXXX", path) >= (int)sizeof draft)
        return -ENAMETOOLONG;
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = 0;
    if (file_write_all(fd, data, size_bytes) < 0 || fsync(fd) < 0 || rename(draft, path) < 0) {
        result = -errno;
        unlink(draft);
    }
    close(fd);
    return result < 0 ? result : sync_folder_of(draft);
}

int file_make_folders(const char *path)
{
    char partial[PATH_MAX];
    if (snprintf(partial, sizeof partial, "%s/", path) >= (int)sizeof partial)
        return -ENAMETOOLONG;
    for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(partial, 0700) < 0 && errno != EEXIST)
            return -errno;
        *slash = '/';
    }
    /* The final slash makes this fail where a file has the folder's name. */
    return access(partial, F_OK) < 0 ? -errno : 0;
}

struct file_version file_version(const struct stat *status)
{
    struct file_version version;
    (void)snprintf(version.text, sizeof version.text, "%jx-%jx-%jx.%lx", (uintmax_t)status->st_ino,
                   (uintmax_t)status->st_size, (uintmax_t)status->st_mtim.tv_sec,
                   (unsigned long)status->st_mtim.tv_nsec);
    return version;
}
