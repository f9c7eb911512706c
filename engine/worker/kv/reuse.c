#include "engine/worker/kv/reuse.h"

#include <math.h>

enum {
    /* A shorter prefix is computed again, rather than waited for and copied from another slot. */
    COPY_LEAST_TOKENS = 32,
    SPLIT_COPY_RATIO =
        256, /* a split slot is copied whole: about this many cells a prefilled token */
    TEMPLATE_TAIL_TOKENS = 16, /* the end of a prompt that its next turn may write differently */
};

int32_t reuse_least_tokens(const struct cache *cache)
{
    return MAX(COPY_LEAST_TOKENS, cache->split ? cache->slot_tokens / SPLIT_COPY_RATIO : 0);
}

int32_t reuse_own_cells(const struct cache *cache, int32_t slot, int32_t kept)
{
    for (int32_t other = 0; other < cache->slot_count; other++)
        if (other != slot)
            kept = MAX(kept, cache_shared(cache, slot, other));
    return cache->slots[slot].run.count - kept;
}

/* What it costs to cut an idle slot to `kept` tokens, which is less with each request that had no
 * use for them. */
static double loss(const struct cache *cache, int32_t slot, int32_t kept)
{
    return reuse_own_cells(cache, slot, kept) /
           (double)(1 + cache->clock - cache->slots[slot].used_at);
}

bool reuse_continues(int32_t prompt_count, int32_t matched)
{
    return matched >= prompt_count - MIN(TEMPLATE_TAIL_TOKENS, prompt_count / 4);
}

void reuse_compare(struct engine_nearest *nearest, struct engine_nearest other)
{
    if (other.shared_tokens > nearest->shared_tokens ||
        (other.shared_tokens == nearest->shared_tokens && other.kinship > nearest->kinship))
        *nearest = other;
}

enum engine_kinship reuse_kinship(int32_t count, int32_t matched, int32_t held,
                                  int32_t prompt_count)
{
    if (!held)
        return ENGINE_KINSHIP_NONE;
    if (matched == count || reuse_continues(prompt_count, matched))
        return ENGINE_KINSHIP_CONTINUES;
    return matched == held ? ENGINE_KINSHIP_TRIMMED : ENGINE_KINSHIP_PARTS;
}

static struct engine_nearest nearness(const struct slot *slot, int32_t count, int32_t matched)
{
    /* A busy slot has not lost the rest of its prompt, but has yet to compute it. */
    int32_t held = slot->run.count;
    int32_t prompt_count = slot->busy ? MIN(held, slot->prompt_count) : slot->prompt_count;
    return (struct engine_nearest){reuse_kinship(count, matched, held, prompt_count), matched,
                                   false};
}

struct slot_choice reuse_place(struct cache *cache, const struct token_run *run, int32_t count)
{
    struct slot_choice best = {0};
    for (int32_t i = 0; i < cache->slot_count; i++) {
        int32_t matched = token_run_common_prefix(&cache->slots[i].run, run, count);
        best.matched = MAX(best.matched, matched);
        reuse_compare(&best.nearest, nearness(&cache->slots[i], count, matched));
        int32_t reused = matched > best.reused ? cache_resumable(cache, i, matched) : 0;
        if (reused > best.reused) {
            best.source = i;
            best.reused = reused;
        }
    }
    struct slot_choice chosen = best;
    double least_cost = INFINITY;
    for (int32_t i = 0; i < cache->slot_count; i++) {
        if (cache->slots[i].busy)
            continue;
        int32_t matched = token_run_common_prefix(&cache->slots[i].run, run, count);
        struct slot_choice option = {i, i, cache_resumable(cache, i, matched), best.matched,
                                     best.nearest};
        double cost = best.reused - option.reused;
        if (cost >= reuse_least_tokens(cache)) {
            cost = reuse_least_tokens(cache);
            option.source = best.source;
            option.reused = best.reused;
        }
        /* What a restored slot loses stays in its file. */
        if (!cache->slots[i].restored && !reuse_continues(cache->slots[i].prompt_count, matched))
            cost += loss(cache, i, matched);
        if (cost < least_cost) {
            least_cost = cost;
            chosen = option;
        }
    }
    return chosen;
}

int32_t reuse_next_idle(const struct cache *cache, int32_t after)
{
    int32_t next = -1;
    double passed_loss = after < 0 ? -1 : loss(cache, after, 0), least_loss = INFINITY;
    for (int32_t i = 0; i < cache->slot_count; i++) {
        if (cache->slots[i].busy || !cache->slots[i].run.count)
            continue;
        double lost = loss(cache, i, 0);
        if (lost < least_loss && (i > after ? lost >= passed_loss : lost > passed_loss)) {
            least_loss = lost;
            next = i;
        }
    }
    return next;
}

static void trim(struct cache *cache, int32_t slot, int32_t kept)
{
    if (cache->before_trim)
        cache->before_trim(cache->trim_data, slot, kept);
    cache_rewind(cache, slot, kept);
}

bool reuse_free_cells(struct cache *cache, int32_t cells)
{
    while (cache->pool_cells && cache->used_cells + cells > cache->pool_cells) {
        int32_t slot = reuse_next_idle(cache, -1);
        if (slot < 0)
            return false;
        int32_t excess =
            MAX(cache->used_cells + cells - cache->pool_cells, REUSE_TRIM_LEAST_TOKENS);
        int32_t kept = cache_resumable(cache, slot, MAX(0, cache->slots[slot].run.count - excess));
        trim(cache, slot, kept);
    }
    return true;
}

bool reuse_drop_idle(struct cache *cache)
{
    bool dropped = false;
    for (int32_t slot; (slot = reuse_next_idle(cache, -1)) >= 0; dropped = true)
        trim(cache, slot, 0);
    return dropped;
}
