#include "engine/worker/generate/speculator.h"

#include <stdlib.h>

#include "base/clock.h"
#include "engine/worker/generate/draft_cost.h"
#include "engine/worker/generate/drafter.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/kv/snapshot.h"

#define LEAST_CHANCE 0.25 /* of a token worth drafting */
#define LEAST_SPEEDUP 1.05
#define MODEL_PRIOR_CHANCE 0.7
#define RESTORE_COST 0.5 /* in plain steps */

/* What one slot could draft. */
struct draft_offer {
    int32_t tokens, tokens_max;
    double chance; /* that one more token, and all before it, would be right */
};

struct speculator {
    struct scheduler *scheduler;
    struct cache *cache;
    struct batch_plan *plan;
    int32_t max_draft;
    struct draft_cost costs;
    struct snapshot snapshot;
    struct drafter *drafter; /* NULL without a draft model */
    struct tally model_tally;

    struct step_size step; /* no streams: this step is not timed */
    int64_t started_us, model_us;
    double best_rate;            /* in tokens a plain step */
    int32_t model_slot;          /* whose draft is the model's, or -1 */
    struct draft_offer offers[]; /* by slot */
};

struct speculator *speculator_create(const struct serve_setup *setup, struct scheduler *scheduler,
                                     struct batch_plan *plan, struct fault *fault)
{
    size_t slots = (size_t)scheduler->cache->slot_count;
    struct speculator *speculator =
        calloc(1, sizeof *speculator + slots * sizeof(struct draft_offer));
    if (!speculator) {
        fault_no_memory(fault);
        return NULL;
    }
    speculator->scheduler = scheduler;
    speculator->cache = scheduler->cache;
    speculator->plan = plan;
    speculator->max_draft = setup->options->max_draft;
    speculator->drafter = setup->draft_context ? drafter_create(setup, fault) : NULL;
    if (speculator->drafter || !setup->draft_context)
        return speculator;
    free(speculator);
    return NULL;
}

void speculator_free(struct speculator *speculator)
{
    if (!speculator)
        return;
    speculator_shed(speculator);
    drafter_free(speculator->drafter);
    free(speculator);
}

void speculator_shed(struct speculator *speculator)
{
    snapshot_free(&speculator->snapshot, speculator->cache);
    if (speculator->drafter)
        drafter_shed(speculator->drafter);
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
    const struct batch_plan *plan = speculator->plan;
    if (cache->copy_pending ||
        (cache->window_tokens && !takes_uneven_parts(cache) && plan->tokens > 1))
        return 0;
    int32_t room = MIN(speculator->max_draft, plan->outputs_max - plan->outputs);
    room = MIN(room, (int32_t)llama_n_ubatch(cache->context) - plan->tokens);
    if (cache->pool_cells && cache->used_cells + plan->tokens + room > cache->pool_cells)
        room = MIN(room, cache->pool_cells - cache_busy_cells(cache) - plan->tokens);
    return room;
}

/* Returns the oldest sequence that could take a draft, or NULL. */
static const struct sequence *gather_offers(struct speculator *speculator)
{
    const struct sequence *oldest = NULL;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        const struct batch_part *part = &speculator->plan->parts[slot];
        struct sequence *sequence = speculator->scheduler->running[slot];
        speculator->offers[slot] = (struct draft_offer){0};
        if (!part->outputs)
            continue;
        speculator->step.streams++;
        speculator->step.context_tokens += sequence->run.count;
        if (sequence->run.count == sequence->prompt_count || part->checkpoint)
            continue;
        ngram_follow(&sequence->ngram, sequence->run.tokens, sequence->run.count);
        speculator->offers[slot].tokens_max = sequence->end_count - sequence->run.count - 1;
        if (!oldest || sequence->order < oldest->order)
            oldest = sequence;
    }
    return oldest;
}

/* The chance of the slot's next draft token, if those before it are right. */
static double next_chance(const struct speculator *speculator, int32_t slot, int32_t model_slot)
{
    const struct draft_offer *offer = &speculator->offers[slot];
    if (offer->tokens >= offer->tokens_max)
        return 0;
    if (slot == model_slot)
        return tally_chance(&speculator->model_tally, MODEL_PRIOR_CHANCE);
    return ngram_chance(&speculator->scheduler->running[slot]->ngram, offer->tokens);
}

/* The slot whose next draft token is likeliest to be kept, or -1. */
static int32_t best_offer(const struct speculator *speculator)
{
    int32_t best = -1;
    double best_chance = LEAST_CHANCE;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        const struct draft_offer *offer = &speculator->offers[slot];
        if (offer->tokens && !takes_uneven_parts(speculator->cache))
            return offer->chance >= LEAST_CHANCE ? slot : -1;
        if (offer->chance >= best_chance) {
            best = slot;
            best_chance = offer->chance;
        }
    }
    return best;
}

