#include "engine/worker/generate/saver.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/worker/generate/restore.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/kv/state_store.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/llama/time_use.h"
#include "engine/worker/llama/turns.h"

enum {
    /* A slot that changes hands is saved first if this part of its tokens would be lost. */
    LOST_LEAST_PART = 8,
    /* After a failed save, such as to a full disk. */
    RETRY_AFTER_MS = 60000,
    FIRST_BYTES_PER_MS = 1 << 20,
    TIMED_LEAST_BYTES = 16 << 20,
    /* A longer conversation is always saved, so that a wrong estimate never costs much. */
    SHORT_TOKENS = 1024,
    /* A save begins this many tokens of each answer before the pool is full, or this part of it. */
    AHEAD_TOKENS = 256,
    AHEAD_PART = 64,
    /* A save that nobody waits for gets this part of a turn, which is about as long as a step. */
    LEISURE_PART = 8,
    REST_TURN_MS = 50, /* after which an idle engine looks for new work */
};

struct slot_note {
    /* Each is the slot's `used_at` when this last happened to it. */
    uint64_t tried_at, warned_at, declined_at;
};

struct save {
    const struct saver *saver;
    int32_t slot;
    int64_t size_bytes, start_us;
    int result;
};

struct saver {
    const struct scheduler *scheduler;
    const struct prefill_size *prefill;
    struct cache *cache;
    struct state_store store;
    int64_t timeout_ms;
    double bytes_per_ms; /* of saving */
    int64_t retry_at_ms;
    bool flush;

    struct save save;
    struct restore restore;
    struct context_turns *turns; /* NULL unless one of those is under way, between steps */
    bool restores;               /* which one */
    bool awaited;                /* by the sequence that is next to start */
    struct slot_note notes[];
};

static double ms_since(int64_t start_us)
{
    return (double)(clock_now_us() - start_us) / 1000;
}

static void report_failure(struct saver *saver, int32_t slot, int64_t size_bytes, const char *why)
{
    saver->notes[slot].warned_at = saver->cache->slots[slot].used_at;
    log_warn(ENGINE_NOTICE "cannot save a conversation of %d tokens (%s) in %s: %s",
             saver->cache->slots[slot].run.count, size_format(size_bytes).text,
             saver->store.dir.path, why);
}

static const char *explain(int error)
{
    return error == EDQUOT ? "save_quota has no room for it" : strerror(error);
}

static void write_save(void *data)
{
    struct save *save = data;
    const struct saver *saver = save->saver;
    save->result = state_store_write(&saver->store, save->slot, save->size_bytes, saver->flush);
}

static void report_save(struct saver *saver, const struct save *save, const char *how)
{
    if (save->result < 0) {
        report_failure(saver, save->slot, save->size_bytes, explain(-save->result));
        saver->retry_at_ms = clock_now_ms() + RETRY_AFTER_MS;
        return;
    }
    log_info(ENGINE_NOTICE "saved a conversation of %d tokens (%s) in %.1f ms%s",
             saver->cache->slots[save->slot].run.count, size_format(save->size_bytes).text,
             ms_since(save->start_us), how);
}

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
        report_save(saver, &saver->save, ", between steps");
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

