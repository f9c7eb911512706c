#include "engine/worker/kv/checksum.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/thread_pool.h"
#include "base/util.h"

enum {
    BLOCK_BYTES = 256 << 10,
    RUN_BLOCKS = 128, /* one thread's task: long enough for the kernel to read ahead */
    THREADS_MAX = 8,
};

struct summing {
    int fd;
    size_t size_bytes;
    void (*note_work)(void);
    char *buffers;
    _Atomic uint64_t sum;
    atomic_int error;
};

static void sum_run(void *data, size_t run, size_t member)
{
    struct summing *work = data;
    char *buffer = work->buffers + member * BLOCK_BYTES;
    for (size_t block = run * RUN_BLOCKS; block < (run + 1) * RUN_BLOCKS; block++) {
        size_t at = block * BLOCK_BYTES;
        if (at >= work->size_bytes || work->error)
            return;
        size_t wanted_bytes = MIN(work->size_bytes - at, (size_t)BLOCK_BYTES);
        ssize_t got_bytes = pread(work->fd, buffer, wanted_bytes, (off_t)at);
        if (got_bytes == (ssize_t)wanted_bytes)
            work->sum += XXH3_64bits_withSeed(buffer, wanted_bytes, block);
        else
            work->error = got_bytes < 0 ? errno : EBADMSG;
        work->note_work();
    }
}

int checksum_file(int fd, int64_t size_bytes, int32_t threads, void (*note_work)(void),
                  uint64_t *out)
{
    size_t runs = (size_t)size_bytes / BLOCK_BYTES / RUN_BLOCKS + 1;
    size_t members = runs > 1 ? (size_t)MIN(MAX(threads, 1), THREADS_MAX) : 1;
    struct summing work = {.fd = fd,
                           .size_bytes = (size_t)size_bytes,
                           .note_work = note_work,
                           .buffers = malloc(members * BLOCK_BYTES)};
    struct thread_pool *pool = work.buffers ? thread_pool_create("checksum", members) : NULL;
    if (pool)
        thread_pool_run(pool, sum_run, &work, runs, MIN(runs, members) - 1);
    else
        work.error = ENOMEM;
    thread_pool_free(pool);
    free(work.buffers);
    *out = work.sum;
    return -work.error;
}
