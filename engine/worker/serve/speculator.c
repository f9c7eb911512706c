#include "engine/worker/serve/speculator.h"

#include <stdlib.h>

#include "base/clock.h"
#include "engine/worker/serve/reuse.h"
#include "engine/worker/serve/snapshot.h"
#include "engine/worker/serve/tariff.h"

#define LEAST_CHANCE 0.15 /* of a token worth drafting */
#define LEAST_SPEEDUP 1.05
#define RESTORE_COST 0.5 /* in plain steps */

/* What one slot could draft. */
struct offer {
    int32_t tokens, tokens_max;
    double chance; /* that one more token, and all before it, would be right */
};

struct speculator {
    struct scheduler *scheduler;
    struct cache *cache;
    struct lineup *lineup;
    int32_t max_draft;
    struct tariff tariff;
    struct snapshot snapshot;
    struct step_size step; /* no streams: this step is not timed */
    int64_t started_us;
    struct offer offers[]; /* by slot */
};

struct speculator *speculator_create(const struct serve_setup *setup, struct scheduler *scheduler,
                                     struct lineup *lineup, struct fault *fault)
{
    size_t slots = (size_t)scheduler->cache->slot_count;
    struct speculator *speculator = calloc(1, sizeof *speculator + slots * sizeof(struct offer));
    if (!speculator) {
        fault_no_memory(fault);
        return NULL;
    }
    speculator->scheduler = scheduler;
    speculator->cache = scheduler->cache;
    speculator->lineup = lineup;
    speculator->max_draft = setup->options->max_draft;
    return speculator;
}

void speculator_free(struct speculator *speculator)
{
    if (speculator)
        speculator_shed(speculator);
    free(speculator);
}

void speculator_shed(struct speculator *speculator)
{
    snapshot_free(&speculator->snapshot, speculator->cache);
}

/* libllama computes parts of unequal length in separate passes, unless all is in one pool. */
static bool takes_uneven_parts(const struct cache *cache)
{
    return cache->rewinds && !cache->split;
}

/* Drafts never pause a sequence, and never spread a step over more micro-batches than they must. */
static int32_t room_tokens(const struct speculator *speculator)
{
    const struct cache *cache = speculator->cache;
    const struct lineup *lineup = speculator->lineup;
    if (cache->copy_pending ||
        (cache->window_tokens && !takes_uneven_parts(cache) && lineup->tokens > 1))
        return 0;
    int32_t room = MIN(speculator->max_draft, lineup->outputs_max - lineup->outputs);
    room = MIN(room, (int32_t)llama_n_ubatch(cache->context) - lineup->tokens);
    if (cache->pool_cells && cache->used_cells + lineup->tokens + room > cache->pool_cells)
        room = MIN(room, cache->pool_cells - cache_busy_cells(cache) - lineup->tokens);
    return room;
}

static void gather_offers(struct speculator *speculator)
{
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        struct offer *offer = &speculator->offers[slot];
        const struct part *part = &speculator->lineup->parts[slot];
        struct sequence *sequence = speculator->scheduler->running[slot];
        *offer = (struct offer){0};
        if (!part->outputs)
            continue;
        speculator->step.streams++;
        speculator->step.context_tokens += sequence->count;
        if (sequence->count == sequence->prompt_count || part->checkpoint)
            continue;
        lookup_follow(&sequence->lookup, sequence->tokens, sequence->count);
        offer->tokens_max = sequence->end_count - sequence->count - 1;
        offer->chance = lookup_chance(&sequence->lookup, 0);
    }
}

/* The slot whose next draft token is likeliest to be kept, or -1. */
static int32_t best_offer(const struct speculator *speculator)
{
    int32_t best = -1;
    double best_chance = LEAST_CHANCE;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        const struct offer *offer = &speculator->offers[slot];
        bool open = offer->tokens < offer->tokens_max && offer->chance >= LEAST_CHANCE;
        if (offer->tokens && !takes_uneven_parts(speculator->cache))
            return open ? slot : -1;
        if (open && offer->chance >= best_chance) {
            best = slot;
            best_chance = offer->chance;
        }
    }
    return best;
}