/* Puts the offers taken so far in the parts, if they beat the best yet. */
static void consider(struct speculator *speculator, struct step_size size, double expected_tokens,
                     double all_right, int32_t model_slot)
{
    double cost = draft_cost_of(&speculator->costs, size);
    /* After a wrong guess, a recurrent state goes back and takes the right ones again. */
    if (!speculator->cache->rewinds)
        cost += (1 - all_right) * (RESTORE_COST + (cost - 1) / 2);
    if (expected_tokens / cost <= speculator->best_rate)
        return;
    speculator->best_rate = expected_tokens / cost;
    speculator->model_slot = size.model_tokens ? model_slot : -1;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++)
        speculator->plan->parts[slot].drafts = speculator->offers[slot].tokens;
}

/* Takes the likeliest tokens one by one. Only totals of 1, 3, 7 and so on are considered, and
 * those at a limit, so that steps keep their shape and libllama its graph. */
static void choose_drafts(struct speculator *speculator, int32_t room, int32_t model_slot)
{
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        speculator->offers[slot].tokens = 0;
        speculator->offers[slot].chance = next_chance(speculator, slot, model_slot);
    }
    struct step_size size = speculator->step;
    double expected_tokens = size.streams;
    for (int32_t slot = best_offer(speculator); slot >= 0;) {
        struct draft_offer *offer = &speculator->offers[slot];
        double all_right = offer->chance;
        expected_tokens += offer->chance;
        offer->tokens++;
        offer->chance *= next_chance(speculator, slot, model_slot);
        size.model_tokens += slot == model_slot;
        slot = ++size.draft_tokens < room ? best_offer(speculator) : -1;
        if (size.draft_tokens == room || offer->tokens == offer->tokens_max ||
            !(size.draft_tokens & (size.draft_tokens + 1)))
            consider(speculator, size, expected_tokens, all_right, model_slot);
    }
}

static bool write_draft(struct speculator *speculator, int32_t slot, int32_t count)
{
    struct sequence *sequence = speculator->scheduler->running[slot];
    if (slot == speculator->model_slot) {
        int64_t start_us = clock_now_us();
        bool written = drafter_draft(speculator->drafter, sequence, count);
        speculator->model_us = clock_now_us() - start_us;
        if (!written)
            return false;
    } else {
        ngram_draft(&sequence->ngram, sequence->own_tokens, count);
    }
    return speculator->cache->rewinds ||
           snapshot_take(&speculator->snapshot, speculator->cache, slot);
}

static void add_draft(struct speculator *speculator, int32_t slot)
{
    struct batch_plan *plan = speculator->plan;
    struct batch_part *part = &plan->parts[slot];
    if (!write_draft(speculator, slot, part->drafts))
        part->drafts = 0;
    part->tokens += part->drafts;
    part->outputs += part->drafts;
    plan->tokens += part->drafts;
    plan->outputs += part->drafts;
    speculator->step.draft_tokens += part->drafts;
    if (slot == speculator->model_slot)
        speculator->step.model_tokens = part->drafts;
}

int32_t speculator_plan(struct speculator *speculator, int32_t most_tokens)
{
    speculator->step = (struct step_size){0};
    if (!speculator->max_draft || speculator->plan->prefill_tokens)
        return 0;
    speculator->started_us = clock_now_us();
    speculator->model_us = 0;
    const struct sequence *oldest = gather_offers(speculator);
    int32_t room = MIN(room_tokens(speculator), most_tokens);
    if (!oldest || room < 1 || !draft_cost_applies(&speculator->costs, speculator->step))
        return 0;
    speculator->best_rate = speculator->step.streams * LEAST_SPEEDUP;
    choose_drafts(speculator, room, -1);
    if (speculator->drafter) {
        tally_fade(&speculator->model_tally);
        choose_drafts(speculator, room, oldest->slot);
    }
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++)
        if (speculator->plan->parts[slot].drafts)
            add_draft(speculator, slot);
    reuse_free_cells(speculator->cache, speculator->plan->tokens);
    return speculator->step.draft_tokens;
}

static void keep_right_tokens(struct speculator *speculator, int32_t slot)
{
    struct cache *cache = speculator->cache;
    const struct sequence *sequence = speculator->scheduler->running[slot];
    int32_t held = cache->slots[slot].run.count;
    int32_t right = sequence->run.count - 1 - held;
    bool all_right = right == speculator->plan->parts[slot].tokens;
    for (int32_t i = 1; slot == speculator->model_slot && i <= right - all_right; i++)
        tally_add(&speculator->model_tally, i < right);
    if (!all_right && !cache->rewinds) {
        snapshot_restore(&speculator->snapshot, cache, slot);
        return;
    }
    cache_extend(cache, slot, &sequence->run, held + right);
    if (!all_right)
        cache_truncate(cache, slot, held + right);
}

void speculator_settle(struct speculator *speculator)
{
    if (speculator->step.streams)
        draft_cost_note(&speculator->costs, speculator->step,
                        clock_now_us() - speculator->started_us - speculator->model_us,
                        speculator->model_us);
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++)
        if (speculator->plan->parts[slot].drafts)
            keep_right_tokens(speculator, slot);
}
