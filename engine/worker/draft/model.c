#include "engine/worker/draft/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/worker/draft/hit_rate.h"
#include "engine/worker/kv/snapshot.h"
#include "engine/worker/llama/sizes.h"

#define PRIOR_CHANCE 0.7

enum {
    SLOT = 0 /* of its own cache */
};

static const struct engine_options one_slot = {.parallel = 1};

struct drafter {
    struct batch batch;
    struct cache cache;
    struct snapshot snapshot;
    struct sampler_scratch scratch; /* for the target's vocabulary */
    int32_t vocabulary;
    bool failed;
    struct tally tally;
    int32_t target_slots;
    int32_t offered_slot; /* the one of those that it drafts for */
};

static int32_t vocabulary_of(const struct llama_model *model)
{
    return llama_vocab_n_tokens(llama_model_get_vocab(model));
}

static int64_t host_bytes(const struct draft_sizes *sizes)
{
    return token_run_bytes(sizes->sequence_tokens) +
           (int64_t)sizeof(float) * vocabulary_of(sizes->model) +
           sampler_scratch_bytes(sizes->vocabulary) +
           sizes_checkpoint_bytes(sizes->model, &one_slot);
}

static bool applies(const struct serve_setup *setup)
{
    return setup->draft_context != NULL;
}

static int start(struct drafter *drafter, const struct serve_setup *setup, struct fault *fault)
{
    struct llama_context *context = setup->draft_context;
    drafter->vocabulary = vocabulary_of(llama_get_model(context));
    if (sampler_scratch_init(&drafter->scratch, vocabulary_of(llama_get_model(setup->context))))
        return fault_no_memory(fault);
    /* The warm-up takes two tokens. */
    if (batch_init(&drafter->batch, context, MAX((int32_t)llama_n_ubatch(context), 2), fault))
        return -1;
    return cache_init(&drafter->cache, context, &drafter->batch, setup->sequence_tokens, &one_slot,
                      fault);
}

static void shed(void *source)
{
    struct drafter *drafter = source;
    snapshot_free(&drafter->snapshot, &drafter->cache);
    checkpoints_clear(&drafter->cache.checkpoints);
}

static void destroy(void *source)
{
    struct drafter *drafter = source;
    shed(drafter);
    cache_free(&drafter->cache);
    batch_free(&drafter->batch);
    sampler_scratch_free(&drafter->scratch);
    free(drafter);
}

static void *create(const struct serve_setup *setup, int32_t slot_count, struct fault *fault)
{
    struct drafter *drafter = calloc(1, sizeof *drafter);
    if (!drafter) {
        fault_no_memory(fault);
        return NULL;
    }
    drafter->target_slots = slot_count;
    if (start(drafter, setup, fault) == 0)
        return drafter;
    destroy(drafter);
    return NULL;
}

/* Computes the sequence's tokens from `start` to `end`, with logits for the last. Token 0 stands
 * for media and for tokens that this model lacks, so here each cell takes a position. */
static bool compute(struct drafter *drafter, const struct draft_sequence *sequence, int32_t start,
                    int32_t end)
{
    for (int32_t at = start; at < end; at++) {
        llama_token token = sequence->run->tokens[at];
        batch_add(&drafter->batch, token >= 0 && token < drafter->vocabulary ? token : 0, at, SLOT,
                  at == end - 1);
    }
    struct fault fault;
    drafter->failed = batch_run_or_fail(&drafter->batch, &fault) < 0;
    if (drafter->failed)
        log_warn("going on without the draft model: %s", fault.message);
    return !drafter->failed;
}

/* True once it has the logits that follow the sequence's last token. */
static bool catch_up(struct drafter *drafter, const struct draft_sequence *sequence)
{
    struct cache *cache = &drafter->cache;
    const struct slot *slot = &cache->slots[SLOT];
    struct token_run text = {.tokens = sequence->run->tokens, .count = sequence->run->count};
    int32_t matched = token_run_common_prefix(&slot->run, &text, text.count - 1);
    cache_rewind(cache, SLOT, cache_resumable(cache, SLOT, matched));
    int32_t held = slot->run.count, end = MIN(sequence->run->count, held + drafter->batch.capacity);
    int32_t tail = sequence->prompt_count - CHECKPOINT_TAIL_TOKENS;
    bool checkpoint = !cache_rewinds_freely(cache) && held < tail && tail <= end;
    if (checkpoint)
        end = tail;
    if (!compute(drafter, sequence, held, end))
        return false;
    cache_extend(cache, SLOT, &text, end);
    if (checkpoint)
        cache_checkpoint(cache, SLOT);
    return end == sequence->run->count;
}

/* The two vocabularies may be padded to different sizes. */
static float *target_row(struct drafter *drafter)
{
    float *row = drafter->scratch.row;
    int32_t common = MIN(drafter->vocabulary, drafter->scratch.vocabulary);
    memcpy(row, llama_get_logits_ith(drafter->cache.context, -1), (size_t)common * sizeof *row);
    for (int32_t token = common; token < drafter->scratch.vocabulary; token++)
        row[token] = -INFINITY;
    return row;
}

static bool write_guesses(struct drafter *drafter, const struct draft_sequence *sequence,
                          int32_t count)
{
    struct cache *cache = &drafter->cache;
    if (!catch_up(drafter, sequence))
        return false;
    bool restores = count > 1 && !cache_rewinds_freely(cache);
    if (restores && !snapshot_take(&drafter->snapshot, cache, SLOT))
        return false;
    for (int32_t at = sequence->run->count; at < sequence->run->count + count; at++) {
        if (at > sequence->run->count && !compute(drafter, sequence, at - 1, at))
            return false;
        sequence->guess(sequence->owner, at, target_row(drafter), &drafter->scratch);
    }
    /* Even right guesses are dropped: they come back in one batch with the token after them. */
    if (restores)
        snapshot_restore(&drafter->snapshot, cache, SLOT);
    else
        cache_truncate(cache, SLOT, sequence->run->count);
    return true;
}

static void offer(void *source, const struct draft_part *parts)
{
    struct drafter *drafter = source;
    tally_fade(&drafter->tally);
    int32_t oldest = -1;
    for (int32_t slot = 0; slot < drafter->target_slots && !drafter->failed; slot++)
        if (parts[slot].sequence.run &&
            (oldest < 0 || parts[slot].sequence.id < parts[oldest].sequence.id))
            oldest = slot;
    drafter->offered_slot = oldest;
}

static double chance(const void *source, int32_t slot, int32_t depth)
{
    (void)depth;
    const struct drafter *drafter = source;
    return slot == drafter->offered_slot ? tally_chance(&drafter->tally, PRIOR_CHANCE) : 0;
}

static void propose(void *source, struct draft_part *parts)
{
    struct drafter *drafter = source;
    struct draft_part *part = &parts[drafter->offered_slot];
    if (!write_guesses(drafter, &part->sequence, part->drafts))
        part->drafts = 0;
}

static void note_outcome(void *source, int32_t slot, int32_t drafts, int32_t right)
{
    (void)slot;
    struct drafter *drafter = source;
    for (int32_t i = 0; i < MIN(right + 1, drafts); i++)
        tally_add(&drafter->tally, i < right);
}

const struct draft_source_ops draft_model_ops = {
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
