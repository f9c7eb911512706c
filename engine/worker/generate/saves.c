#include "engine/worker/generate/saves.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/protocol/model.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/llama/time_use.h"

enum {
    /* After a failed save, such as to a full disk. */
    RETRY_AFTER_MS = 60000,
    FIRST_BYTES_PER_MS = 1 << 20,
    TIMED_LEAST_BYTES = 16 << 20,
    /* A longer conversation is always saved, so that a wrong estimate never costs much. */
    SHORT_TOKENS = 1024,
};

struct slot_note {
    /* Each is the slot's `used_at` when this last happened to it. */
    uint64_t tried_at, warned_at, declined_at;
};

int saves_init(struct saves *saves, struct cache *cache, const struct prefill_size *prefill,
               const struct serve_setup *setup, struct fault *fault)
{
    const struct engine_saving *saving = &setup->options->saving;
    *saves = (struct saves){
        .cache = cache,
        .prefill = prefill,
        .store = {.cache = cache,
                  .key = saving->key + sizes_passes_original_context(setup->context),
                  .note_work = setup->note_work},
        .timeout_ms = saving->timeout_ms,
        .bytes_per_ms = FIRST_BYTES_PER_MS,
        .notes = calloc((size_t)cache->slot_count, sizeof *saves->notes),
    };
    if (!saves->notes)
        return fault_no_memory(fault);
    state_dir_open(&saves->store.dir, saving);
    return 0;
}

void saves_free(struct saves *saves)
{
    free(saves->notes);
}

static double ms_since(int64_t start_us)
{
    return (double)(clock_now_us() - start_us) / 1000;
}

static void report_failure(struct saves *saves, int32_t slot, int64_t size_bytes, const char *why)
{
    saves->notes[slot].warned_at = saves->cache->slots[slot].used_at;
    log_warn(ENGINE_NOTICE "cannot save a conversation of %d tokens (%s) in %s: %s",
             saves->cache->slots[slot].run.count, size_format(size_bytes).text,
             saves->store.dir.path, why);
}

static const char *explain(int error)
{
    return error == EDQUOT ? "save_quota has no room for it" : strerror(error);
}

void save_write(void *data)
{
    struct save *save = data;
    const struct saves *saves = save->saves;
    save->result = state_store_write(&saves->store, save->slot, save->size_bytes, saves->flush);
}

void save_end(const struct save *save, const char *how)
{
    struct saves *saves = save->saves;
    if (save->result < 0) {
        report_failure(saves, save->slot, save->size_bytes, explain(-save->result));
        saves->retry_at_ms = clock_now_ms() + RETRY_AFTER_MS;
        return;
    }
    log_info(ENGINE_NOTICE "saved a conversation of %d tokens (%s) in %.1f ms%s",
             saves->cache->slots[save->slot].run.count, size_format(save->size_bytes).text,
             ms_since(save->start_us), how);
}

static void save_at_once(struct saves *saves, int32_t slot, int64_t size_bytes)
{
    struct save save = {saves, slot, size_bytes, clock_now_us(), 0};
    enum time_use before = time_use_begin(TIME_USE_SAVES);
    save_write(&save);
    time_use_resume(before);
    if (save.result == 0 && size_bytes >= TIMED_LEAST_BYTES)
        saves->bytes_per_ms =
            (saves->bytes_per_ms + (double)size_bytes / ms_since(save.start_us)) / 2;
    save_end(&save, "");
}

/* NULL, or why a save of this size must not begin. */
static const char *objection(const struct saves *saves, int64_t size_bytes, bool pauses_streams)
{
    double expected_ms = (double)size_bytes / saves->bytes_per_ms;
    int32_t max_pause_ms = saves->prefill->max_pause_ms;
    if (clock_now_ms() < saves->retry_at_ms)
        return "a save failed less than a minute ago";
    if (expected_ms > (double)saves->timeout_ms)
        return "it would take longer than save_timeout";
    if (pauses_streams && max_pause_ms && expected_ms > max_pause_ms)
        return "its room is needed now, and answers would wait longer than max_pause";
    return NULL;
}

