#include "engine/worker/kv/checkpoints.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "engine/protocol/control.h"
#include "engine/worker/llama/guard.h"
#include "engine/worker/llama/time_use.h"

enum {
    END_TOKENS = 128,
    PARTING_ONE_IN = 8, /* requests that leave a run before its latest checkpoint */
    QUOTA_PART = 4,     /* of the disk's quota, for one engine's checkpoints */
    RETRY_AFTER_MS = 60000,
};

static uint64_t hash_end(const struct token_run *run, int32_t count)
{
    int32_t length = MIN(count, END_TOKENS);
    return XXH3_64bits(run->tokens + count - length, (size_t)length * sizeof *run->tokens);
}

static bool belongs(const struct checkpoint *item, const struct token_run *run, int32_t count)
{
    return item->count <= count && item->end_hash == hash_end(run, item->count) &&
           item->hash == token_run_hash(run, item->count);
}

struct checkpoint *checkpoints_find(struct checkpoints *store, const struct token_run *run,
                                    int32_t count)
{
    for (size_t i = store->count; i-- > 0;)
        if (belongs(store->items[i], run, count))
            return store->items[i];
    return NULL;
}

/* Without a checkpoint, a request that parts from the run between it and the next one goes back to
 * the one before. Such a request is taken to be as likely anywhere in the rest of the run, so
 * checkpoints thin out with their distance from its end. Anchors are measured against each other.
 */
void checkpoints_credit(struct checkpoints *store, const struct token_run *run, double weight)
{
    struct checkpoint *chain[CHECKPOINTS_MAX];
    size_t length = 0, anchors = 0;
    for (size_t i = 0; i < store->count; i++) {
        if (!belongs(store->items[i], run, run->count))
            continue;
        chain[length++] = store->items[i];
        anchors += store->items[i]->anchor;
    }
    int32_t previous = 0, previous_anchor = 0;
    for (size_t i = 0; i < length; i++) {
        int32_t count = chain[i]->count;
        double worth = count - previous;
        if (i + 1 < length)
            worth *= (double)(chain[i + 1]->count - count) / (run->count - count) / PARTING_ONE_IN;
        if (chain[i]->anchor) {
            worth = MAX(worth, (double)(count - previous_anchor) / (double)anchors);
            anchors--;
            previous_anchor = count;
        }
        chain[i]->worth += worth * weight;
        previous = count;
    }
}

static void forget_worth(struct checkpoints *store)
{
    for (size_t i = 0; i < store->count; i++)
        store->items[i]->worth = 0;
}

static void appraise(struct checkpoints *store)
{
    forget_worth(store);
    store->appraise(store->appraise_data);
}

size_t checkpoints_choose(struct checkpoints *store, const struct token_run *run,
                          const struct checkpoint **out, size_t most)
{
    out[0] = checkpoints_find(store, run, run->count - 1);
    if (!out[0])
        return 0;
    /* One at a time, since each that is left out adds to the worth of its neighbours. */
    struct checkpoints kept = {0};
    for (size_t i = 0; i < store->count; i++)
        if (belongs(store->items[i], run, run->count - 1))
            kept.items[kept.count++] = store->items[i];
    while (kept.count > 1) {
        forget_worth(&kept);
        checkpoints_credit(&kept, run, 1);
        size_t least = 0;
        for (size_t i = 1; i + 1 < kept.count; i++)
            if (kept.items[i]->worth < kept.items[least]->worth)
                least = i;
        const struct checkpoint *item = kept.items[least];
        if (kept.count <= most && (item->anchor || item->worth >= CHECKPOINT_DISK_WORTH))
            break;
        for (kept.count--; least < kept.count; least++)
            kept.items[least] = kept.items[least + 1];
    }
    for (size_t i = 0; i < kept.count; i++)
        out[i] = kept.items[kept.count - 1 - i];
    return kept.count;
}

static void free_spare(struct checkpoints *store)
{
    if (store->spare)
        munmap(store->spare, store->spare_bytes);
    store->spare = NULL;
}

static void unmap(struct checkpoints *store, struct checkpoint *item)
{
    if (!item->data)
        return;
    free_spare(store);
    store->spare = item->data;
    store->spare_bytes = item->size_bytes;
    item->data = NULL;
    store->size_bytes -= item->size_bytes;
}

static void drop(struct checkpoints *store, struct checkpoint *item)
{
    store->disk_bytes -= item->spill ? item->size_bytes : 0;
    spill_free(item->spill);
    unmap(store, item);
    size_t kept = 0;
    for (size_t i = 0; i < store->count; i++)
        if (store->items[i] != item)
            store->items[kept++] = store->items[i];
    store->count = kept;
    free(item);
}

/* Of those that are only on disk, or of all. */
static struct checkpoint *least_worth(const struct checkpoints *store, bool only_on_disk)
{
    struct checkpoint *least = NULL;
    for (size_t i = 0; i < store->count; i++) {
        struct checkpoint *item = store->items[i];
        if (!(only_on_disk && item->data) && (!least || item->worth < least->worth))
            least = item;
    }
    return least;
}

/* What it costs to free its memory: one that is written already loses only a read. */
static double loss(const struct checkpoint *item)
{
    return item->spill ? MIN(item->worth, CHECKPOINT_DISK_WORTH) : item->worth;
}

static struct checkpoint *next_to_leave(const struct checkpoints *store)
{
    struct checkpoint *next = NULL;
    for (size_t i = 0; i < store->count; i++)
        if (store->items[i]->data && (!next || loss(store->items[i]) < loss(next)))
            next = store->items[i];
    return next;
}

