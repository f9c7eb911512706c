#include "engine/worker/generate/restore.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/protocol/model.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/llama/turns.h"

int restore_begin(struct restore *restore, const struct state_store *store,
                  const struct state_match *found, int32_t slot, struct fault *fault)
{
    int32_t cells = found->file.footer.token_count;
    if (cache_empty(store->cache, slot, fault)) {
        state_file_close(&found->file);
        return -1;
    }
    bool has_cells = reuse_free_cells(store->cache, cells);
    if (has_cells)
        cache_reserve(store->cache, slot, cells);
    *restore = (struct restore){store, *found, slot, clock_now_us(), .has_cells = has_cells};
    return 0;
}

void restore_read(void *data)
{
    struct restore *restore = data;
    const struct state_match *found = &restore->found;
    struct cache *cache = restore->store->cache;
    if (!restore->has_cells)
        return;
    restore->read_result = state_file_verify(&found->file, cache, restore->store->note_work);
    if (restore->read_result < 0)
        return;
    turns_take();
    restore->loaded = state_file_load(&found->file, cache, restore->slot, found->resumed);
    turns_give_back();
}

bool restore_end(struct restore *restore, const char *how)
{
    const struct state_match *found = &restore->found;
    cache_reserve(restore->store->cache, restore->slot, 0);
    state_file_close(&found->file);
    if (restore->loaded)
        log_info(ENGINE_NOTICE "restored %d tokens of a conversation in %.1f ms%s",
                 cache_resumable(restore->store->cache, restore->slot, found->matched),
                 (double)(clock_now_us() - restore->start_us) / 1000, how);
    else if (restore->read_result == -EBADMSG)
        state_store_discard(restore->store, found->name);
    else if (restore->read_result < 0)
        log_warn(ENGINE_NOTICE "cannot read the saved conversation %s: %s", found->name,
                 strerror(-restore->read_result));
    else
        log_warn(ENGINE_NOTICE "libllama could not restore the conversation %s", found->name);
    return restore->loaded;
}
