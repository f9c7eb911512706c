#include "engine/worker/generate/speculator.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/worker/generate/draft_choice.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/kv/snapshot.h"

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
    uint64_t members;            /* stands for the slots of the last step, and their requests */
    int32_t steady_steps;        /* before this one that had the same */
    struct draft_part *parts;    /* by slot, for one call of a source */
    struct draft_offer offers[]; /* by slot */
};

static int create_sources(struct speculator *speculator, const struct draft_target *target,
                          struct fault *fault)
{
    speculator->parts = calloc((size_t)speculator->cache->slot_count, sizeof *speculator->parts);
    if (!speculator->parts)
        return fault_no_memory(fault);
    for (int i = 0; i < DRAFT_SOURCES_MAX && draft_sources[i]; i++) {
        const struct draft_source_ops *ops = draft_sources[i];
        if (!ops->applies(target->setup))
            continue;
        void *state = ops->create(target, fault);
        if (!state)
            return -1;
        speculator->sources[speculator->source_count++] = (struct draft_source){ops, state};
    }
    return 0;
}

struct speculator *speculator_create(const struct draft_target *target, struct scheduler *scheduler,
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
    speculator->max_draft = target->setup->options->max_draft;
    if (create_sources(speculator, target, fault) == 0)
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

static void note_members(struct speculator *speculator)
{
    uint64_t members = speculator->cache->clock;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        const struct batch_part *part = &speculator->plan->parts[slot];
        members =
            sampler_key(members, part->filler ? speculator->plan->turn : (uint64_t)part->tokens);
    }
    bool same = members == speculator->members && !speculator->plan->prefill_tokens;
    speculator->steady_steps = same ? MIN(speculator->steady_steps, INT16_MAX) + 1 : 0;
    speculator->members = members;
}

/* With split KV, each run of consecutive slots is a pass, which first moves the recurrent states
 * of its slots side by side. A state that an earlier pass left, and that is moved out of the way,
 * loses what it would roll back to. Each step with the same slots puts one more run in a place for
 * good. A filler's state is new each time. */
static bool keeps_rollback_states(const struct speculator *speculator)
{
    const struct batch_part *parts = speculator->plan->parts;
    int32_t runs = 0;
    bool moves = false;
    for (int32_t slot = 0; speculator->cache->split && slot < speculator->cache->slot_count;
         slot++) {
        bool continues = slot && parts[slot - 1].tokens;
        runs += parts[slot].tokens && !continues;
        moves |= parts[slot].tokens && continues && runs > 1;
    }
    return !moves || speculator->steady_steps >= runs;
}

/* The longest drafts that leave all parts of one length, so that they need no further pass. */
static int32_t most_even_tokens(const struct speculator *speculator, int32_t free_tokens)
{
    const struct cache *cache = speculator->cache;
    int32_t most = free_tokens / speculator->plan->tokens;
    if (!cache->rewinds)
        most = MIN(most, keeps_rollback_states(speculator) ? cache->rollback_tokens : 0);
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        if (speculator->plan->parts[slot].filler)
            most = MIN(most, cache->slot_tokens - speculator->plan->parts[slot].first - 1);
    return most;
}

/* Drafts never pause a sequence, and never spread a step over more micro-batches than they must. */
static struct draft_limits limits_of(const struct speculator *speculator, int32_t most_tokens)
{
    const struct cache *cache = speculator->cache;
    const struct batch_plan *plan = speculator->plan;
    int32_t free_tokens = (int32_t)llama_n_ubatch(cache->context) - plan->tokens;
    int32_t room = MIN(speculator->max_draft, plan->outputs_max - plan->outputs);
    room = cache->copy_pending ? 0 : MIN(room, MIN(most_tokens, free_tokens));
    if (cache->pool_cells && cache->used_cells + plan->tokens + room > cache->pool_cells)
        room = MIN(room, cache->pool_cells - cache_busy_cells(cache) - plan->tokens);
    /* libllama computes parts of unequal length in separate passes, unless all is in one pool, and
     * between passes it can lose cells of a window. */
    bool alone = plan->tokens == 1;
    return (struct draft_limits){
        .tokens = room,
        .even_tokens = most_even_tokens(speculator, free_tokens),
        .uneven = cache->rewinds && (!cache->split || alone),
        .apart = !cache->window_tokens || alone,
        .restores = !cache->rewinds,
    };
}

/* Leaves the sequences that could take a draft in the parts. False if there is none. Where drafts
 * are even, one that stopped at its answer's end would shorten all the others. */
static bool gather_offers(struct speculator *speculator, struct draft_limits limits)
{
    bool past_ends = !limits.uneven && speculator->plan->outputs > 1;
    bool any = false;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        const struct batch_part *part = &speculator->plan->parts[slot];
        const struct sequence *sequence = speculator->scheduler->running[slot];
        struct draft_offer *offer = &speculator->offers[slot];
        *offer = (struct draft_offer){.streams = part->tokens && !part->filler};
        if (offer->streams) {
            speculator->step.streams++;
            speculator->step.context_tokens += sequence->run.count;
            if (sequence->run.count > sequence->prompt_count && !part->checkpoint)
                offer->tokens_max = (past_ends ? sequence->room_count : sequence->end_count) -
                                    sequence->run.count - 1;
        }
        set_part(speculator, slot, offer->tokens_max > 0);
        any = any || offer->tokens_max > 0;
    }
    return any;
}

