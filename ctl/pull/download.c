#include "ctl/pull/download.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/units.h"
#include "ctl/cli/command.h"
#include "ctl/pull/progress.h"

enum {
    READ_BYTES = 256 * KIB,
    RETRIES_MAX = 5, /* in a row, with nothing gained */
    FIRST_PAUSE_MS = 500,
    NAME_TAG_BYTES = sizeof ".0123456789abcdef-" - 1,
};

/* An open file, and the SHA-256 of its first `done_bytes`. */
struct hashing {
    const struct download *part;
    int fd;
    gnutls_hash_hd_t hash;
    int64_t done_bytes;
    struct progress progress;
};

static int fail_on_disk(const struct download *part, const char *verb, struct fault *fault)
{
    return fault_set(fault, errno == ENOSPC || errno == EDQUOT ? FAULT_NO_ROOM : FAULT_SYSTEM,
                     "cannot %s '%s': %s", verb, part->name, strerror(errno));
}

static void reading_close(struct hashing *reading)
{
    if (reading->hash)
        gnutls_hash_deinit(reading->hash, NULL);
    if (reading->fd >= 0)
        close(reading->fd);
}

/* Reads what the file holds. Close it either way. */
static int reading_open(struct hashing *reading, const struct download *part, const char *name,
                        int flags, struct fault *fault)
{
    *reading = (struct hashing){part, .fd = openat(part->folder_fd, name, flags | O_CLOEXEC, 0644)};
    if (reading->fd < 0)
        return fail_on_disk(part, "open", fault);
    if (gnutls_hash_init(&reading->hash, GNUTLS_DIG_SHA256) < 0) {
        reading->hash = NULL;
        return fault_no_memory(fault);
    }
    static char block[READ_BYTES];
    ssize_t got_bytes = 0;
    progress_begin(&reading->progress, 0, part->file->size_bytes);
    while ((got_bytes = read(reading->fd, block, sizeof block)) > 0) {
        gnutls_hash(reading->hash, block, (size_t)got_bytes);
        reading->done_bytes += got_bytes;
        progress_show(&reading->progress, reading->done_bytes);
    }
    int result = got_bytes < 0 ? fail_on_disk(part, "read", fault) : 0;
    progress_end(&reading->progress);
    return result;
}

/* Also starts the hash afresh. */
static bool reading_matches(struct hashing *reading)
{
    unsigned char digest[SHA256_BYTES];
    gnutls_hash_output(reading->hash, digest);
    char hex[2 * SHA256_BYTES + 1];
    size_t hex_bytes = sizeof hex;
    return gnutls_hex_encode(&(gnutls_datum_t){digest, sizeof digest}, hex, &hex_bytes) == 0 &&
           strcmp(hex, reading->part->file->sha256) == 0;
}

static int reading_discard(struct hashing *reading, struct fault *fault)
{
    (void)reading_matches(reading);
    reading->done_bytes = 0;
    return ftruncate(reading->fd, 0) < 0 ? fail_on_disk(reading->part, "write", fault) : 0;
}

static void drop_leftovers(const struct download *part)
{
    struct dirent **entries = NULL;
    int count = scandirat(part->folder_fd, ".", &entries, NULL, NULL);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strncmp(name, part->hidden_name, NAME_TAG_BYTES) == 0 &&
            (part->in_place || strcmp(name, part->hidden_name) != 0))
            (void)unlinkat(part->folder_fd, name, 0);
        free(entries[i]);
    }
    free((void *)entries);
}

