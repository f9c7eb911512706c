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
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "engine/protocol/model.h"

/* A temporary file lies in a locked folder, named for the size that it reserves. libllama must
 * create the file in it: ext4 writes out a file that was truncated as soon as it is closed, and
 * makes us wait. */
#define TEMP_PREFIX "draft-" /* as earlier releases name it */
#define TEMP_FILE "state"
#define SUFFIX ".state"
#define GROUP_FORMAT "%016" PRIx64 "-%016" PRIx64 "-"

/* Of the disk, this part or this much stays free, whichever is less. */
#define SPARE_PART 20
#define SPARE_BYTES GIB

enum {
    LOCK_TRIES = 500,
    LOCK_PAUSE_MS = 10,
    CLAIM_TRIES = 5,
    KEY_DIGITS = 16,
};

struct census {
    int64_t file_bytes, temp_bytes;
    int count;
    char oldest[2 * STATE_DIR_NAME_BYTES]; /* from the shared folder */
    struct timespec oldest_used;
};

static bool is_saved(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && !strcmp(dot, SUFFIX) && strlen(name) < STATE_DIR_NAME_BYTES;
}

static int open_folder(int at_fd, const char *path)
{
    return openat(at_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void remove_temp(int dir_fd, const char *name, int temp_fd)
{
    unlinkat(temp_fd, TEMP_FILE, 0);
    unlinkat(dir_fd, name, AT_REMOVEDIR);
}

static void count_temp(struct census *census, int dir_fd, const char *name)
{
    int fd = open_folder(dir_fd, name);
    if (fd < 0)
        return;
    if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
        remove_temp(dir_fd, name, fd);
    } else {
        int64_t size_bytes = strtoll(name + strlen(TEMP_PREFIX), NULL, 10);
        census->temp_bytes += MIN(MAX(size_bytes, 0), SIZE_MAX_BYTES);
    }
    close(fd);
}

/* A file's date may lie beyond what 64 bits of nanoseconds hold. */
static bool is_before(struct timespec one, struct timespec other)
{
    return one.tv_sec != other.tv_sec ? one.tv_sec < other.tv_sec : one.tv_nsec < other.tv_nsec;
}

static void count_file(struct census *census, int dir_fd, const char *folder, const char *name)
{
    struct stat status;
    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return;
    if (!census->oldest[0] || is_before(status.st_mtim, census->oldest_used)) {
        (void)snprintf(census->oldest, sizeof census->oldest, "%.*s/%.*s", STATE_DIR_NAME_BYTES - 1,
                       folder, STATE_DIR_NAME_BYTES - 1, name);
        census->oldest_used = status.st_mtim;
    }
    census->file_bytes += status.st_size;
    census->count++;
}

static void count_entry(struct census *census, int dir_fd, const char *folder, const char *name)
{
    if (text_starts_with(name, TEMP_PREFIX))
        count_temp(census, dir_fd, name);
    else if (is_saved(name))
        count_file(census, dir_fd, folder, name);
}

/* Also removes it, if it is empty and no engine has claimed it. */
static void count_own_folder(struct census *census, int shared_fd, const char *name)
{
    int fd = open_folder(shared_fd, name);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        if (fd >= 0)
            close(fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));)
        count_entry(census, fd, name, entry->d_name);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        unlinkat(shared_fd, name, AT_REMOVEDIR);
    closedir(folder);
}

