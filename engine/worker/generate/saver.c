#include "engine/worker/generate/saver.h"

#include <stdlib.h>

#include "engine/worker/generate/restore.h"
#include "engine/worker/generate/saves.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/llama/time_use.h"
#include "engine/worker/llama/turns.h"

enum {
    /* A slot that changes hands is saved first if this part of its tokens would be lost. */
    LOST_LEAST_PART = 8,
    /* A save begins this many tokens of each answer before the pool is full, or this part of it. */
    AHEAD_TOKENS = 256,
    AHEAD_PART = 64,
    /* A save that nobody waits for gets this part of a turn, which is about as long as a step. */
    LEISURE_PART = 8,
    REST_TURN_MS = 50, /* after which an idle engine looks for new work */
};

struct saver {
    const struct scheduler *scheduler;
    const struct prefill_size *prefill;
    struct cache *cache;
    struct saves saves;

    struct save save;
    struct restore restore;
    struct context_turns *turns; /* NULL unless one of those is under way, between steps */
    bool restores;               /* which one */
    bool awaited;                /* by the sequence that is next to start */
};

static enum time_use begin_turn(const struct saver *saver)
{
    llama_synchronize(saver->cache->context);
    return time_use_begin(saver->restores ? TIME_USE_RESTORES : TIME_USE_SAVES);
}

void saver_finish(struct saver *saver)
{
    if (!saver->turns)
        return;
    enum time_use before = begin_turn(saver);
    turns_finish(saver->turns);
    time_use_resume(before);
    if (saver->restores)
        restore_end(&saver->restore, ", between steps");
    else
        save_end(&saver->save, ", between steps");
    saver->turns = NULL;
    saver->restores = saver->awaited = false;
}

static void lend_turn(struct saver *saver, int32_t turn_ms)
{
    if (!saver->turns)
        return;
    enum time_use before = begin_turn(saver);
    bool ended = turns_lend(saver->turns, turn_ms);
    time_use_resume(before);
    if (ended)
        saver_finish(saver);
}

static bool is_saving(const struct saver *saver, int32_t slot)
{
    return saver->turns && !saver->restores && saver->save.slot == slot;
}

static bool is_streaming(const struct scheduler *scheduler)
{
    for (int32_t slot = 0; slot < scheduler->cache->slot_count; slot++) {
        const struct sequence *sequence = scheduler->running[slot];
        if (sequence && sequence->run.count > sequence->prompt_count)
            return true;
    }
    return false;
}

/* Small cuts add up against the slot's prompt. */
static bool is_loss(const struct slot *slot, int32_t kept)
{
    return state_store_is_worth_a_file(&slot->run) &&
           MAX(slot->run.count, slot->prompt_count) - kept >=
               state_store_least_gain(slot->run.count);
}

/* An idle slot is about to be cut to `kept` tokens. Beside running sequences, that was mostly
 * foreseen, and its file is there. */
static void save_before_loss(void *data, int32_t index, int32_t kept)
{
    struct saver *saver = data;
    const struct slot *slot = &saver->cache->slots[index];
    if (is_saving(saver, index))
        saver_finish(saver);
    if (is_loss(slot, kept))
        saves_write_now(&saver->saves, index, is_streaming(saver->scheduler));
}

/* Begins to save, between steps, an idle slot that will be cut to `kept` tokens. */
static void save_ahead(struct saver *saver, int32_t slot, int32_t kept)
{
    if (is_loss(&saver->cache->slots[slot], kept) && save_begin(&saver->save, &saver->saves, slot))
        saver->turns = turns_start("save", save_write, &saver->save);
}

/* By how many cells the pool is too small, if the running sequences need `more_cells` than they
 * are known to. */
static int64_t excess_cells(const struct saver *saver, int32_t more_cells)
{
    const struct cache *cache = saver->cache;
    if (!cache->pool_cells)
        return 0;
    int64_t excess = (int64_t)cache->used_cells + more_cells - cache->pool_cells;
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        if (saver->scheduler->running[slot])
            excess += saver->scheduler->running[slot]->run.count - cache->slots[slot].run.count +
                      MIN(AHEAD_TOKENS, cache->pool_cells / AHEAD_PART);
    return excess;
}

