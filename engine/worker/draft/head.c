#include "engine/worker/draft/head.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/protocol/model.h"
#include "engine/worker/draft/head_load.h"
#include "engine/worker/draft/hit_rate.h"
#include "engine/worker/llama/guard.h"

enum {
    /* For each slot. Cells wait until a draft's first pass takes them along, or this many do. */
    KEPT_ROWS = 32,
    BATCH_COPIES = 4, /* of a batch's rows in libllama: three coming in, and one going out */
};

/* In cells of the target's slot. */
struct head_slot {
    int32_t count;  /* that have been observed */
    int32_t fed;    /* that the head's cache has had */
    int32_t known;  /* the last ones whose rows are in `rows` */
    float *rows;    /* by cell, modulo KEPT_ROWS */
    int32_t output; /* its entry in the head's batch */
    struct hit_rates rates;
};

struct head {
    struct draft_target target;
    struct llama_context *context;
    llama_memory_t memory; /* NULL if it reads the target's */
    struct batch batch;
    size_t width;
    float *rows; /* one of zeros, and then those of the slots */
    bool failed;
    struct head_slot slots[];
};

static int64_t host_bytes(const struct draft_sizes *sizes)
{
    int64_t width = llama_model_n_embd_out(sizes->model);
    int64_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(sizes->model));
    int64_t floats = width * (1 + (int64_t)BATCH_COPIES * sizes->params->n_batch) +
                     (width * KEPT_ROWS + vocabulary) * sizes->slot_count;
    return floats * (int64_t)sizeof(float);
}

static bool applies(const struct serve_setup *setup)
{
    return setup->head_context != NULL;
}

static float *kept_row(const struct head *head, int32_t slot, int32_t cell)
{
    return head->slots[slot].rows + (size_t)(cell % KEPT_ROWS) * head->width;
}

/* Zeros at the start, and where the target resumed without computing the cell. That is one poor
 * cell among many, and never the one that a draft starts from. */
static const float *row_before(const struct head *head, int32_t slot, int32_t cell)
{
    const struct head_slot *state = &head->slots[slot];
    return cell > state->count - state->known ? kept_row(head, slot, cell - 1) : head->rows;
}

/* Removes the head's cells from `count` on. It can go on from anywhere once it has none. */
static void remove_cells(struct head *head, int32_t slot, int32_t count)
{
    llama_pos position = token_run_position_at(&head->target.cache->slots[slot].run, count);
    if (head->memory && (!count || !llama_memory_seq_rm(head->memory, slot, position, -1)))
        llama_memory_seq_rm(head->memory, slot, -1, -1);
    head->slots[slot].fed = MIN(head->slots[slot].fed, count);
}

static void start_at(struct head *head, int32_t slot, int32_t count)
{
    struct head_slot *state = &head->slots[slot];
    remove_cells(head, slot, 0);
    state->count = state->fed = count;
    state->known = 0;
}

/* False if the batch was not computed. */
static bool run_batch(struct head *head)
{
    struct fault fault;
    enum batch_result result = BATCH_DONE;
    if (head->batch.count && !head->failed)
        result = batch_run(&head->batch, &fault);
    head->batch.count = 0;
    if (result == BATCH_FAILED) {
        log_warn(ENGINE_NOTICE "going on without the prediction head: %s", fault.message);
        head->failed = true;
    } else if (result == BATCH_NO_CELLS && head->memory) {
        log_info("the prediction head found no cells, and forgets what it has read");
        llama_memory_clear(head->memory, false);
    }
    return result == BATCH_DONE && !head->failed;
}

/* Token 0 stands for media, whose content is in the hidden row. A grid's cells share a position,
 * which tokens cannot, so only its first is read. */
static void add_cell(struct head *head, int32_t slot, const struct token_run *run, int32_t cell,
                     const float *row)
{
    llama_pos position = token_run_position_at(run, cell);
    bool media = run->tokens[cell] == TOKEN_RUN_MEDIA;
    if (media && cell && position == token_run_position_at(run, cell - 1))
        return;
    if (head->batch.count == head->batch.capacity)
        run_batch(head);
    batch_add_with_state(&head->batch, media ? 0 : run->tokens[cell], row, position, slot, false);
}

static void add_waiting(struct head *head, int32_t slot)
{
    struct head_slot *state = &head->slots[slot];
    for (; head->memory && state->fed < state->count; state->fed++)
        add_cell(head, slot, &head->target.cache->slots[slot].run, state->fed,
                 row_before(head, slot, state->fed));
}

static const float *target_row(const struct head *head, const struct draft_part *part, int32_t cell)
{
    return guard_hidden_row(head->target.cache->context, part->batch_index + cell - part->first);
}

