#include "engine/worker/kv/cache.h"

#include <stdlib.h>

#include "engine/worker/llama/sizes.h"
#include "engine/worker/llama/time_use.h"

/* Any token will do where only its cell matters. */
static const llama_token any_token = 0;

static int warm_up(struct cache *cache, struct fault *fault)
{
    batch_add(cache->batch, any_token, 0, 0, false);
    batch_add(cache->batch, any_token, 1, 0, true);
    if (batch_run_or_fail(cache->batch, fault))
        return -1;
    cache->rewinds =
        cache->rewinds && !cache->rollback_tokens && llama_memory_seq_rm(cache->memory, 0, 1, -1);
    llama_memory_seq_rm(cache->memory, 0, -1, -1);
    return 0;
}

/* A conversation counts less with each round of requests that had no use for it. */
static void appraise_checkpoints(void *data)
{
    struct cache *cache = data;
    for (int32_t i = 0; i < cache->slot_count; i++) {
        const struct slot *slot = &cache->slots[i];
        double rounds = slot->busy ? 0 : (double)(cache->clock - slot->used_at) / cache->slot_count;
        checkpoints_credit(&cache->checkpoints, &slot->run, 1 / (1 + rounds));
    }
}

int cache_init(struct cache *cache, struct llama_context *context, struct batch *batch,
               int32_t slot_tokens, const struct engine_options *options, struct fault *fault)
{
    const struct llama_model *model = llama_get_model(context);
    size_t slot_count = llama_n_seq_max(context);
    bool recurrent = llama_model_is_recurrent(model);
    *cache = (struct cache){
        .context = context,
        .memory = llama_get_memory(context),
        .batch = batch,
        .slot_tokens = slot_tokens,
        .pool_cells = options->kv_per_slot || recurrent ? 0 : (int32_t)llama_n_ctx(context),
        .split = options->kv_per_slot,
        .rewinds = !recurrent && !llama_model_is_hybrid(model),
        .window_tokens = llama_model_n_swa(model),
        .slots = calloc(slot_count, sizeof *cache->slots),
        .shared = calloc(slot_count * slot_count, sizeof *cache->shared),
        .checkpoints = {.context = context,
                        .ceiling_bytes = (size_t)sizes_checkpoint_bytes(model, options),
                        .appraise = appraise_checkpoints,
                        .appraise_data = cache},
    };
#ifdef HAVE_LLAMA_BATCH_EXT
    cache->rollback_tokens = (int32_t)llama_n_rs_seq(context);
#endif
    if (!cache->slots || !cache->shared)
        return fault_no_memory(fault);
    if (!cache->memory)
        return fault_set(fault, FAULT_BAD_FILE,
                         "this model cannot generate text; if it embeds, set its `pooling`");
    while ((size_t)cache->slot_count < slot_count)
        if (token_run_init(&cache->slots[cache->slot_count++].run, slot_tokens, fault))
            return -1;
    return warm_up(cache, fault);
}

void cache_free(struct cache *cache)
{
    checkpoints_clear(&cache->checkpoints);
    for (int32_t i = 0; i < cache->slot_count; i++)
        token_run_free(&cache->slots[i].run);
    free(cache->slots);
    free(cache->shared);
}

bool cache_rewinds_freely(const struct cache *cache)
{
    return cache->rewinds && !cache->window_tokens;
}

int32_t cache_shared(const struct cache *cache, int32_t a, int32_t b)
{
    return a == b ? cache->slots[a].run.count : cache->shared[a * cache->slot_count + b];
}

static void set_shared(struct cache *cache, int32_t a, int32_t b, int32_t count)
{
    cache->shared[a * cache->slot_count + b] = cache->shared[b * cache->slot_count + a] = count;
}

