#include "engine/worker/draft/model.h"

#include <stdlib.h>

#include "base/log.h"
#include "engine/worker/draft/hit_rate.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/kv/snapshot.h"
#include "engine/worker/llama/sizes.h"

/* For the sequence in one of the target's slots. */
struct seat {
    bool served;     /* the pool has room for it */
    uint64_t id;     /* of the sequence, while it has a slot */
    int32_t slot;    /* in the drafter's own cache, or -1 */
    int32_t end;     /* of its tokens in the batch */
    int32_t output;  /* its last entry there */
    bool checkpoint; /* it wants one after the batch */
    bool restores;   /* `snapshot` is from before its guesses */
    struct snapshot snapshot;
    struct hit_rates rates;
};

struct drafter {
    struct draft_target target;
    struct batch batch;
    struct cache cache;
    int32_t vocabulary, seat_count;
    bool failed;
    struct seat seats[];
};

static int32_t vocabulary_of(const struct llama_model *model)
{
    return llama_vocab_n_tokens(llama_model_get_vocab(model));
}

static int64_t host_bytes(const struct draft_sizes *sizes)
{
    int64_t slot_bytes = token_run_bytes(sizes->sequence_tokens) + (int64_t)sizeof(struct seat) +
                         (int64_t)sizeof(float) * vocabulary_of(sizes->model);
    return slot_bytes * sizes->slot_count +
           sizes_checkpoint_bytes(sizes->model,
                                  &(struct engine_options){.parallel = sizes->slot_count});
}

static bool applies(const struct serve_setup *setup)
{
    return setup->draft_context != NULL;
}

static int start(struct drafter *drafter, const struct serve_setup *setup, struct fault *fault)
{
    struct llama_context *context = setup->draft_context;
    drafter->vocabulary = vocabulary_of(llama_get_model(context));
    for (int32_t i = 0; i < drafter->seat_count; i++)
        drafter->seats[i].slot = -1;
    /* The warm-up takes two tokens. */
    if (batch_init(&drafter->batch, context, MAX((int32_t)llama_n_ubatch(context), 2), fault))
        return -1;
    return cache_init(&drafter->cache, context, &drafter->batch, setup->sequence_tokens,
                      &(struct engine_options){.parallel = drafter->seat_count}, fault);
}

static void shed(void *source)
{
    struct drafter *drafter = source;
    for (int32_t i = 0; i < drafter->seat_count; i++)
        snapshot_free(&drafter->seats[i].snapshot, &drafter->cache);
    checkpoints_clear(&drafter->cache.checkpoints);
}

static void destroy(void *source)
{
    struct drafter *drafter = source;
    shed(drafter);
    cache_free(&drafter->cache);
    batch_free(&drafter->batch);
    free(drafter);
}

static void *create(const struct draft_target *target, struct fault *fault)
{
    int32_t count = target->cache->slot_count;
    struct drafter *drafter = calloc(1, sizeof *drafter + (size_t)count * sizeof *drafter->seats);
    if (!drafter) {
        fault_no_memory(fault);
        return NULL;
    }
    drafter->target = *target;
    drafter->seat_count = count;
    if (start(drafter, target->setup, fault) == 0)
        return drafter;
    destroy(drafter);
    return NULL;
}

/* The oldest sequences are served, as many as fit with their longest drafts. */
static void offer(void *source, const struct draft_part *parts)
{
    struct drafter *drafter = source;
    int32_t most_drafts = drafter->target.setup->options->max_draft;
    for (int32_t i = 0; i < drafter->seat_count; i++) {
        struct seat *seat = &drafter->seats[i];
        const struct draft_sequence *sequence = &parts[i].sequence;
        int64_t older_cells = 0;
        for (int32_t j = 0; sequence->run && j < drafter->seat_count; j++)
            if (parts[j].sequence.run && parts[j].sequence.id < sequence->id)
                older_cells += parts[j].sequence.run->count;
        int32_t pool_cells = drafter->cache.pool_cells;
        seat->served = sequence->run && !drafter->failed &&
                       (!older_cells || !pool_cells ||
                        older_cells + sequence->run->count + most_drafts <= pool_cells);
        if (seat->slot >= 0 && (!seat->served || seat->id != sequence->id)) {
            cache_release(&drafter->cache, seat->slot);
            seat->slot = -1;
        }
        if (seat->served)
            hit_rates_age(&seat->rates);
    }
}

static double chance(const void *source, int32_t slot, int32_t depth)
{
    const struct seat *seat = &((const struct drafter *)source)->seats[slot];
    return seat->served ? hit_rates_chance(&seat->rates, depth) : 0;
}

static bool check(struct drafter *drafter, int result, const struct fault *fault)
{
    if (result < 0)
        log_warn("going on without the draft model: %s", fault->message);
    drafter->failed |= result < 0;
    return result == 0;
}

static bool run_batch(struct drafter *drafter)
{
    struct fault fault;
    return drafter->batch.count &&
           check(drafter, batch_run_or_fail(&drafter->batch, &fault), &fault);
}

/* Token 0 stands for media and for tokens that this model lacks, so here each cell takes a
 * position. */
static struct token_run as_text(const struct draft_part *part)
{
    return (struct token_run){.tokens = part->sequence.run->tokens,
                              .count = part->sequence.run->count};
}

static void add_tokens(struct drafter *drafter, struct seat *seat, const struct draft_part *part,
                       int32_t first, int32_t end)
{
    for (int32_t at = first; at < end; at++) {
        llama_token token = part->sequence.run->tokens[at];
        batch_add(&drafter->batch, token >= 0 && token < drafter->vocabulary ? token : 0, at,
                  seat->slot, at == end - 1);
    }
    seat->output = drafter->batch.count - 1;
}