/* Files of format 1 lie in the shared folder itself. */
static struct census take_census(DIR *shared)
{
    struct census census = {0};
    rewinddir(shared);
    for (const struct dirent *entry; (entry = readdir(shared));) {
        const char *name = entry->d_name;
        if (strlen(name) == KEY_DIGITS && strspn(name, "0123456789abcdef") == KEY_DIGITS)
            count_own_folder(&census, dirfd(shared), name);
        else
            count_entry(&census, dirfd(shared), ".", name);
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
    int64_t most_bytes = quota_bytes - census.temp_bytes - size_bytes; /* for the files */
    if (most_bytes < 0)
        return -EDQUOT;
    if (size_bytes)
        most_bytes = MIN(most_bytes, census.file_bytes + disk_room_bytes(dirfd(folder)) -
                                         census.temp_bytes - size_bytes);
    if (most_bytes < 0)
        return -ENOSPC;
    while (census.file_bytes > most_bytes ||
           census.count + (size_bytes > 0) > STATE_DIR_FILES_MAX) {
        if (unlinkat(dirfd(folder), census.oldest, 0) < 0)
            return -errno;
        log_info(ENGINE_NOTICE
                 "removed the saved conversation that was used longest ago, to stay within %s",
                 census.file_bytes > most_bytes ? "save_quota and the free disk space"
                                                : "the limit on their number");
        census = take_census(folder);
    }
    return 0;
}

/* The wait is bounded, since the holder may be an engine that hangs. NULL sets errno. */
static DIR *open_locked(const struct state_dir *dir)
{
    DIR *folder = opendir(dir->shared_path);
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

static struct state_dir locate(const struct engine_saving *saving)
{
    struct state_dir dir = {.quota_bytes = saving->quota_bytes};
    (void)snprintf(dir.shared_path, sizeof dir.shared_path, "%s/" ENGINE_CONVERSATIONS_FOLDER,
                   saving->state_dir);
    (void)snprintf(dir.path, sizeof dir.path, "%s/" ENGINE_CONVERSATIONS_FOLDER "/%016" PRIx64,
                   saving->state_dir, saving->key);
    return dir;
}

int state_dir_claim(const struct engine_saving *saving)
{
    struct state_dir dir = locate(saving);
    /* Another engine's census may remove it between any two of these calls. */
    for (int tries = 0; tries < CLAIM_TRIES; tries++) {
        int fd = file_make_folders(dir.path) < 0 ? -1 : open_folder(AT_FDCWD, dir.path);
        struct stat status;
        if (fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) == 0 && fstat(fd, &status) == 0 &&
            status.st_nlink)
            return fd;
        if (fd >= 0)
            close(fd);
        poll(NULL, 0, 1);
    }
    return -1;
}

bool state_dir_is_gone(const struct engine_saving *saving, int claimed_fd)
{
    struct state_dir dir = locate(saving);
    struct stat named, claimed;
    if (stat(dir.path, &named) < 0)
        return errno == ENOENT || errno == ENOTDIR;
    return fstat(claimed_fd, &claimed) == 0 &&
           (named.st_dev != claimed.st_dev || named.st_ino != claimed.st_ino);
}

void state_dir_open(struct state_dir *dir, const struct engine_saving *saving)
{
    *dir = locate(saving);
    DIR *folder = open_locked(dir);
    if (folder) {
        make_room(folder, dir->quota_bytes, 0);
        closedir(folder);
    }
}

void state_dir_visit(const struct state_dir *dir, struct state_dir_group group,
                     void (*visit)(int dir_fd, const char *name, void *data), void *data)
{
    char prefix[STATE_DIR_NAME_BYTES];
    (void)snprintf(prefix, sizeof prefix, GROUP_FORMAT, group.key, group.opening);
    DIR *folder = opendir(dir->path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (text_starts_with(entry->d_name, prefix) && is_saved(entry->d_name))
            visit(dirfd(folder), entry->d_name, data);
    closedir(folder);
}

void state_dir_remove(const struct state_dir *dir, const char *name)
{
    char path[PATH_MAX + STATE_DIR_NAME_BYTES];
    (void)snprintf(path, sizeof path, "%s/%s", dir->path, name);
    unlink(path);
}

static int create_temp(const struct state_dir *dir, int64_t size_bytes, struct state_dir_temp *temp)
{
    char *path = temp->path;
    int length = snprintf(path, sizeof temp->path, "%s/" TEMP_PREFIX "%" PRId64 "-XXXXXX",
                          dir->path, size_bytes);
    if (!mkdtemp(path))
        return -errno;
    COPY_TEXT(temp->name, strrchr(path, '/') + 1);
    temp->dir_fd = open_folder(AT_FDCWD, dir->path);
    temp->lock_fd = open_folder(temp->dir_fd, temp->name);
    (void)snprintf(path + length, sizeof temp->path - (size_t)length, "/" TEMP_FILE);
    if (flock(temp->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    int error = errno;
    state_dir_close_temp(temp);
    return -error;
}

int state_dir_open_temp(const struct state_dir *dir, int64_t size_bytes, struct state_dir_temp *out)
{
    int result = file_make_folders(dir->shared_path);
    if (result < 0)
        return result;
    DIR *folder = open_locked(dir);
    if (!folder)
        return -errno;
    result = make_room(folder, dir->quota_bytes, size_bytes);
    if (result == 0)
        result = file_make_folders(dir->path);
    if (result == 0)
        result = create_temp(dir, size_bytes, out);
    closedir(folder);
    return result;
}

int state_dir_publish(const struct state_dir *dir, const struct state_dir_temp *temp,
                      struct state_dir_group group, uint64_t id)
{
    char name[STATE_DIR_NAME_BYTES];
    (void)snprintf(name, sizeof name, GROUP_FORMAT "%016" PRIx64 SUFFIX, group.key, group.opening,
                   id);
    /* The lock only keeps a census from counting it twice, or not at all. */
    DIR *folder = open_locked(dir);
    int result = renameat(temp->lock_fd, TEMP_FILE, temp->dir_fd, name) < 0 ? -errno : 0;
    remove_temp(temp->dir_fd, temp->name, temp->lock_fd);
    if (folder)
        closedir(folder);
    return result;
}

void state_dir_close_temp(const struct state_dir_temp *temp)
{
    remove_temp(temp->dir_fd, temp->name, temp->lock_fd);
    close(temp->lock_fd);
    close(temp->dir_fd);
}