/* Shared prefixes form a tree, so a slot adds what it shares with no earlier one. */
static int32_t count_cells(const struct cache *cache, bool only_busy)
{
    int32_t cells = 0;
    for (int32_t i = 0; cache->pool_cells && i < cache->slot_count; i++) {
        if (only_busy && !cache->slots[i].busy)
            continue;
        int32_t counted = 0;
        for (int32_t j = 0; j < i; j++)
            if (!only_busy || cache->slots[j].busy)
                counted = MAX(counted, cache_shared(cache, i, j));
        cells += MAX(cache->slots[i].run.count, cache->slots[i].reserved_cells) - counted;
    }
    return cells;
}

int32_t cache_busy_cells(const struct cache *cache)
{
    return count_cells(cache, true);
}

/* Whether the slot's own state can go on from `count`, which is an edge. */
static bool reaches(const struct cache *cache, int32_t slot, int32_t count)
{
    if (!count || count == cache->slots[slot].run.count || cache_rewinds_freely(cache))
        return true;
    llama_pos oldest = llama_memory_seq_pos_min(cache->memory, slot);
    llama_pos next = token_run_position_at(&cache->slots[slot].run, count);
    return cache->rewinds && oldest >= 0 && oldest <= MAX(0, next - cache->window_tokens);
}

int32_t cache_resumable(struct cache *cache, int32_t source, int32_t matched)
{
    matched = token_run_edge(&cache->slots[source].run, matched);
    if (reaches(cache, source, matched))
        return matched;
    const struct checkpoint *checkpoint =
        checkpoints_find(&cache->checkpoints, &cache->slots[source].run, matched);
    return checkpoint ? checkpoint->count : 0;
}

/* Removes the cells from `count` on, whatever the rest of the state then is. */
static void cut(struct cache *cache, int32_t slot, int32_t count)
{
    struct token_run *run = &cache->slots[slot].run;
    if (!count ||
        !llama_memory_seq_rm(cache->memory, slot, token_run_position_at(run, count), -1)) {
        llama_memory_seq_rm(cache->memory, slot, -1, -1);
        count = 0;
    }
    if (cache->follower.cut)
        cache->follower.cut(cache->follower.data, slot, count);
    if (count == run->count)
        return;
    cache->slots[slot].rolled_back = false;
    token_run_truncate(run, count);
    for (int32_t other = 0; other < cache->slot_count; other++)
        set_shared(cache, slot, other, MIN(cache_shared(cache, slot, other), count));
    cache->used_cells = count_cells(cache, false);
}

void cache_truncate(struct cache *cache, int32_t slot, int32_t count)
{
    count = token_run_edge(&cache->slots[slot].run, count);
    cut(cache, slot, reaches(cache, slot, count) ? count : 0);
}

void cache_roll_back(struct cache *cache, int32_t slot)
{
    cache->slots[slot].rolled_back = !cache->rewinds;
    cut(cache, slot, cache->slots[slot].run.count);
}

/* Copies all: libllama cannot copy part of a split slot or of a recurrent state. */
static void copy(struct cache *cache, int32_t slot, int32_t source)
{
    const struct token_run *from = &cache->slots[source].run;
    cut(cache, slot, 0);
    llama_memory_seq_cp(cache->memory, source, slot, -1, -1);
    token_run_extend(&cache->slots[slot].run, from, from->count);
    if (cache->follower.copy)
        cache->follower.copy(cache->follower.data, slot, source);
    for (int32_t other = 0; other < cache->slot_count; other++)
        set_shared(cache, slot, other, cache_shared(cache, source, other));
    if (!cache->copy_pending)
        cache->copy_pending_since = cache->clock;
    cache->copy_pending = cache->split;
}

static void restore(struct cache *cache, int32_t slot, int32_t count)
{
    enum time_use before = time_use_begin(TIME_USE_REWINDS);
    struct checkpoint *checkpoint =
        checkpoints_find(&cache->checkpoints, &cache->slots[slot].run, count);
    bool restored = checkpoint && checkpoints_restore(&cache->checkpoints, checkpoint, slot);
    cut(cache, slot, restored ? checkpoint->count : 0);
    time_use_resume(before);
}