static double round_trip_ms(const struct saves *saves, int64_t size_bytes)
{
    return 2 * (double)size_bytes / saves->bytes_per_ms;
}

/* A recurrent state makes even a short text's file large. */
static bool is_quicker_to_compute(const struct saves *saves, int32_t slot)
{
    const struct token_run *run = &saves->cache->slots[slot].run;
    if (run->count >= SHORT_TOKENS || run->span_count)
        return false;
    int64_t size_bytes = state_file_size_bytes(saves->cache, slot);
    return size_bytes >= TIMED_LEAST_BYTES &&
           prefill_size_ms(saves->prefill, 0, run->count) < round_trip_ms(saves, size_bytes);
}

static bool awaits_verdict(const struct saves *saves, int32_t slot)
{
    return saves->notes[slot].declined_at != saves->cache->slots[slot].used_at &&
           state_store_lacks(&saves->store, slot);
}

/* As saves_lack, for a slot that is to be saved now. A verdict against a file is logged, and
 * stands until the slot is used again. */
static bool decide_on_file(struct saves *saves, int32_t index)
{
    const struct slot *slot = &saves->cache->slots[index];
    if (!awaits_verdict(saves, index))
        return false;
    if (!is_quicker_to_compute(saves, index))
        return true;
    saves->notes[index].declined_at = slot->used_at;
    log_info(ENGINE_NOTICE
             "not saving a conversation of %d tokens: it is quicker to compute it again",
             slot->run.count);
    return false;
}

bool saves_lack(const struct saves *saves, int32_t slot)
{
    return awaits_verdict(saves, slot) && !is_quicker_to_compute(saves, slot);
}

double saves_round_trip_ms(const struct saves *saves, int32_t slot)
{
    const struct token_run *run = &saves->cache->slots[slot].run;
    return state_store_is_worth_a_file(run) && !is_quicker_to_compute(saves, slot)
               ? round_trip_ms(saves, state_file_size_bytes(saves->cache, slot))
               : prefill_size_ms(saves->prefill, 0, run->count);
}

void saves_write_now(struct saves *saves, int32_t slot, bool pauses_streams)
{
    if (saves->notes[slot].warned_at == saves->cache->slots[slot].used_at ||
        !decide_on_file(saves, slot))
        return;
    int64_t size_bytes = state_file_size_bytes(saves->cache, slot);
    const char *why = objection(saves, size_bytes, pauses_streams);
    if (why)
        report_failure(saves, slot, size_bytes, why);
    else
        save_at_once(saves, slot, size_bytes);
}

bool save_begin(struct save *save, struct saves *saves, int32_t slot)
{
    uint64_t used_at = saves->cache->slots[slot].used_at;
    if (saves->notes[slot].tried_at == used_at || cache_awaits_copy(saves->cache, slot))
        return false;
    saves->notes[slot].tried_at = used_at;
    if (!decide_on_file(saves, slot))
        return false;
    *save =
        (struct save){saves, slot, state_file_size_bytes(saves->cache, slot), clock_now_us(), 0};
    return !objection(saves, save->size_bytes, false);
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

void saves_write_all(struct saves *saves, bool flush, void (*announce)(void))
{
    struct cache *cache = saves->cache;
    saves->flush = flush;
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
    int64_t left_bytes = saves->store.dir.quota_bytes;
    for (int32_t slot; (slot = latest_slot(cache)) >= 0; cache_truncate(cache, slot, 0)) {
        if (!state_store_lacks(&saves->store, slot))
            continue;
        int64_t size_bytes = state_file_size_bytes(cache, slot);
        if (size_bytes > left_bytes) {
            report_failure(saves, slot, size_bytes, explain(EDQUOT));
            continue;
        }
        left_bytes -= size_bytes;
        announce();
        save_at_once(saves, slot, size_bytes);
    }
}
