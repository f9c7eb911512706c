#include "tests/doubles/gpu/buffers.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "base/util.h"
#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/pool.h"

enum {
    PAGE_BYTES = 4096,
};

struct buffer {
    uint64_t address, size_bytes;
    bool pooled;
    LIST_ENTRY(buffer) link;
};

static LIST_HEAD(, buffer) buffers;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void *buffers_map(void *address, size_t size_bytes, int flags)
{
    return NEXT(mmap)(address, size_bytes, PROT_READ | PROT_WRITE,
                      (flags & MAP_FIXED) | MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

uint64_t buffers_add(uint64_t address, uint64_t size_bytes, bool pooled)
{
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer || (pooled && !pool_take((int64_t)size_bytes))) {
        free(buffer);
        return 0;
    }
    *buffer = (struct buffer){.address = address, .size_bytes = size_bytes, .pooled = pooled};
    /* The runtime maps only what the CPU may touch, but here the CPU is also the GPU. */
    if (pooled && address)
        buffers_map(memory_at(address), size_bytes, MAP_FIXED);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&buffers, buffer, link);
    pthread_mutex_unlock(&lock);
    return (uintptr_t)buffer;
}

void buffers_remove(uint64_t handle)
{
    struct buffer *buffer = NULL;
    pthread_mutex_lock(&lock);
    for (buffer = LIST_FIRST(&buffers); buffer && buffer != memory_at(handle);)
        buffer = LIST_NEXT(buffer, link);
    if (buffer)
        LIST_REMOVE(buffer, link);
    pthread_mutex_unlock(&lock);
    if (buffer && buffer->pooled)
        pool_give_back((int64_t)buffer->size_bytes);
    free(buffer);
}

uint64_t buffers_start(uint64_t address)
{
    uint64_t start = 0;
    pthread_mutex_lock(&lock);
    for (struct buffer *buffer = LIST_FIRST(&buffers); buffer; buffer = LIST_NEXT(buffer, link)) {
        if (buffer->pooled && address - buffer->address < buffer->size_bytes)
            start = buffer->address;
    }
    pthread_mutex_unlock(&lock);
    return start;
}

static void clear(uint64_t address, size_t size_bytes)
{
    uint64_t end = address + size_bytes;
    uint64_t pages_start = (address + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    uint64_t pages_end = end / PAGE_BYTES * PAGE_BYTES;
    if (pages_start >= pages_end ||
        madvise(memory_at(pages_start), pages_end - pages_start, MADV_REMOVE) < 0)
        pages_start = pages_end = end;
    memset(memory_at(address), 0, pages_start - address);
    memset(memory_at(pages_end), 0, end - pages_end);
}

void buffers_fill(uint64_t address, size_t size_bytes, const void *pattern, size_t pattern_bytes)
{
    const unsigned char *bytes = pattern;
    if (!bytes[0] && !memcmp(bytes, bytes + 1, pattern_bytes - 1)) {
        clear(address, size_bytes);
        return;
    }
    for (size_t done_bytes = 0; done_bytes < size_bytes; done_bytes += pattern_bytes)
        memcpy(memory_at(address + done_bytes), pattern,
               MIN(pattern_bytes, size_bytes - done_bytes));
}