/* Leaves the sequence in a slot that holds a prefix of it, without its last token. */
static bool take_slot(struct drafter *drafter, struct seat *seat, const struct draft_part *part)
{
    struct cache *cache = &drafter->cache;
    struct token_run text = as_text(part);
    if (seat->slot >= 0 && cache->slots[seat->slot].run.count < text.count)
        return true;
    if (seat->slot >= 0)
        cache_release(cache, seat->slot);
    struct slot_choice placement = reuse_place(cache, &text, text.count - 1);
    seat->slot = placement.slot;
    seat->id = part->sequence.id;
    struct fault fault;
    return check(drafter, cache_take(cache, &placement, part->sequence.prompt_count, &fault),
                 &fault);
}

static void add_missing(struct drafter *drafter, struct seat *seat, const struct draft_part *part,
                        int32_t most_tokens)
{
    int32_t held = drafter->cache.slots[seat->slot].run.count;
    int32_t tail = part->sequence.prompt_count - CHECKPOINT_TAIL_TOKENS;
    seat->end = MIN(part->sequence.run->count, held + most_tokens);
    seat->checkpoint = !cache_rewinds_freely(&drafter->cache) && held < tail && tail <= seat->end;
    if (seat->checkpoint)
        seat->end = tail;
    add_tokens(drafter, seat, part, held, seat->end);
}

/* Computes one batch of what the slots lack, and takes the drafts from the parts that still lack
 * some. Each sequence has an equal share of what the ones before it left. */
static bool catch_up(struct drafter *drafter, struct draft_part *parts)
{
    struct cache *cache = &drafter->cache;
    int32_t waiting = 0, cells = 0;
    for (int32_t i = 0; i < drafter->seat_count; i++) {
        if (parts[i].sequence.run && !take_slot(drafter, &drafter->seats[i], &parts[i]))
            return false;
        waiting += parts[i].sequence.run != NULL;
    }
    for (int32_t i = 0; i < drafter->seat_count; i++) {
        if (!parts[i].sequence.run)
            continue;
        add_missing(drafter, &drafter->seats[i], &parts[i],
                    (drafter->batch.capacity - drafter->batch.count) / MAX(waiting, 1));
        waiting--;
        cells += parts[i].drafts - 1;
    }
    reuse_free_cells(cache, drafter->batch.count + cells);
    if (!run_batch(drafter))
        return false;
    for (int32_t i = 0; i < drafter->seat_count; i++) {
        struct seat *seat = &drafter->seats[i];
        if (!parts[i].sequence.run)
            continue;
        struct token_run text = as_text(&parts[i]);
        cache_extend(cache, seat->slot, &text, seat->end);
        if (seat->checkpoint)
            cache_checkpoint(cache, seat->slot);
        if (seat->end < text.count)
            parts[i].drafts = 0;
    }
    return true;
}

/* A first guess adds nothing to the slot, so it needs no way back. */
static void prepare_return(struct drafter *drafter, struct seat *seat, struct draft_part *part)
{
    seat->restores = part->drafts > 1 && !cache_rewinds_freely(&drafter->cache);
    if (seat->restores && !snapshot_take(&seat->snapshot, &drafter->cache, seat->slot)) {
        seat->restores = false;
        part->drafts = 1;
    }
}

/* Writes the guesses at one depth, and computes them where more follow. False if none do. */
static bool guess(struct drafter *drafter, struct draft_part *parts, int32_t depth)
{
    for (int32_t i = 0; i < drafter->seat_count; i++)
        if (parts[i].sequence.run && depth < parts[i].drafts)
            parts[i].logits =
                llama_get_logits_ith(drafter->cache.context, drafter->seats[i].output);
    draft_guess_all(&drafter->target, parts, depth, drafter->vocabulary);
    for (int32_t i = 0; i < drafter->seat_count; i++) {
        const struct token_run *run = parts[i].sequence.run;
        if (run && depth + 1 < parts[i].drafts)
            add_tokens(drafter, &drafter->seats[i], &parts[i], run->count + depth,
                       run->count + depth + 1);
    }
    return run_batch(drafter);
}

static void propose(void *source, struct draft_part *parts)
{
    struct drafter *drafter = source;
    int32_t written = 0;
    if (catch_up(drafter, parts)) {
        for (int32_t i = 0; i < drafter->seat_count; i++)
            if (parts[i].sequence.run)
                prepare_return(drafter, &drafter->seats[i], &parts[i]);
        while (guess(drafter, parts, written++))
            continue;
    }
    /* Even right guesses are dropped: they come back in one batch with the token after them. */
    for (int32_t i = 0; i < drafter->seat_count; i++) {
        const struct seat *seat = &drafter->seats[i];
        parts[i].drafts = MIN(parts[i].drafts, written);
        if (!parts[i].sequence.run || parts[i].drafts < 2 || drafter->failed)
            continue;
        if (seat->restores)
            snapshot_restore(&seat->snapshot, &drafter->cache, seat->slot);
        else
            cache_truncate(&drafter->cache, seat->slot, seat->end);
    }
}

static void note_outcome(void *source, int32_t slot, int32_t drafts, int32_t right)
{
    struct drafter *drafter = source;
    hit_rates_add(&drafter->seats[slot].rates, drafts, right);
}

const struct draft_source_ops draft_model_ops = {
    .lasting = true,
    .host_bytes = host_bytes,
    .applies = applies,
    .create = create,
    .destroy = destroy,
    .offer = offer,
    .chance = chance,
    .propose = propose,
    .accept = note_outcome,
    .shed = shed,
};
