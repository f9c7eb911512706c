#include "engine/worker/kv/state_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

/* A draft is a locked folder, named for the size that it reserves. libllama must create the file
 * in it: ext4 writes out a file that was truncated as soon as it is closed, and makes us wait. */
#define DRAFT_PREFIX "draft-"
#define DRAFT_FILE "state"
#define SUFFIX ".state"
#define GROUP_FORMAT "%016" PRIx64 "-%016" PRIx64 "-"

/* Of the disk, this part or this much stays free, whichever is less. */
#define SPARE_PART 20
#define SPARE_BYTES GIB

enum {
    LOCK_TRIES = 500,
    LOCK_PAUSE_MS = 10,
};

struct census {
    int64_t file_bytes, draft_bytes;
    int count;
    char oldest[SHELF_NAME_BYTES];
    int64_t oldest_ns;
};

static bool is_saved(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && !strcmp(dot, SUFFIX) && strlen(name) < SHELF_NAME_BYTES;
}

static int open_folder(int at_fd, const char *path)
{
    return openat(at_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void remove_draft(int shelf_fd, const char *name, int draft_fd)
{
    unlinkat(draft_fd, DRAFT_FILE, 0);
    unlinkat(shelf_fd, name, AT_REMOVEDIR);
}

static void count_draft(struct census *census, int shelf_fd, const char *name)
{
    int fd = open_folder(shelf_fd, name);
    if (fd < 0)
        return;
    if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
        remove_draft(shelf_fd, name, fd);
    } else {
        int64_t size_bytes = strtoll(name + strlen(DRAFT_PREFIX), NULL, 10);
        census->draft_bytes += MIN(MAX(size_bytes, 0), SIZE_MAX_BYTES);
        census->count++;
    }
    close(fd);
}

static void count_file(struct census *census, int shelf_fd, const char *name)
{
    struct stat status;
    if (fstatat(shelf_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return;
    int64_t used_ns = status.st_mtim.tv_sec * INT64_C(1000000000) + status.st_mtim.tv_nsec;
    if (!census->oldest[0] || used_ns < census->oldest_ns) {
        COPY_TEXT(census->oldest, name);
        census->oldest_ns = used_ns;
    }
    census->file_bytes += status.st_size;
    census->count++;
}

static struct census take_census(DIR *folder)
{
    struct census census = {0};
    rewinddir(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (text_starts_with(entry->d_name, DRAFT_PREFIX))
            count_draft(&census, dirfd(folder), entry->d_name);
        else if (is_saved(entry->d_name))
            count_file(&census, dirfd(folder), entry->d_name);
    }
    return census;
}

static int64_t disk_room_bytes(int fd)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) < 0 || !disk.f_blocks)
        return SIZE_MAX_BYTES;
    int64_t spare_bytes = MIN((int64_t)(disk.f_blocks * disk.f_frsize / SPARE_PART), SPARE_BYTES);
    return (int64_t)(disk.f_bavail * disk.f_frsize) - spare_bytes;
}

static int make_room(DIR *folder, int64_t quota_bytes, int64_t size_bytes)
{
    struct census census = take_census(folder);
    int64_t most_bytes = quota_bytes - census.draft_bytes - size_bytes; /* for the files */
    if (most_bytes < 0)
        return -EDQUOT;
    if (size_bytes)
        most_bytes = MIN(most_bytes, census.file_bytes + disk_room_bytes(dirfd(folder)) -
                                         census.draft_bytes - size_bytes);
    if (most_bytes < 0)
        return -ENOSPC;
    while (census.file_bytes > most_bytes || census.count + (size_bytes > 0) > SHELF_FILES_MAX) {
        if (unlinkat(dirfd(folder), census.oldest, 0) < 0)
            return -errno;
        census = take_census(folder);
    }
    return 0;
}