static void add_observed(struct head *head, int32_t slot, const struct draft_part *part)
{
    add_waiting(head, slot);
    for (int32_t cell = part->first; cell < part->first + part->kept; cell++)
        add_cell(head, slot, part->sequence.run, cell,
                 cell == part->first ? row_before(head, slot, cell)
                                     : target_row(head, part, cell - 1));
    head->slots[slot].fed += part->kept;
}

static void keep_rows(struct head *head, int32_t slot, const struct draft_part *part)
{
    struct head_slot *state = &head->slots[slot];
    state->count += part->kept;
    state->known = MIN(state->known + part->kept, KEPT_ROWS);
    /* Without a cache, it needs only the row before an answer's last token, and the target gives
     * only those that have logits. */
    if (!head->memory)
        state->known = part->kept && state->count == part->sequence.run->count - 1 &&
                       state->count >= part->sequence.prompt_count;
    for (int32_t cell = state->count - MIN(state->known, part->kept); cell < state->count; cell++)
        memcpy(kept_row(head, slot, cell), target_row(head, part, cell),
               head->width * sizeof(float));
}

static void observe(void *source, const struct draft_part *parts)
{
    struct head *head = source;
    int32_t slot_count = head->failed ? 0 : head->target.cache->slot_count;
    bool full = false;
    for (int32_t slot = 0; slot < slot_count; slot++) {
        const struct head_slot *state = &head->slots[slot];
        if (!parts[slot].sequence.run)
            continue;
        if (state->count != parts[slot].first)
            start_at(head, slot, parts[slot].first);
        full |= head->memory && state->count + parts[slot].kept - state->fed >= KEPT_ROWS;
    }
    for (int32_t slot = 0; full && slot < slot_count; slot++)
        if (parts[slot].sequence.run)
            add_observed(head, slot, &parts[slot]);
    run_batch(head);
    for (int32_t slot = 0; slot < slot_count; slot++)
        if (parts[slot].sequence.run)
            keep_rows(head, slot, &parts[slot]);
}

static void offer(void *source, const struct draft_part *parts)
{
    struct head *head = source;
    for (int32_t slot = 0; slot < head->target.cache->slot_count; slot++)
        if (parts[slot].sequence.run)
            hit_rates_age(&head->slots[slot].rates);
}

static double chance(const void *source, int32_t slot, int32_t depth)
{
    const struct head *head = source;
    const struct head_slot *state = &head->slots[slot];
    return head->failed || !state->known ? 0 : hit_rates_chance(&state->rates, depth);
}

/* With split KV, parts of unequal length would take a pass each. So the slots with fewer waiting
 * cells read their last ones again. */
static void even_out(struct head *head, const struct draft_part *parts)
{
    const struct cache *cache = head->target.cache;
    int32_t most = 0;
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        if (parts[slot].sequence.run)
            most = MAX(most, head->slots[slot].count - head->slots[slot].fed);
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        const struct head_slot *state = &head->slots[slot];
        int32_t first = state->count - most;
        if (parts[slot].sequence.run && most < state->known && first < state->fed &&
            first >= token_run_text_start(&cache->slots[slot].run))
            remove_cells(head, slot, first);
    }
}

/* Leaves room in the batch for one more cell of each part. */
static void add_all_waiting(struct head *head, const struct draft_part *parts)
{
    const struct cache *cache = head->target.cache;
    if (cache->split)
        even_out(head, parts);
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        if (parts[slot].sequence.run)
            add_waiting(head, slot);
    if (head->batch.count + cache->slot_count > head->batch.capacity)
        run_batch(head);
}

/* A head without a cache keeps nothing of its guesses, and was trained to stay in one place. */
static void add_guess(struct head *head, int32_t slot, const struct token_run *run, int32_t depth)
{
    struct head_slot *state = &head->slots[slot];
    int32_t last = run->count - 1;
    const float *row =
        depth ? guard_hidden_row(head->context, state->output) : row_before(head, slot, last);
    state->output = head->batch.count;
    batch_add_with_state(&head->batch, run->tokens[last + depth], row,
                         token_run_position_at(run, head->memory ? last + depth : last), slot,
                         true);
}

/* Writes the guesses at one depth. False if there are none. */
static bool guess(struct head *head, struct draft_part *parts, int32_t depth)
{
    int32_t slot_count = head->target.cache->slot_count;
    for (int32_t slot = 0; slot < slot_count; slot++)
        if (parts[slot].sequence.run && depth < parts[slot].drafts)
            add_guess(head, slot, parts[slot].sequence.run, depth);
    if (!head->batch.count || !run_batch(head))
        return false;
    for (int32_t slot = 0; slot < slot_count; slot++)
        if (parts[slot].sequence.run && depth < parts[slot].drafts)
            parts[slot].logits = llama_get_logits_ith(head->context, head->slots[slot].output);
    draft_guess_all(&head->target, parts, depth, head->target.scratches->vocabulary);
    return true;
}

