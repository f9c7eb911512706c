#include "engine/worker/kv/snapshot.h"

#include <sys/mman.h>

#include "engine/worker/llama/guard.h"

static const llama_state_seq_flags flags = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;

static bool grow(struct snapshot *snapshot, struct cache *cache, size_t size_bytes)
{
    snapshot_free(snapshot, cache);
    struct checkpoints *store = &cache->checkpoints;
    /* A checkpoint saves a whole prefill, so one keeps its place. */
    if (!size_bytes || store->ceiling_bytes < 2 * size_bytes)
        return false;
    checkpoints_make_room(store, size_bytes);
    uint8_t *data =
        mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return false;
    store->ceiling_bytes -= size_bytes;
    *snapshot = (struct snapshot){.data = data, .capacity_bytes = size_bytes};
    return true;
}

bool snapshot_take(struct snapshot *snapshot, struct cache *cache, int32_t slot)
{
    size_t size_bytes = guard_state_size(cache->context, slot, flags);
    if ((!size_bytes || size_bytes > snapshot->capacity_bytes) &&
        !grow(snapshot, cache, size_bytes))
        return false;
    snapshot->size_bytes = size_bytes;
    return guard_state_get(cache->context, snapshot->data, size_bytes, slot, flags) == size_bytes;
}

void snapshot_restore(const struct snapshot *snapshot, struct cache *cache, int32_t slot)
{
    size_t read_bytes =
        guard_state_set(cache->context, snapshot->data, snapshot->size_bytes, slot, flags);
    cache_truncate(cache, slot,
                   read_bytes == snapshot->size_bytes ? cache->slots[slot].run.count : 0);
}

void snapshot_free(struct snapshot *snapshot, struct cache *cache)
{
    if (!snapshot->data)
        return;
    munmap(snapshot->data, snapshot->capacity_bytes);
    cache->checkpoints.ceiling_bytes += snapshot->capacity_bytes;
    *snapshot = (struct snapshot){0};
}
