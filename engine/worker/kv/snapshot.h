/* One copy of a recurrent state, which cannot otherwise forget the tokens of a wrong draft. */
#ifndef ENGINE_WORKER_KV_SNAPSHOT_H
#define ENGINE_WORKER_KV_SNAPSHOT_H

#include "engine/worker/kv/cache.h"

/* Zero-initialise it. Its memory comes out of the ceiling on the cache's checkpoints. */
struct snapshot {
    uint8_t *data;
    size_t size_bytes, capacity_bytes;
};

/* False if there is no room for it. */
bool snapshot_take(struct snapshot *snapshot, struct cache *cache, int32_t slot);
/* Undoes all that the slot has computed since, none of which the cache may have noted. After a
 * failure the slot is empty. */
void snapshot_restore(const struct snapshot *snapshot, struct cache *cache, int32_t slot);
/* It can be taken again. */
void snapshot_free(struct snapshot *snapshot, struct cache *cache);

#endif