static void propose(void *source, struct draft_part *parts)
{
    struct head *head = source;
    if (head->memory)
        add_all_waiting(head, parts);
    int32_t depth = 0;
    while (guess(head, parts, depth))
        depth++;
    /* Even right guesses are dropped: they come back with the target's own rows. */
    for (int32_t slot = 0; slot < head->target.cache->slot_count; slot++) {
        if (!parts[slot].sequence.run)
            continue;
        parts[slot].drafts = MIN(parts[slot].drafts, depth);
        remove_cells(head, slot, head->slots[slot].count);
    }
}

static void note_outcome(void *source, int32_t slot, int32_t drafts, int32_t right)
{
    struct head *head = source;
    hit_rates_add(&head->slots[slot].rates, drafts, right);
}

static void follow_cut(void *data, int32_t slot, int32_t count)
{
    struct head *head = data;
    struct head_slot *state = &head->slots[slot];
    if (count >= state->count)
        return;
    state->known = MAX(state->known - (state->count - count), 0);
    state->count = count;
    if (count < state->fed)
        remove_cells(head, slot, count);
}

static struct llama_context *catch_up(void *data, int32_t slot)
{
    struct head *head = data;
    add_waiting(head, slot);
    return run_batch(head) && head->memory ? head->context : NULL;
}

/* Waiting cells go first, so that the two slots share them as they do in the target. */
static void follow_copy(void *data, int32_t slot, int32_t source)
{
    struct head *head = data;
    struct head_slot *to = &head->slots[slot], *from = &head->slots[source];
    if (catch_up(head, source))
        llama_memory_seq_cp(head->memory, source, slot, -1, -1);
    to->count = to->fed = from->count;
    to->known = from->known;
    memcpy(to->rows, from->rows, KEPT_ROWS * head->width * sizeof(float));
}

static void follow_restore(void *data, int32_t slot, const uint8_t *saved, size_t size_bytes)
{
    struct head *head = data;
    start_at(head, slot, head->target.cache->slots[slot].run.count);
    if (size_bytes && head->memory && !guard_state_set(head->context, saved, size_bytes, slot, 0))
        llama_memory_seq_rm(head->memory, slot, -1, -1);
}

static void destroy(void *source)
{
    struct head *head = source;
    head->target.cache->follower = (struct cache_follower){0};
    batch_free(&head->batch);
    free(head->rows);
    free(head);
}

/* Both contexts reserve their graphs again for the hidden rows, which must not wait for a request.
 */
static int warm_up(struct head *head, struct fault *fault)
{
    struct cache *cache = head->target.cache;
    batch_add(cache->batch, 0, 0, 0, true);
    batch_add_with_state(&head->batch, 0, head->rows, 1, 0, true);
    if (batch_run_or_fail(cache->batch, fault) || batch_run_or_fail(&head->batch, fault))
        return -1;
    bool has_rows = guard_hidden_row(cache->context, 0) && guard_hidden_row(head->context, 0);
    cache_truncate(cache, 0, 0);
    remove_cells(head, 0, 0);
    return has_rows ? 0 : fault_set(fault, FAULT_ENGINE, "libllama gives the head no hidden rows");
}

static int start(struct head *head, struct fault *fault)
{
    struct cache *cache = head->target.cache;
    const struct llama_model *model = llama_get_model(head->context);
    head->memory = head_reads_target(model) ? NULL : llama_get_memory(head->context);
    head->width = (size_t)llama_model_n_embd_out(model);
    head->rows = calloc(1 + (size_t)cache->slot_count * KEPT_ROWS, head->width * sizeof(float));
    if (!head->rows)
        return fault_no_memory(fault);
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        head->slots[slot].rows = head->rows + (1 + (size_t)slot * KEPT_ROWS) * head->width;
    if (batch_init(&head->batch, head->context, (int32_t)llama_n_batch(head->context), fault))
        return -1;
    guard_give_hidden_rows(cache->context, head->memory != NULL);
    /* Asked only for those with logits, Qwen's head gives the first rows of the batch instead. */
    guard_give_hidden_rows(head->context, true);
    cache->batch->always_waits = head->memory != NULL;
    cache->follower =
        (struct cache_follower){head, follow_cut, follow_copy, catch_up, follow_restore};
    return warm_up(head, fault);
}

static void *create(const struct draft_target *target, struct fault *fault)
{
    struct head *head =
        calloc(1, sizeof *head + (size_t)target->cache->slot_count * sizeof *head->slots);
    if (!head) {
        fault_no_memory(fault);
        return NULL;
    }
    head->target = *target;
    head->context = target->setup->head_context;
    if (start(head, fault) == 0)
        return head;
    destroy(head);
    return NULL;
}

const struct draft_source_ops draft_head_ops = {
    .lasting = true,
    .host_bytes = host_bytes,
    .applies = applies,
    .create = create,
    .destroy = destroy,
    .observe = observe,
    .offer = offer,
    .chance = chance,
    .propose = propose,
    .accept = note_outcome,
};