/* As save_ahead, for the slots that will give way. `spared` is one that will not, or -1. */
static void save_ahead_of_trims(struct saver *saver, int64_t excess, int32_t spared)
{
    struct cache *cache = saver->cache;
    for (int32_t slot = -1;
         excess > 0 && !saver->turns && (slot = reuse_next_idle(cache, slot)) >= 0;) {
        if (slot == spared)
            continue;
        int32_t kept = cache_resumable(
            cache, slot,
            (int32_t)MAX(cache->slots[slot].run.count - excess - REUSE_TRIM_LEAST_TOKENS, 0));
        save_ahead(saver, slot, kept);
        excess -= reuse_own_cells(cache, slot, kept);
    }
}

bool saver_step(struct saver *saver)
{
    if (!saver)
        return true;
    if (saver->scheduler->running_count) {
        int64_t excess = excess_cells(saver, 0);
        save_ahead_of_trims(saver, excess, -1);
        lend_turn(saver, prefill_size_pause_ms(saver->prefill) /
                             (saver->awaited || excess > 0 ? 1 : LEISURE_PART));
    } else if (saver->awaited || !saver->cache->pool_cells) { /* see may_overtake */
        saver_finish(saver);
    }
    return !saver->awaited;
}

/* What stays of the slot's conversation if `sequence` takes it over: all, if it goes on with that
 * or costs it little. */
static int32_t kept_under(const struct slot *slot, const struct sequence *sequence)
{
    int32_t kept =
        token_run_common_prefix(&slot->run, &sequence->run, sequence_first_output(sequence));
    bool displaces = !reuse_continues(slot->prompt_count, kept) &&
                     slot->run.count - kept >= slot->run.count / LOST_LEAST_PART;
    return displaces ? kept : INT32_MAX;
}

/* Whether a file may be written or read at once, beside the one that is under way. The plan has a
 * buffer for one context's cells, so that takes a pool. */
static bool may_overtake(const struct saver *saver, int64_t size_bytes)
{
    return saver->cache->pool_cells &&
           (double)size_bytes / saver->saves.bytes_per_ms <= prefill_size_pause_ms(saver->prefill);
}

bool saver_lets_start(struct saver *saver, const struct sequence *sequence,
                      const struct slot_choice *placement)
{
    if (!saver || !saver->scheduler->running_count)
        return true;
    struct cache *cache = saver->cache;
    int32_t slot = placement->slot;
    /* Its own file counts as used, before a save makes room. */
    struct state_match own = state_store_find(&saver->saves.store, &sequence->run,
                                              sequence_first_output(sequence), placement->reused);
    if (own.resumed)
        state_file_close(&own.file);
    int32_t kept = kept_under(&cache->slots[slot], sequence);
    int32_t held = own.resumed ? 0 : placement->reused;
    int32_t freed = reuse_own_cells(cache, slot, placement->source == slot ? held : 0);
    int64_t excess = excess_cells(saver, sequence->run.count - held - freed);
    if (saver->turns) {
        int64_t own_bytes = state_footer_offset(&own.file.footer, STATE_FILE_SECTION_COUNT);
        saver->awaited = is_saving(saver, slot) || excess > 0 ||
                         (own.resumed && !may_overtake(saver, own_bytes)) ||
                         (is_loss(&cache->slots[slot], kept) && saver_lacks(saver, slot) &&
                          !may_overtake(saver, state_file_size_bytes(cache, slot)));
    } else {
        save_ahead(saver, slot, kept);
        save_ahead_of_trims(saver, excess, slot);
        saver->awaited = saver->turns != NULL;
    }
    return !saver->awaited;
}