static void start_spill(struct checkpoints *store, struct checkpoint *item)
{
    if (item->spill || !store->dir || item->worth < CHECKPOINT_DISK_WORTH ||
        clock_now_ms() < store->disk_retry_at_ms)
        return;
    while (store->disk_bytes + item->size_bytes > (size_t)store->dir->quota_bytes / QUOTA_PART) {
        struct checkpoint *least = least_worth(store, true);
        if (!least || least->worth >= item->worth)
            return;
        drop(store, least);
    }
    item->spill = spill_start(store->dir, item->data, item->size_bytes);
    store->disk_bytes += item->spill ? item->size_bytes : 0;
}

/* Spares `wanted`, which is NULL or only on disk. */
static void make_room(struct checkpoints *store, size_t size_bytes, struct checkpoint *wanted)
{
    while (store->size_bytes + size_bytes > store->ceiling_bytes) {
        appraise(store);
        if (wanted)
            wanted->worth = INT32_MAX;
        struct checkpoint *item = next_to_leave(store);
        start_spill(store, item);
        int result = item->spill ? spill_wait(item->spill) : 0;
        if (result < 0) {
            log_warn(ENGINE_NOTICE "cannot keep a checkpoint in %s: %s", store->dir->path,
                     strerror(-result));
            store->disk_retry_at_ms = clock_now_ms() + RETRY_AFTER_MS;
        }
        if (item->spill && result == 0)
            unmap(store, item);
        else
            drop(store, item);
    }
}

void checkpoints_make_room(struct checkpoints *store, size_t size_bytes)
{
    make_room(store, size_bytes, NULL);
    free_spare(store);
}

/* Mapped, so that a dropped one leaves the process and the ceiling holds. Fresh pages cost more
 * than the copy into them, so it takes over those of the last to leave. */
static bool map(struct checkpoints *store, struct checkpoint *item)
{
    if (item->size_bytes > store->ceiling_bytes)
        return false;
    make_room(store, item->size_bytes, item);
    uint8_t *data = store->spare
                        ? mremap(store->spare, store->spare_bytes, item->size_bytes, MREMAP_MAYMOVE)
                        : mmap(NULL, item->size_bytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return false;
    store->spare = NULL;
    madvise(data, item->size_bytes, MADV_HUGEPAGE);
    madvise(data, item->size_bytes, MADV_POPULATE_WRITE);
    item->data = data;
    store->size_bytes += item->size_bytes;
    return true;
}

/* While the engine computes, so that the next one to come need not wait for the disk. */
static void spill_ahead(struct checkpoints *store, size_t size_bytes)
{
    if (!store->dir || store->size_bytes + size_bytes <= store->ceiling_bytes)
        return;
    appraise(store);
    start_spill(store, next_to_leave(store));
}

struct checkpoint *checkpoints_add(struct checkpoints *store, const struct token_run *run,
                                   int32_t count, bool anchor, size_t size_bytes,
                                   bool (*fill)(uint8_t *out, size_t size_bytes, void *source),
                                   void *source)
{
    struct checkpoint *item = checkpoints_find(store, run, count);
    if (item && item->count == count) {
        item->anchor |= anchor;
        return item;
    }
    item = size_bytes ? malloc(sizeof *item) : NULL;
    if (!item)
        return NULL;
    *item = (struct checkpoint){count, token_run_hash(run, count), hash_end(run, count), anchor,
                                .size_bytes = size_bytes};
    if (!map(store, item) || !fill(item->data, size_bytes, source)) {
        drop(store, item);
        return NULL;
    }
    if (store->count == CHECKPOINTS_MAX) {
        appraise(store);
        drop(store, least_worth(store, false));
    }
    size_t at = store->count++;
    for (; at > 0 && store->items[at - 1]->count > count; at--)
        store->items[at] = store->items[at - 1];
    store->items[at] = item;
    spill_ahead(store, size_bytes);
    return item;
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
                                    const struct token_run *run, bool anchor)
{
    llama_synchronize(store->context); /* the batch's time is not the checkpoint's */
    enum time_use before = time_use_begin(TIME_USE_CHECKPOINTS);
    size_t size_bytes =
        guard_state_size(store->context, sequence, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
    struct checkpoint *item =
        checkpoints_add(store, run, run->count, anchor, size_bytes, copy_live_state,
                        &(struct live_state){store->context, sequence});
    time_use_resume(before);
    return item;
}

bool checkpoints_restore(struct checkpoints *store, struct checkpoint *checkpoint,
                         llama_seq_id sequence)
{
    size_t size_bytes = checkpoint->size_bytes;
    bool in_memory = checkpoint->data || (map(store, checkpoint) &&
                                          spill_read(checkpoint->spill, checkpoint->data) == 0);
    if (in_memory && guard_state_set(store->context, checkpoint->data, size_bytes, sequence,
                                     LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY) == size_bytes)
        return true;
    if (!in_memory)
        log_warn(ENGINE_NOTICE "cannot read a checkpoint back from %s", store->dir->path);
    drop(store, checkpoint);
    return false;
}

int checkpoints_write(const struct checkpoint *checkpoint, int fd)
{
    return checkpoint->data ? file_write_all(fd, checkpoint->data, checkpoint->size_bytes)
                            : spill_copy(checkpoint->spill, fd);
}

void checkpoints_clear(struct checkpoints *store)
{
    while (store->count)
        drop(store, store->items[store->count - 1]);
    free_spare(store);
}