int download_survey(struct download *part, const struct remote_file *file, int folder_fd,
                    struct fault *fault)
{
    *part = (struct download){file, folder_fd, .name = basename(file->path)};
    (void)snprintf(part->hidden_name, sizeof part->hidden_name, ".%016" PRIx64 "-%s.part",
                   (uint64_t)XXH3_64bits(part->name, strlen(part->name)), file->sha256);
    struct stat status;
    if (fstatat(folder_fd, part->name, &status, 0) == 0 && S_ISREG(status.st_mode) &&
        status.st_size == file->size_bytes) {
        ctl_say("checking '%s'", part->name);
        struct hashing reading;
        int result = reading_open(&reading, part, part->name, O_RDONLY, fault);
        part->in_place = result == 0 && reading_matches(&reading);
        reading_close(&reading);
        if (result < 0)
            return -1;
    }
    drop_leftovers(part);
    bool begun = fstatat(folder_fd, part->hidden_name, &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (!part->in_place)
        part->missing_bytes = MAX(file->size_bytes - (begun ? status.st_size : 0), 0);
    return 0;
}

static int store(void *context, int64_t offset_bytes, const char *data, size_t size_bytes,
                 struct fault *fault)
{
    struct hashing *reading = context;
    const struct download *part = reading->part;
    if (offset_bytes < reading->done_bytes && reading_discard(reading, fault) < 0)
        return -1;
    if (offset_bytes + (int64_t)size_bytes > part->file->size_bytes)
        return fault_set(fault, FAULT_BAD_FILE, "'%s' is longer than the hub lists it", part->name);
    for (const char *end = data + size_bytes; data < end;) {
        ssize_t written_bytes = write(reading->fd, data, (size_t)(end - data));
        if (written_bytes < 0)
            return fail_on_disk(part, "write", fault);
        gnutls_hash(reading->hash, data, (size_t)written_bytes);
        reading->done_bytes += written_bytes;
        data += written_bytes;
    }
    progress_show(&reading->progress, reading->done_bytes);
    return 0;
}

static int fetch_rest(struct hashing *reading, struct hub *hub, struct fault *fault)
{
    const struct remote_file *file = reading->part->file;
    int64_t furthest_bytes = reading->done_bytes;
    for (int failures = 0; reading->done_bytes < file->size_bytes;) {
        progress_begin(&reading->progress, reading->done_bytes, file->size_bytes);
        int result = hub_download(hub, file->path, reading->done_bytes, store, reading, fault);
        progress_end(&reading->progress);
        if (result < 0 && fault->kind != FAULT_TIMEOUT)
            return -1;
        if (reading->done_bytes == file->size_bytes)
            break;
        if (result == 0)
            fault_set(fault, FAULT_TIMEOUT, "'%s' ends early", reading->part->name);
        failures = reading->done_bytes > furthest_bytes ? 0 : failures + 1;
        furthest_bytes = MAX(furthest_bytes, reading->done_bytes);
        if (failures > RETRIES_MAX)
            return fault_set(fault, FAULT_TIMEOUT, "%s; the same command resumes", fault->message);
        ctl_say("%s; trying again", fault->message);
        (void)poll(NULL, 0, FIRST_PAUSE_MS << failures);
    }
    return 0;
}

static int fetch_and_check(struct hashing *reading, struct hub *hub, struct fault *fault)
{
    if (fetch_rest(reading, hub, fault) < 0)
        return -1;
    if (!reading_matches(reading))
        return fault_set(fault, FAULT_BAD_FILE, "'%s' does not have the SHA-256 that the hub lists",
                         reading->part->name);
    return fsync(reading->fd) < 0 ? fail_on_disk(reading->part, "write", fault) : 0;
}

int download_download(const struct download *part, struct hub *hub, struct fault *fault)
{
    const struct remote_file *file = part->file;
    bool resumed = part->missing_bytes < file->size_bytes;
    if (resumed)
        ctl_say("resuming '%s': %s of %s to go", part->name, size_format(part->missing_bytes).text,
                size_format(file->size_bytes).text);
    else
        ctl_say("fetching '%s' (%s)", part->name, size_format(file->size_bytes).text);
    struct hashing reading;
    int result = reading_open(&reading, part, part->hidden_name,
                              O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW, fault);
    if (result == 0)
        result = fetch_and_check(&reading, hub, fault);
    /* A crash may have damaged what was kept from before. */
    if (result < 0 && fault->kind == FAULT_BAD_FILE && resumed) {
        ctl_say("%s; starting afresh", fault->message);
        result = reading_discard(&reading, fault) < 0 ? -1 : fetch_and_check(&reading, hub, fault);
    }
    if (result < 0 && reading.hash && (fault->kind == FAULT_BAD_FILE || !reading.done_bytes))
        (void)unlinkat(part->folder_fd, part->hidden_name, 0);
    reading_close(&reading);
    return result;
}
