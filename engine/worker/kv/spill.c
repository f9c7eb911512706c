#include "engine/worker/kv/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/thread.h"
#include "base/util.h"

enum {
    STACK_BYTES = 256 << 10,
    BLOCK_BYTES = 256 << 10,
};

struct spill {
    const struct state_dir *dir;
    const void *data;
    size_t size_bytes;
    pthread_t thread;
    bool joined;

    /* The thread's, until it is joined. */
    struct state_dir_temp temp;
    bool has_temp;
    int fd, result;
    uint64_t hash;
};

static size_t block_bytes(const struct spill *spill, size_t at)
{
    return MIN(spill->size_bytes - at, (size_t)BLOCK_BYTES);
}

static void *write_out(void *data)
{
    struct spill *spill = data;
    spill->result = state_dir_open_temp(spill->dir, (int64_t)spill->size_bytes, &spill->temp);
    spill->has_temp = spill->result == 0;
    if (!spill->has_temp)
        return NULL;
    for (size_t at = 0; at < spill->size_bytes; at += BLOCK_BYTES)
        spill->hash = XXH3_64bits_withSeed((const char *)spill->data + at, block_bytes(spill, at),
                                           spill->hash);
    spill->fd = open(spill->temp.path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    spill->result =
        spill->fd < 0 ? -errno : file_write_all(spill->fd, spill->data, spill->size_bytes);
    return NULL;
}

struct spill *spill_start(const struct state_dir *dir, const void *data, size_t size_bytes)
{
    struct spill *spill = malloc(sizeof *spill);
    if (!spill)
        return NULL;
    *spill = (struct spill){.dir = dir, .data = data, .size_bytes = size_bytes, .fd = -1};
    int error = thread_start(&spill->thread, "spill", STACK_BYTES, write_out, spill);
    if (error) {
        spill->joined = true;
        spill->result = -error;
    }
    return spill;
}

int spill_wait(struct spill *spill)
{
    if (!spill->joined)
        pthread_join(spill->thread, NULL);
    spill->joined = true;
    return spill->result;
}

static int read_block(const struct spill *spill, size_t at, void *out, uint64_t *hash)
{
    size_t size_bytes = block_bytes(spill, at);
    ssize_t got_bytes = pread(spill->fd, out, size_bytes, (off_t)at);
    if (got_bytes != (ssize_t)size_bytes)
        return got_bytes < 0 ? -errno : -EBADMSG;
    *hash = XXH3_64bits_withSeed(out, size_bytes, *hash);
    return at + size_bytes == spill->size_bytes && *hash != spill->hash ? -EBADMSG : 0;
}

int spill_read(const struct spill *spill, void *out)
{
    uint64_t hash = 0;
    int result = 0;
    for (size_t at = 0; at < spill->size_bytes && !result; at += BLOCK_BYTES)
        result = read_block(spill, at, (char *)out + at, &hash);
    return result;
}

int spill_copy(const struct spill *spill, int fd)
{
    void *block = malloc(BLOCK_BYTES);
    uint64_t hash = 0;
    int result = block ? 0 : -ENOMEM;
    for (size_t at = 0; at < spill->size_bytes && !result; at += BLOCK_BYTES) {
        result = read_block(spill, at, block, &hash);
        if (!result)
            result = file_write_all(fd, block, block_bytes(spill, at));
    }
    free(block);
    return result;
}

void spill_free(struct spill *spill)
{
    if (!spill)
        return;
    spill_wait(spill);
    if (spill->fd >= 0)
        close(spill->fd);
    if (spill->has_temp)
        state_dir_close_temp(&spill->temp);
    free(spill);
}
