#include "admission/catalog/file_stamps.h"

#include <string.h>
#include <xxhash.h>

uint64_t file_stamp(const char *path, struct stat *out)
{
    if (stat(path, out) < 0) {
        *out = (struct stat){0};
        return 0;
    }
    const uint64_t facts[] = {out->st_dev,         out->st_ino,          out->st_size,
                              out->st_mtim.tv_sec, out->st_mtim.tv_nsec, out->st_ctim.tv_sec,
                              out->st_ctim.tv_nsec};
    return XXH3_64bits(facts, sizeof facts) | 1;
}

uint64_t file_stamps_add(struct file_stamps *stamps, const char *path, struct stat *out)
{
    uint64_t stamp = file_stamp(path, out);
    buf_add(&stamps->records, &stamp, sizeof stamp);
    buf_add(&stamps->records, path, strlen(path) + 1);
    return stamp;
}

bool file_stamps_unchanged(const struct file_stamps *stamps)
{
    if (stamps->records.failed || !stamps->records.size_bytes)
        return false;
    for (size_t at_bytes = 0; at_bytes < stamps->records.size_bytes;) {
        uint64_t stamp = 0;
        memcpy(&stamp, stamps->records.data + at_bytes, sizeof stamp);
        const char *path = stamps->records.data + at_bytes + sizeof stamp;
        struct stat status;
        if (file_stamp(path, &status) != stamp)
            return false;
        at_bytes += sizeof stamp + strlen(path) + 1;
    }
    return true;
}

void file_stamps_clear(struct file_stamps *stamps)
{
    buf_free(&stamps->records);
}
