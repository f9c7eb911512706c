#include "engine/worker/kv/checkpoints.h"

#include <string.h>
#include <sys/mman.h>

#include "engine/worker/llama/guard.h"

static void drop(struct checkpoints *store, size_t index)
{
    struct checkpoint *item = &store->items[index];
    store->size_bytes -= item->size_bytes;
    munmap(item->data, item->size_bytes);
    memmove(item, item + 1, (--store->count - index) * sizeof *item);
}

static void drop_stalest(struct checkpoints *store)
{
    size_t stalest = 0;
    for (size_t i = 1; i < store->count; i++)
        if (store->items[i].used_at < store->items[stalest].used_at)
            stalest = i;
    drop(store, stalest);
}

void checkpoints_make_room(struct checkpoints *store, size_t size_bytes)
{
    while (store->count == CHECKPOINTS_MAX || store->size_bytes + size_bytes > store->ceiling_bytes)
        drop_stalest(store);
}

struct checkpoint *checkpoints_find(struct checkpoints *store, const struct token_run *run,
                                    int32_t count)
{
    for (size_t i = store->count; i-- > 0;) {
        struct checkpoint *item = &store->items[i];
        if (item->count <= count && item->hash == token_run_hash(run, item->count))
            return item;
    }
    return NULL;
}

struct checkpoint *checkpoints_add(struct checkpoints *store, const struct token_run *run,
                                   int32_t count, size_t size_bytes,
                                   bool (*fill)(uint8_t *out, size_t size_bytes, void *source),
                                   void *source)
{
    struct checkpoint *known = checkpoints_find(store, run, count);
    if (known && known->count == count) {
        known->used_at = ++store->clock;
        return known;
    }
    if (!size_bytes || size_bytes > store->ceiling_bytes)
        return NULL;
    checkpoints_make_room(store, size_bytes);
    /* Mapped, so that a dropped one leaves the process at once and the ceiling holds. */
    uint8_t *data = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    if (!fill(data, size_bytes, source)) {
        munmap(data, size_bytes);
        return NULL;
    }
    size_t at = store->count++;
    for (; at > 0 && store->items[at - 1].count > count; at--)
        store->items[at] = store->items[at - 1];
    store->items[at] =
        (struct checkpoint){count, token_run_hash(run, count), ++store->clock, data, size_bytes};
    store->size_bytes += size_bytes;
    return &store->items[at];
}

struct live_state {
    struct llama_context *context;
    llama_seq_id sequence;
};

static bool copy_live_state(uint8_t *out, size_t size_bytes, void *source)
{
    const struct live_state *live = source;
    return guard_state_get(live->context, out, size_bytes, live->sequence,
                           LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY) == size_bytes;
}

struct checkpoint *checkpoints_save(struct checkpoints *store, llama_seq_id sequence,
                                    const struct token_run *run)
{
    size_t size_bytes =
        guard_state_size(store->context, sequence, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
    return checkpoints_add(store, run, run->count, size_bytes, copy_live_state,
                           &(struct live_state){store->context, sequence});
}

bool checkpoints_restore(struct checkpoints *store, struct checkpoint *checkpoint,
                         llama_seq_id sequence)
{
    checkpoint->used_at = ++store->clock;
    return guard_state_set(store->context, checkpoint->data, checkpoint->size_bytes, sequence,
                           LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY) == checkpoint->size_bytes;
}

void checkpoints_clear(struct checkpoints *store)
{
    while (store->count)
        drop(store, store->count - 1);
}