static void restore_at_once(struct saver *saver, const struct sequence *sequence,
                            struct slot_choice *placement)
{
    struct cache *cache = saver->cache;
    enum time_use before = time_use_begin(TIME_USE_RESTORES);
    restore_read(&saver->restore);
    time_use_resume(before);
    bool loaded = restore_end(&saver->restore, "");
    *placement = reuse_place(cache, &sequence->run, sequence_first_output(sequence));
    placement->nearest.on_disk = loaded;
    save_before_loss(saver, placement->slot, kept_under(&cache->slots[placement->slot], sequence));
}

int saver_prepare(struct saver *saver, struct sequence *sequence, bool may_restore,
                  struct slot_choice *placement, struct fault *fault)
{
    if (!saver)
        return 0;
    struct state_match found =
        state_store_find(&saver->saves.store, &sequence->run,
                         may_restore ? sequence_first_output(sequence) : 0, placement->reused);
    save_before_loss(saver, placement->slot,
                     kept_under(&saver->cache->slots[placement->slot], sequence));
    bool was_read = sequence->read_ahead;
    sequence->read_ahead = false;
    placement->nearest.on_disk |= was_read;
    reuse_compare(&placement->nearest, found.nearest);
    if (!found.resumed)
        return 0;
    if (restore_begin(&saver->restore, &saver->saves.store, &found, placement->slot, fault))
        return -1;
    if (!was_read && !saver->turns && is_streaming(saver->scheduler) &&
        (saver->turns = turns_start("restore", restore_read, &saver->restore))) {
        sequence->read_ahead = saver->restores = saver->awaited = true;
        return 1;
    }
    restore_at_once(saver, sequence, placement);
    return 0;
}

struct saved_offer saver_offer(const struct saver *saver, const struct sequence *sequence,
                               int32_t held)
{
    if (!saver)
        return (struct saved_offer){0};
    struct state_match found = state_store_find(&saver->saves.store, &sequence->run,
                                                sequence_first_output(sequence), held);
    if (!found.resumed)
        return (struct saved_offer){0};
    struct saved_offer offer = {found.file.footer.token_count,
                                prefill_size_ms(saver->prefill, held, found.resumed)};
    state_file_close(&found.file);
    return offer;
}

bool saver_lacks(const struct saver *saver, int32_t slot)
{
    return saves_lack(&saver->saves, slot);
}

bool saver_begin_save(struct saver *saver, int32_t slot)
{
    if (!saver->turns)
        save_ahead(saver, slot, 0);
    return saver->turns != NULL;
}

void saver_save_now(struct saver *saver, int32_t slot)
{
    save_before_loss(saver, slot, 0);
}

double saver_round_trip_ms(const struct saver *saver, int32_t slot)
{
    return saves_round_trip_ms(&saver->saves, slot);
}

bool saver_rest(struct saver *saver)
{
    if (!saver)
        return false;
    lend_turn(saver, REST_TURN_MS);
    return saver->turns != NULL;
}

void saver_save_all(struct saver *saver, bool flush, void (*announce)(void))
{
    if (!saver)
        return;
    saver_finish(saver);
    saves_write_all(&saver->saves, flush, announce);
}

int saver_attach(struct scheduler *scheduler, const struct prefill_size *prefill,
                 const struct serve_setup *setup, struct fault *fault)
{
    struct cache *cache = scheduler->cache;
    if (!setup->options->saving.state_dir)
        return 0;
    struct saver *saver = malloc(sizeof *saver);
    if (!saver)
        return fault_no_memory(fault);
    *saver = (struct saver){.scheduler = scheduler, .prefill = prefill, .cache = cache};
    if (saves_init(&saver->saves, cache, prefill, setup, fault)) {
        free(saver);
        return -1;
    }
    scheduler->saver = saver;
    cache->checkpoints.dir = &saver->saves.store.dir;
    cache->before_trim = save_before_loss;
    cache->trim_data = saver;
    return 0;
}

void saver_free(struct saver *saver)
{
    if (!saver)
        return;
    saver_finish(saver);
    checkpoints_clear(&saver->cache->checkpoints); /* some may be in its folder */
    saves_free(&saver->saves);
    free(saver);
}