/* The engine does nothing else meanwhile, and what is under way between steps stands still. */
static void save_at_once(struct saver *saver, int32_t slot, int64_t size_bytes)
{
    struct save save = {saver, slot, size_bytes, clock_now_us(), 0};
    enum time_use before = time_use_begin(TIME_USE_SAVES);
    write_save(&save);
    time_use_resume(before);
    if (save.result == 0 && size_bytes >= TIMED_LEAST_BYTES)
        saver->bytes_per_ms =
            (saver->bytes_per_ms + (double)size_bytes / ms_since(save.start_us)) / 2;
    report_save(saver, &save, "");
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

/* NULL, or why a save of this size must not begin. */
static const char *objection(const struct saver *saver, int64_t size_bytes, bool pauses_streams)
{
    double expected_ms = (double)size_bytes / saver->bytes_per_ms;
    int32_t max_pause_ms = saver->prefill->max_pause_ms;
    if (clock_now_ms() < saver->retry_at_ms)
        return "a save failed less than a minute ago";
    if (expected_ms > (double)saver->timeout_ms)
        return "it would take longer than save_timeout";
    if (pauses_streams && max_pause_ms && expected_ms > max_pause_ms)
        return "its room is needed now, and answers would wait longer than max_pause";
    return NULL;
}

static double round_trip_ms(const struct saver *saver, int64_t size_bytes)
{
    return 2 * (double)size_bytes / saver->bytes_per_ms;
}

/* A recurrent state makes even a short text's file large. */
static bool is_quicker_to_compute(const struct saver *saver, int32_t slot)
{
    const struct token_run *run = &saver->cache->slots[slot].run;
    if (run->count >= SHORT_TOKENS || run->span_count)
        return false;
    int64_t size_bytes = state_file_size_bytes(saver->cache, slot);
    return size_bytes >= TIMED_LEAST_BYTES &&
           prefill_size_ms(saver->prefill, 0, run->count) < round_trip_ms(saver, size_bytes);
}

static bool awaits_verdict(const struct saver *saver, int32_t slot)
{
    return saver->notes[slot].declined_at != saver->cache->slots[slot].used_at &&
           state_store_lacks(&saver->store, slot);
}

/* As saver_lacks, for a slot that is to be saved now. A verdict against a file is logged, and
 * stands until the slot is used again. */
static bool decide_on_file(struct saver *saver, int32_t index)
{
    const struct slot *slot = &saver->cache->slots[index];
    if (!awaits_verdict(saver, index))
        return false;
    if (!is_quicker_to_compute(saver, index))
        return true;
    saver->notes[index].declined_at = slot->used_at;
    log_info(ENGINE_NOTICE
             "not saving a conversation of %d tokens: it is quicker to compute it again",
             slot->run.count);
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
    if (!is_loss(slot, kept) || saver->notes[index].warned_at == slot->used_at ||
        !decide_on_file(saver, index))
        return;
    int64_t size_bytes = state_file_size_bytes(saver->cache, index);
    const char *why = objection(saver, size_bytes, is_streaming(saver->scheduler));
    if (why)
        report_failure(saver, index, size_bytes, why);
    else
        save_at_once(saver, index, size_bytes);
}

/* Begins to save, between steps, an idle slot that will be cut to `kept` tokens. */
static void save_ahead(struct saver *saver, int32_t index, int32_t kept)
{
    const struct slot *slot = &saver->cache->slots[index];
    if (!is_loss(slot, kept) || saver->notes[index].tried_at == slot->used_at ||
        cache_awaits_copy(saver->cache, index))
        return;
    saver->notes[index].tried_at = slot->used_at;
    if (!decide_on_file(saver, index))
        return;
    saver->save =
        (struct save){saver, index, state_file_size_bytes(saver->cache, index), clock_now_us(), 0};
    if (!objection(saver, saver->save.size_bytes, false))
        saver->turns = turns_start("save", write_save, &saver->save);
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
           (double)size_bytes / saver->bytes_per_ms <= prefill_size_pause_ms(saver->prefill);
}

bool saver_lets_start(struct saver *saver, const struct sequence *sequence,
                      const struct slot_choice *placement)
{
    if (!saver || !saver->scheduler->running_count)
        return true;
    struct cache *cache = saver->cache;
    int32_t slot = placement->slot;
    /* Its own file counts as used, before a save makes room. */
    struct state_match own = state_store_find(&saver->store, &sequence->run,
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
    int32_t slot = placement->slot;
    enum time_use before = time_use_begin(TIME_USE_RESTORES);
    restore_read(&saver->restore);
    time_use_resume(before);
    if (!restore_end(&saver->restore, "")) {
        *placement = reuse_place(cache, &sequence->run, sequence_first_output(sequence));
        save_before_loss(saver, placement->slot,
                         kept_under(&cache->slots[placement->slot], sequence));
        return;
    }
    int32_t matched = token_run_common_prefix(&cache->slots[slot].run, &sequence->run,
                                              saver->restore.found.matched);
    *placement = (struct slot_choice){slot, slot, cache_resumable(cache, slot, matched),
                                      MAX(matched, placement->matched), placement->nearest};
}

int saver_prepare(struct saver *saver, struct sequence *sequence, bool may_restore,
                  struct slot_choice *placement, struct fault *fault)
{
    if (!saver)
        return 0;
    struct state_match found =
        state_store_find(&saver->store, &sequence->run,
                         may_restore ? sequence_first_output(sequence) : 0, placement->reused);
    save_before_loss(saver, placement->slot,
                     kept_under(&saver->cache->slots[placement->slot], sequence));
    bool was_read = sequence->read_ahead;
    sequence->read_ahead = false;
    placement->nearest.on_disk |= was_read;
    reuse_compare(&placement->nearest, found.nearest);
    if (!found.resumed)
        return 0;
    if (restore_begin(&saver->restore, &saver->store, &found, placement->slot, fault))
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
    struct state_match found =
        state_store_find(&saver->store, &sequence->run, sequence_first_output(sequence), held);
    if (!found.resumed)
        return (struct saved_offer){0};
    struct saved_offer offer = {found.file.footer.token_count,
                                prefill_size_ms(saver->prefill, held, found.resumed)};
    state_file_close(&found.file);
    return offer;
}

bool saver_lacks(const struct saver *saver, int32_t slot)
{
    return awaits_verdict(saver, slot) && !is_quicker_to_compute(saver, slot);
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
    const struct token_run *run = &saver->cache->slots[slot].run;
    return state_store_is_worth_a_file(run) && !is_quicker_to_compute(saver, slot)
               ? round_trip_ms(saver, state_file_size_bytes(saver->cache, slot))
               : prefill_size_ms(saver->prefill, 0, run->count);
}

bool saver_rest(struct saver *saver)
{
    if (!saver)
        return false;
    lend_turn(saver, REST_TURN_MS);
    return saver->turns != NULL;
}

/* The slot that was used last, of those that hold anything; or -1. */
static int32_t latest_slot(const struct cache *cache)
{
    int32_t latest = -1;
    for (int32_t i = 0; i < cache->slot_count; i++) {
        const struct slot *slot = &cache->slots[i];
        if (slot->run.count && (latest < 0 || slot->used_at > cache->slots[latest].used_at))
            latest = i;
    }
    return latest;
}

void saver_save_all(struct saver *saver, bool flush, void (*announce)(void))
{
    if (!saver)
        return;
    struct cache *cache = saver->cache;
    saver_finish(saver);
    saver->flush = flush;
    for (int32_t i = 0; i < cache->slot_count; i++) {
        /* If the stop cut a batch short, a slot may hold more than is noted, and the state at
         * the end of a busy one is unknown. */
        int32_t count = cache->slots[i].run.count;
        bool busy = cache->slots[i].busy;
        cache_rewind(cache, i, MAX(count - busy, 0));
        if (busy)
            cache_release(cache, i);
    }
    /* Later saves must not push out earlier ones, which are worth more. */
    int64_t left_bytes = saver->store.dir.quota_bytes;
    for (int32_t slot; (slot = latest_slot(cache)) >= 0; cache_truncate(cache, slot, 0)) {
        if (!state_store_lacks(&saver->store, slot))
            continue;
        int64_t size_bytes = state_file_size_bytes(cache, slot);
        if (size_bytes > left_bytes) {
            report_failure(saver, slot, size_bytes, explain(EDQUOT));
            continue;
        }
        left_bytes -= size_bytes;
        announce();
        save_at_once(saver, slot, size_bytes);
    }
}

int saver_attach(struct scheduler *scheduler, const struct prefill_size *prefill,
                 const struct serve_setup *setup, struct fault *fault)
{
    const struct engine_saving *saving = &setup->options->saving;
    struct cache *cache = scheduler->cache;
    if (!saving->state_dir)
        return 0;
    struct saver *saver =
        calloc(1, sizeof *saver + (size_t)cache->slot_count * sizeof *saver->notes);
    if (!saver)
        return fault_no_memory(fault);
    *saver = (struct saver){
        .scheduler = scheduler,
        .prefill = prefill,
        .cache = cache,
        .store = {.cache = cache,
                  .key = saving->key + sizes_passes_original_context(setup->context),
                  .note_work = setup->note_work},
        .timeout_ms = saving->timeout_ms,
        .bytes_per_ms = FIRST_BYTES_PER_MS,
    };
    state_dir_open(&saver->store.dir, saving);
    scheduler->saver = saver;
    cache->checkpoints.dir = &saver->store.dir;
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
    free(saver);
}