/* Takes the likeliest tokens one by one, and leaves in the parts the best drafts on the way. Only
 * a few totals are tried, so that steps keep their shape and libllama its graph. */
static void choose_drafts(struct speculator *speculator, int32_t room)
{
    struct step_size size = speculator->step;
    double expected_tokens = size.streams, best_rate = size.streams * LEAST_SPEEDUP;
    for (int32_t slot = best_offer(speculator); slot >= 0;) {
        struct offer *offer = &speculator->offers[slot];
        double all_right = offer->chance;
        expected_tokens += offer->chance;
        offer->chance *=
            lookup_chance(&speculator->scheduler->running[slot]->lookup, ++offer->tokens);
        slot = ++size.draft_tokens < room ? best_offer(speculator) : -1;
        if (slot >= 0 && size.draft_tokens & (size.draft_tokens + 1))
            continue;
        double cost = tariff_cost(&speculator->tariff, size);
        /* After a wrong guess, a recurrent state goes back and takes the right ones again. */
        if (!speculator->cache->rewinds)
            cost += (1 - all_right) * (RESTORE_COST + (cost - 1) / 2);
        if (expected_tokens / cost <= best_rate)
            continue;
        best_rate = expected_tokens / cost;
        for (int32_t i = 0; i < speculator->cache->slot_count; i++)
            speculator->lineup->parts[i].drafts = speculator->offers[i].tokens;
    }
}

static void add_draft(struct speculator *speculator, int32_t slot)
{
    struct lineup *lineup = speculator->lineup;
    struct part *part = &lineup->parts[slot];
    struct sequence *sequence = speculator->scheduler->running[slot];
    if (!speculator->cache->rewinds &&
        !snapshot_take(&speculator->snapshot, speculator->cache, slot)) {
        part->drafts = 0;
        return;
    }
    lookup_draft(&sequence->lookup, sequence->own_tokens, part->drafts);
    part->tokens += part->drafts;
    part->outputs += part->drafts;
    lineup->tokens += part->drafts;
    lineup->outputs += part->drafts;
    speculator->step.draft_tokens += part->drafts;
}

int32_t speculator_plan(struct speculator *speculator, int32_t most_tokens)
{
    speculator->step = (struct step_size){0};
    if (!speculator->max_draft || speculator->lineup->prefill_tokens)
        return 0;
    speculator->started_us = clock_now_us();
    gather_offers(speculator);
    int32_t room = MIN(room_tokens(speculator), most_tokens);
    if (room < 1 || !tariff_applies(&speculator->tariff, speculator->step))
        return 0;
    choose_drafts(speculator, room);
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++)
        if (speculator->lineup->parts[slot].drafts)
            add_draft(speculator, slot);
    reuse_free_cells(speculator->cache, speculator->lineup->tokens);
    return speculator->step.draft_tokens;
}

static void keep_right_tokens(struct speculator *speculator, int32_t slot)
{
    struct cache *cache = speculator->cache;
    const struct sequence *sequence = speculator->scheduler->running[slot];
    int32_t held = cache->slots[slot].count;
    int32_t right = sequence->count - 1 - held;
    bool all_right = right == speculator->lineup->parts[slot].tokens;
    if (!all_right && !cache->rewinds) {
        snapshot_restore(&speculator->snapshot, cache, slot);
        return;
    }
    cache_append(cache, slot, sequence->tokens + held, right);
    if (!all_right)
        cache_truncate(cache, slot, held + right);
}

void speculator_settle(struct speculator *speculator)
{
    if (speculator->step.streams)
        tariff_note(&speculator->tariff, speculator->step, clock_now_us() - speculator->started_us);
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++)
        if (speculator->lineup->parts[slot].drafts)
            keep_right_tokens(speculator, slot);
}
