#include "admission/catalog/file_stamps.h"

#include <string.h>
#include <xxhash.h>

uint64_t watch_stamp(const char *path, struct stat *out)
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

uint64_t watch_add(struct watch *watch, const char *path, struct stat *out)
{
    uint64_t stamp = watch_stamp(path, out);
    buf_add(&watch->records, &stamp, sizeof stamp);
    buf_add(&watch->records, path, strlen(path) + 1);
    return stamp;
}

bool watch_unchanged(const struct watch *watch)
{
    if (watch->records.failed || !watch->records.size_bytes)
        return false;
    for (size_t at_bytes = 0; at_bytes < watch->records.size_bytes;) {
        uint64_t stamp = 0;
        memcpy(&stamp, watch->records.data + at_bytes, sizeof stamp);
        const char *path = watch->records.data + at_bytes + sizeof stamp;
        struct stat status;
        if (watch_stamp(path, &status) != stamp)
            return false;
        at_bytes += sizeof stamp + strlen(path) + 1;
    }
    return true;
}

void watch_clear(struct watch *watch)
{
    buf_free(&watch->records);
}