/* Has the source write the drafts that were chosen from it. */
static void propose(struct speculator *speculator, int index)
{
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++) {
        const struct draft_offer *offer = &speculator->offers[slot];
        set_part(speculator, slot, offer->chosen == index && offer->drafts)->drafts = offer->drafts;
    }
    int64_t start_us = clock_now_us();
    speculator->sources[index].ops->propose(speculator->sources[index].state, speculator->parts);
    speculator->source_us[index] = clock_now_us() - start_us;
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++)
        if (speculator->parts[slot].sequence.run)
            speculator->offers[slot].drafts = speculator->parts[slot].drafts;
}

static void lengthen_part(struct speculator *speculator, int32_t slot, int32_t drafts)
{
    struct batch_plan *plan = speculator->plan;
    struct batch_part *part = &plan->parts[slot];
    part->tokens += drafts;
    plan->tokens += drafts;
    if (part->filler)
        return;
    part->drafts = drafts;
    part->outputs += drafts;
    plan->outputs += drafts;
    speculator->step.draft_tokens += drafts;
    int32_t *longest = &speculator->step.longest[speculator->offers[slot].chosen];
    *longest = MAX(*longest, drafts);
}

/* A source may have written fewer than were chosen. */
static void add_drafts(struct speculator *speculator, const struct draft_choice *choice)
{
    struct cache *cache = speculator->cache;
    bool even = !choice->limits.uneven && !choice->best.apart;
    int32_t shortest = INT32_MAX;
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        if (speculator->offers[slot].streams)
            shortest = MIN(shortest, speculator->offers[slot].drafts);
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        int32_t drafts = even ? shortest : speculator->offers[slot].drafts;
        if (drafts && speculator->plan->parts[slot].tokens &&
            (even || cache->rewinds || snapshot_take(&speculator->snapshot, cache, slot)))
            lengthen_part(speculator, slot, drafts);
    }
    speculator->step.apart = speculator->step.draft_tokens && choice->best.apart;
    speculator->step.lasting = choice->best.lasting;
}

int32_t speculator_plan(struct speculator *speculator, int32_t most_tokens)
{
    speculator->step = (struct step_size){0};
    note_members(speculator);
    if (!speculator->max_draft || speculator->plan->prefill_tokens)
        return 0;
    speculator->started_us = clock_now_us();
    memset(speculator->source_us, 0, sizeof speculator->source_us);
    struct draft_limits limits = limits_of(speculator, most_tokens);
    if (!gather_offers(speculator, limits))
        return 0;
    struct draft_choice choice = {.costs = &speculator->costs,
                                  .sources = speculator->sources,
                                  .offers = speculator->offers,
                                  .slot_count = speculator->cache->slot_count,
                                  .limits = limits,
                                  .plain = speculator->step};
    draft_choice_begin(&choice);
    for (int i = 0; i < speculator->source_count; i++) {
        speculator->sources[i].ops->offer(speculator->sources[i].state, speculator->parts);
        draft_choice_add(&choice, i);
    }
    if (!choice.best.draft_tokens || draft_cost_needs_plain(&speculator->costs, choice.best))
        return 0;
    reuse_free_cells(speculator->cache, speculator->plan->tokens + choice.best.draft_tokens);
    for (int i = 0; i < speculator->source_count; i++)
        if (choice.best.longest[i])
            propose(speculator, i);
    add_drafts(speculator, &choice);
    return speculator->step.draft_tokens;
}

static void keep_right_tokens(struct speculator *speculator, int32_t slot)
{
    struct cache *cache = speculator->cache;
    const struct token_run *run = &speculator->scheduler->running[slot]->run;
    const struct batch_part *part = &speculator->plan->parts[slot];
    const struct draft_source *source = &speculator->sources[speculator->offers[slot].chosen];
    int32_t drawn = run->count - 1 - part->first;
    if (drawn && source->ops->accept)
        source->ops->accept(source->state, slot, part->drafts, drawn - 1);
    /* The token before the drafts is right even if the answer failed there. */
    int32_t right = MAX(drawn, 1);
    if (right < part->tokens && speculator->step.apart && !cache->rewinds) {
        snapshot_restore(&speculator->snapshot, cache, slot);
        return;
    }
    cache_extend(cache, slot, run, part->first + right);
    if (right < part->tokens)
        cache_roll_back(cache, slot);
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
    int64_t end_us = clock_now_us();
    for (int32_t slot = 0; slot < speculator->cache->slot_count; slot++)
        if (speculator->plan->parts[slot].drafts)
            keep_right_tokens(speculator, slot);
    /* The choice counts the restoring of a state by itself. */
    int64_t step_us = (speculator->step.apart ? end_us : clock_now_us()) - speculator->started_us;
    for (int i = 0; i < speculator->source_count; i++)
        step_us -= speculator->source_us[i];
    draft_cost_note(&speculator->costs, speculator->step, step_us, speculator->source_us);
    show_batch(speculator);
}
