#include "engine/worker/generate/speculator.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/worker/generate/draft_cost.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/kv/snapshot.h"

#define LEAST_CHANCE 0.25 /* of a token worth drafting */
/* A step has no drafts unless they promise this many times the plain tokens a second. */
#define LEAST_SPEEDUP 1.05
#define RESTORE_COST 0.5 /* in plain steps */

/* What one slot could draft. */
struct draft_offer {
    int32_t tokens, tokens_max;
    double chance; /* that one more token, and all before it, would be right */
    int source;    /* of those tokens, or -1 */
    int chosen;    /* the source of the drafts in the slot's part */
};

struct draft_source {
    const struct draft_source_ops *ops;
    void *state;
};

struct speculator {
    struct scheduler *scheduler;
    struct cache *cache;
    struct batch_plan *plan;
    int32_t max_draft;
    struct draft_cost costs;
    struct snapshot snapshot;
    struct draft_source sources[DRAFT_SOURCES_MAX];
    int source_count;

    struct step_size step; /* no streams: this step is not timed */
    int64_t started_us, source_us[DRAFT_SOURCES_MAX];
    double best_rate;            /* in tokens a plain step */
    struct draft_part *parts;    /* by slot, for one call of a source */
    struct draft_offer offers[]; /* by slot */
};

static int create_sources(struct speculator *speculator, const struct serve_setup *setup,
                          struct fault *fault)
{
    int32_t slot_count = speculator->cache->slot_count;
    speculator->parts = calloc((size_t)slot_count, sizeof *speculator->parts);
    if (!speculator->parts)
        return fault_no_memory(fault);
    for (int i = 0; i < DRAFT_SOURCES_MAX && draft_sources[i]; i++) {
        const struct draft_source_ops *ops = draft_sources[i];
        if (!ops->applies(setup))
            continue;
        void *state = ops->create(setup, slot_count, fault);
        if (!state)
            return -1;
        speculator->sources[speculator->source_count++] = (struct draft_source){ops, state};
    }
    return 0;
}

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
    if (create_sources(speculator, setup, fault) == 0)
        return speculator;
    speculator_free(speculator);
    return NULL;
}

void speculator_free(struct speculator *speculator)
{
    if (!speculator)
        return;
    snapshot_free(&speculator->snapshot, speculator->cache);
    for (int i = 0; i < speculator->source_count; i++)
        speculator->sources[i].ops->destroy(speculator->sources[i].state);
    free(speculator->parts);
    free(speculator);
}

void speculator_shed(struct speculator *speculator)
{
    snapshot_free(&speculator->snapshot, speculator->cache);
    for (int i = 0; i < speculator->source_count; i++)
        if (speculator->sources[i].ops->shed)
            speculator->sources[i].ops->shed(speculator->sources[i].state);
}

/* Readies the slot's part of the next call of a source. */
static struct draft_part *set_part(struct speculator *speculator, int32_t slot, bool takes_part)
{
    struct draft_part *part = &speculator->parts[slot];
    *part = (struct draft_part){0};
    if (takes_part)
        part->sequence = sequence_for_drafts(speculator->scheduler->running[slot]);
    return part;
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

/* Leaves the sequences that could take a draft in the parts. False if there is none. */
static bool gather_offers(struct speculator *speculator)
{
    bool any = false;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        const struct batch_part *part = &speculator->plan->parts[slot];
        const struct sequence *sequence = speculator->scheduler->running[slot];
        struct draft_offer *offer = &speculator->offers[slot];
        *offer = (struct draft_offer){.source = -1};
        if (part->outputs) {
            speculator->step.streams++;
            speculator->step.context_tokens += sequence->run.count;
            if (sequence->run.count > sequence->prompt_count && !part->checkpoint)
                offer->tokens_max = sequence->end_count - sequence->run.count - 1;
        }
        set_part(speculator, slot, offer->tokens_max > 0);
        any = any || offer->tokens_max > 0;
    }
    return any;
}

/* Gives the source each slot that it has guesses for. False if there is none. */
static bool take_offers(struct speculator *speculator, int index)
{
    const struct draft_source *source = &speculator->sources[index];
    source->ops->offer(source->state, speculator->parts);
    bool any = false;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        if (speculator->parts[slot].sequence.run &&
            source->ops->chance(source->state, slot, 0) > 0) {
            speculator->offers[slot].source = index;
            any = true;
        }
    }
    return any;
}

/* The chance of the slot's next draft token, if those before it are right. */
static double next_chance(const struct speculator *speculator, int32_t slot)
{
    const struct draft_offer *offer = &speculator->offers[slot];
    if (offer->source < 0 || offer->tokens >= offer->tokens_max)
        return 0;
    const struct draft_source *source = &speculator->sources[offer->source];
    return source->ops->chance(source->state, slot, offer->tokens);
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
                     double all_right)
{
    double cost = draft_cost_of(&speculator->costs, size);
    /* After a wrong guess, a recurrent state goes back and takes the right ones again. */
    if (!speculator->cache->rewinds)
        cost += (1 - all_right) * (RESTORE_COST + (cost - 1) / 2);
    if (expected_tokens / cost <= speculator->best_rate)
        return;
    speculator->best_rate = expected_tokens / cost;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        speculator->plan->parts[slot].drafts = speculator->offers[slot].tokens;
        speculator->offers[slot].chosen = speculator->offers[slot].source;
    }
}

/* Takes the likeliest tokens one by one. Only totals of 1, 3, 7 and so on are considered, and
 * those at a limit, so that steps keep their shape and libllama its graph. */