void cache_rewind(struct cache *cache, int32_t slot, int32_t count)
{
    count = token_run_edge(&cache->slots[slot].run, count);
    if (reaches(cache, slot, count))
        cut(cache, slot, count);
    else
        restore(cache, slot, count);
}

/* A pending copy would overwrite a restored state, or carry it off, so a batch goes first. */
static int settle_copies(struct cache *cache, int32_t slot, struct fault *fault)
{
    if (!cache->copy_pending)
        return 0;
    cache->copy_pending = false;
    batch_add(cache->batch, any_token, llama_memory_seq_pos_max(cache->memory, slot) + 1, slot,
              false);
    return batch_run(cache->batch, fault) == BATCH_FAILED ? -1 : 0;
}

int cache_take(struct cache *cache, const struct slot_choice *placement, int32_t prompt_count,
               struct fault *fault)
{
    int32_t slot = placement->slot, reused = placement->reused;
    cache->slots[slot].busy = true;
    cache->slots[slot].restored = false;
    cache->slots[slot].prompt_count = prompt_count;
    cache->clock++;
    bool copied = placement->source != slot;
    /* libllama rolls a state back only when it next reads it, so a copy would have the wrong one.
     * A checkpoint has the right one. */
    const struct slot *source = &cache->slots[placement->source];
    bool stale = copied && source->rolled_back && reused == source->run.count;
    if (stale)
        cache_checkpoint(cache, placement->source);
    if (copied)
        copy(cache, slot, placement->source);
    if (stale || !reaches(cache, slot, reused)) {
        if (cache->window_tokens && settle_copies(cache, slot, fault))
            return -1;
        restore(cache, slot, reused);
        return 0;
    }
    cut(cache, slot, reused);
    /* libllama never recycles a window cell that two slots share, so the copy gets its own. */
    if (copied && cache->window_tokens && !cache->split) {
        cache_checkpoint(cache, slot);
        restore(cache, slot, cache->slots[slot].run.count);
    }
    return 0;
}

void cache_release(struct cache *cache, int32_t slot)
{
    cache->slots[slot].busy = false;
    cache->slots[slot].used_at = cache->clock;
}

void cache_extend(struct cache *cache, int32_t slot, const struct token_run *run, int32_t count)
{
    struct token_run *held = &cache->slots[slot].run;
    cache->used_cells += cache->pool_cells ? count - held->count : 0;
    token_run_extend(held, run, count);
    cache->slots[slot].rolled_back = false;
    cache->copy_pending = false;
}

static void keep_state(struct cache *cache, int32_t slot, bool anchor)
{
    const struct token_run *run = &cache->slots[slot].run;
    if (run->count && token_run_edge(run, run->count) == run->count)
        checkpoints_save(&cache->checkpoints, slot, run, anchor);
}

void cache_checkpoint(struct cache *cache, int32_t slot)
{
    keep_state(cache, slot, false);
}

void cache_anchor(struct cache *cache, int32_t slot)
{
    keep_state(cache, slot, true);
}

bool cache_awaits_copy(const struct cache *cache, int32_t slot)
{
    return cache->copy_pending && cache->slots[slot].used_at >= cache->copy_pending_since;
}

int cache_empty(struct cache *cache, int32_t slot, struct fault *fault)
{
    cut(cache, slot, 0);
    int result = settle_copies(cache, slot, fault);
    cut(cache, slot, 0);
    return result;
}

void cache_reserve(struct cache *cache, int32_t slot, int32_t cells)
{
    cache->slots[slot].reserved_cells = cells;
    cache->slots[slot].busy = cells > 0;
    cache->used_cells = count_cells(cache, false);
}

void cache_adopt(struct cache *cache, int32_t slot, const struct token_run *run,
                 int32_t prompt_count)
{
    cache->slots[slot].prompt_count = prompt_count;
    cache->slots[slot].run = *run;
    cache->slots[slot].restored = true;
    cache->used_cells = count_cells(cache, false);
}