/* The wait is bounded, since the holder may be an engine that hangs. NULL sets errno. */
static DIR *open_locked(const struct shelf *shelf)
{
    DIR *folder = opendir(shelf->path);
    for (int tries = 1; folder && flock(dirfd(folder), LOCK_EX | LOCK_NB) < 0; tries++) {
        int error = errno;
        if (error != EWOULDBLOCK || tries == LOCK_TRIES) {
            closedir(folder);
            errno = error;
            return NULL;
        }
        poll(NULL, 0, LOCK_PAUSE_MS);
    }
    return folder;
}

void shelf_open(struct shelf *shelf, const char *state_dir, int64_t quota_bytes)
{
    (void)snprintf(shelf->path, sizeof shelf->path, "%s/conversations", state_dir);
    shelf->quota_bytes = quota_bytes;
    DIR *folder = open_locked(shelf);
    if (folder) {
        make_room(folder, quota_bytes, 0);
        closedir(folder);
    }
}

void shelf_visit(const struct shelf *shelf, struct shelf_group group,
                 void (*visit)(int shelf_fd, const char *name, void *data), void *data)
{
    char prefix[SHELF_NAME_BYTES];
    (void)snprintf(prefix, sizeof prefix, GROUP_FORMAT, group.key, group.opening);
    DIR *folder = opendir(shelf->path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (text_starts_with(entry->d_name, prefix) && is_saved(entry->d_name))
            visit(dirfd(folder), entry->d_name, data);
    closedir(folder);
}

void shelf_remove(const struct shelf *shelf, const char *name)
{
    char path[PATH_MAX + SHELF_NAME_BYTES];
    (void)snprintf(path, sizeof path, "%s/%s", shelf->path, name);
    unlink(path);
}

static int create_draft(const struct shelf *shelf, int64_t size_bytes, struct shelf_draft *draft)
{
    char *path = draft->path;
    int length = snprintf(path, sizeof draft->path, "%s/" DRAFT_PREFIX "%" PRId64 "-XXXXXX",
                          shelf->path, size_bytes);
    if (!mkdtemp(path))
        return -errno;
    COPY_TEXT(draft->name, strrchr(path, '/') + 1);
    draft->shelf_fd = open_folder(AT_FDCWD, shelf->path);
    draft->lock_fd = open_folder(draft->shelf_fd, draft->name);
    (void)snprintf(path + length, sizeof draft->path - (size_t)length, "/" DRAFT_FILE);
    if (flock(draft->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    int error = errno;
    shelf_close_draft(draft);
    return -error;
}

int shelf_open_draft(const struct shelf *shelf, int64_t size_bytes, struct shelf_draft *out)
{
    int result = file_make_folders(shelf->path);
    if (result < 0)
        return result;
    DIR *folder = open_locked(shelf);
    if (!folder)
        return -errno;
    result = make_room(folder, shelf->quota_bytes, size_bytes);
    if (result == 0)
        result = create_draft(shelf, size_bytes, out);
    closedir(folder);
    return result;
}

int shelf_publish(const struct shelf *shelf, const struct shelf_draft *draft,
                  struct shelf_group group, uint64_t id)
{
    char name[SHELF_NAME_BYTES];
    (void)snprintf(name, sizeof name, GROUP_FORMAT "%016" PRIx64 SUFFIX, group.key, group.opening,
                   id);
    /* The lock only keeps a census from counting it twice, or not at all. */
    DIR *folder = open_locked(shelf);
    int result = renameat(draft->lock_fd, DRAFT_FILE, draft->shelf_fd, name) < 0 ? -errno : 0;
    remove_draft(draft->shelf_fd, draft->name, draft->lock_fd);
    if (folder)
        closedir(folder);
    return result;
}

void shelf_close_draft(const struct shelf_draft *draft)
{
    remove_draft(draft->shelf_fd, draft->name, draft->lock_fd);
    close(draft->lock_fd);
    close(draft->shelf_fd);
}