static void choose_drafts(struct speculator *speculator, int32_t room)
{
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        speculator->offers[slot].tokens = 0;
        speculator->offers[slot].chance = next_chance(speculator, slot);
    }
    struct step_size size = speculator->step;
    double expected_tokens = size.streams;
    for (int32_t slot = best_offer(speculator); slot >= 0;) {
        struct draft_offer *offer = &speculator->offers[slot];
        double all_right = offer->chance;
        expected_tokens += offer->chance;
        offer->tokens++;
        offer->chance *= next_chance(speculator, slot);
        size.longest[offer->source] = MAX(size.longest[offer->source], offer->tokens);
        slot = ++size.draft_tokens < room ? best_offer(speculator) : -1;
        if (size.draft_tokens == room || offer->tokens == offer->tokens_max ||
            !(size.draft_tokens & (size.draft_tokens + 1)))
            consider(speculator, size, expected_tokens, all_right);
    }
}

static void lengthen_part(struct speculator *speculator, int32_t slot, int32_t drafts)
{
    struct batch_plan *plan = speculator->plan;
    struct batch_part *part = &plan->parts[slot];
    if (drafts && !speculator->cache->rewinds &&
        !snapshot_take(&speculator->snapshot, speculator->cache, slot))
        drafts = 0;
    part->drafts = drafts;
    part->tokens += drafts;
    part->outputs += drafts;
    plan->tokens += drafts;
    plan->outputs += drafts;
    speculator->step.draft_tokens += drafts;
    int32_t *longest = &speculator->step.longest[speculator->offers[slot].chosen];
    *longest = MAX(*longest, drafts);
}

/* Has the source write the drafts that were chosen from it. */
static void add_drafts(struct speculator *speculator, int index)
{
    bool any = false;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        int32_t drafts =
            speculator->offers[slot].chosen == index ? speculator->plan->parts[slot].drafts : 0;
        set_part(speculator, slot, drafts > 0)->drafts = drafts;
        any = any || drafts;
    }
    if (!any)
        return;
    int64_t start_us = clock_now_us();
    speculator->sources[index].ops->propose(speculator->sources[index].state, speculator->parts);
    speculator->source_us[index] = clock_now_us() - start_us;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++)
        if (speculator->parts[slot].sequence.run)
            lengthen_part(speculator, slot, speculator->parts[slot].drafts);
}

int32_t speculator_plan(struct speculator *speculator, int32_t most_tokens)
{
    speculator->step = (struct step_size){0};
    if (!speculator->max_draft || speculator->plan->prefill_tokens)
        return 0;
    speculator->started_us = clock_now_us();
    memset(speculator->source_us, 0, sizeof speculator->source_us);
    int32_t room = MIN(room_tokens(speculator), most_tokens);
    if (!gather_offers(speculator) || room < 1 ||
        !draft_cost_applies(&speculator->costs, speculator->step))
        return 0;
    speculator->best_rate = speculator->step.streams * LEAST_SPEEDUP;
    /* Each source in turn takes what it can from the cheaper ones, and the best mix stays. */
    for (int i = 0; i < speculator->source_count; i++)
        if (take_offers(speculator, i))
            choose_drafts(speculator, room);
    for (int i = 0; i < speculator->source_count; i++)
        add_drafts(speculator, i);
    reuse_free_cells(speculator->cache, speculator->plan->tokens);
    return speculator->step.draft_tokens;
}

static void keep_right_tokens(struct speculator *speculator, int32_t slot)
{
    struct cache *cache = speculator->cache;
    const struct token_run *run = &speculator->scheduler->running[slot]->run;
    const struct batch_part *part = &speculator->plan->parts[slot];
    const struct draft_source *source = &speculator->sources[speculator->offers[slot].chosen];
    int32_t right = run->count - 1 - part->first; /* with the token before the drafts */
    if (right && source->ops->accept)
        source->ops->accept(source->state, slot, part->drafts, right - 1);
    bool all_right = right == part->tokens;
    if (!all_right && !cache->rewinds) {
        snapshot_restore(&speculator->snapshot, cache, slot);
        return;
    }
    cache_extend(cache, slot, run, part->first + right);
    if (!all_right)
        cache_truncate(cache, slot, part->first + right);
}

static void show_batch(struct speculator *speculator)
{
    int32_t batch_index = 0;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        const struct batch_part *computed = &speculator->plan->parts[slot];
        struct draft_part *part = set_part(speculator, slot, computed->tokens && !computed->filler);
        part->batch_index = batch_index;
        part->first = computed->first;
        part->kept = MAX(speculator->cache->slots[slot].run.count - computed->first, 0);
        batch_index += computed->tokens;
    }
    for (int i = 0; i < speculator->source_count; i++)
        if (speculator->sources[i].ops->observe)
            speculator->sources[i].ops->observe(speculator->sources[i].state, speculator->parts);
}

void speculator_settle(struct speculator *speculator)
{
    if (!speculator->source_count)
        return;
    if (speculator->step.streams) {
        int64_t step_us = clock_now_us() - speculator->started_us;
        for (int i = 0; i < speculator->source_count; i++)
            step_us -= speculator->source_us[i];
        draft_cost_note(&speculator->costs, speculator->step, step_us, speculator->source_us);
    }
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++)
        if (speculator->plan->parts[slot].drafts)
            keep_right_tokens(speculator, slot);
    show_batch(speculator);
}
