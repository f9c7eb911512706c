#include "engine/worker/generate/saver.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/kv/state_dir.h"
#include "engine/worker/kv/state_file.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/llama/time_use.h"

/* A file is written and read whole, so what it gains must also be some part of its length. */
enum {
    /* A shorter conversation is quick to compute again, and gets no file. */
    FILE_LEAST_TOKENS = 256,
    OPENING_TOKENS = 64, /* the least that a restore gains */
    /* The whole file is read, so a restore must also spare this part of its tokens. */
    RESTORE_LEAST_PART = 32,
    /* The whole file is rewritten, so a turn must add this many tokens, and this part of all. */
    NEW_LEAST_TOKENS = 16,
    NEW_LEAST_PART = 128,
    /* A slot that changes hands is saved first if this part of its tokens would be lost. */
    LOST_LEAST_PART = 8,
    /* After a failed save, such as to a full disk. */
    RETRY_AFTER_MS = 60000,
    FIRST_BYTES_PER_MS = 1 << 20,
    TIMED_LEAST_BYTES = 16 << 20,
};

struct saver {
    const struct scheduler *scheduler;
    const struct prefill_size *prefill;
    struct cache *cache;
    void (*note_work)(void);
    struct state_dir dir;
    uint64_t key;
    int64_t timeout_ms;
    double bytes_per_ms; /* of saving */
    int64_t retry_at_ms;
    bool flush;
};

/* The file that lets `run` resume latest. */
struct file_search {
    const struct saver *saver;
    const struct token_run *run;
    int32_t count;
    int32_t least_resumed; /* -1: any file will do; else it must pay to restore it over this */

    struct state_file file; /* open if `resumed` is not 0 */
    char name[STATE_DIR_NAME_BYTES];
    int32_t matched, resumed;
};

static struct state_dir_group group_of(const struct saver *saver, const struct token_run *run)
{
    return (struct state_dir_group){saver->key, token_run_hash(run, OPENING_TOKENS)};
}

static void discard_damaged(const struct saver *saver, const char *name)
{
    log_warn(ENGINE_NOTICE "removing the saved conversation %s: it is damaged or outdated", name);
    state_dir_remove(&saver->dir, name);
}

static int32_t least_gain(int32_t file_tokens)
{
    return MAX(OPENING_TOKENS, file_tokens / RESTORE_LEAST_PART);
}

static bool pays(const struct file_search *search, const struct state_file *file, int32_t resumed)
{
    const struct cache *cache = search->saver->cache;
    int32_t count = file->footer.token_count;
    if (search->least_resumed < 0)
        return true;
    return resumed - search->least_resumed >= least_gain(count) && count <= cache->slot_tokens &&
           (!cache->pool_cells || cache_busy_cells(cache) + count <= cache->pool_cells);
}

static void consider(int dir_fd, const char *name, void *data)
{
    struct file_search *search = data;
    struct state_file file;
    int result = state_file_open(&file, dir_fd, name, search->saver->key);
    if (result == -EBADMSG)
        discard_damaged(search->saver, name);
    if (result < 0)
        return;
    int32_t matched = state_file_match(&file, search->run, search->count);
    int32_t resumed = state_file_resumable(&file, search->saver->cache, matched);
    bool better =
        resumed > search->resumed || (resumed && resumed == search->resumed &&
                                      file.footer.token_count < search->file.footer.token_count);
    if (!better || !pays(search, &file, resumed)) {
        state_file_close(&file);
        return;
    }
    if (search->resumed)
        state_file_close(&search->file);
    search->file = file;
    search->matched = matched;
    search->resumed = resumed;
    COPY_TEXT(search->name, name);
}

static struct file_search find(const struct saver *saver, const struct token_run *run,
                               int32_t count, int32_t least_resumed)
{
    struct file_search search = {saver, run, count, least_resumed, .resumed = 0};
    if (count - MAX(least_resumed, 0) >= OPENING_TOKENS)
        state_dir_visit(&saver->dir, group_of(saver, run), consider, &search);
    return search;
}

static void mark_used(const struct state_file *file)
{
    futimens(file->fd, NULL);
}

static bool is_worth_saving(const struct saver *saver, int32_t index)
{
    const struct slot *slot = &saver->cache->slots[index];
    if (slot->run.count < FILE_LEAST_TOKENS || cache_awaits_copy(saver->cache, index))
        return false;
    struct file_search saved = find(saver, &slot->run, slot->run.count, -1);
    if (!saved.resumed)
        return true;
    /* Of several answers to one prompt, one is enough. */
    bool answered = saved.file.footer.prompt_count >= slot->prompt_count &&
                    saved.matched >= slot->prompt_count &&
                    reuse_continues(slot->prompt_count, saved.resumed);
    bool covered = answered || slot->run.count - saved.resumed <
                                   MAX(NEW_LEAST_TOKENS, slot->run.count / NEW_LEAST_PART);
    if (covered)
        mark_used(&saved.file);
    state_file_close(&saved.file);
    return !covered;
}

struct succession {
    const struct saver *saver;
    const struct slot *slot;
    const struct state_file *successor; /* NULL until it is written */
};

/* An earlier turn's file is the first to give way to its successor, and goes once that is there. */
static void supersede(int dir_fd, const char *name, void *data)
{
    const struct succession *change = data;
    const struct slot *slot = change->slot;
    struct state_file old;
    if (state_file_open(&old, dir_fd, name, change->saver->key) < 0)
        return;
    if (old.footer.prompt_count <= slot->prompt_count &&
        reuse_continues(old.footer.prompt_count,
                        state_file_match(&old, &slot->run, slot->run.count))) {
        if (!change->successor)
            futimens(old.fd, (struct timespec[2]){0});
        else if (old.footer.footer_hash != change->successor->footer.footer_hash)
            unlinkat(dir_fd, name, 0);
    }
    state_file_close(&old);
}

static int write_file(const struct saver *saver, int32_t index, int64_t size_bytes)
{
    struct succession change = {saver, &saver->cache->slots[index], NULL};
    struct state_dir_group group = group_of(saver, &change.slot->run);
    state_dir_visit(&saver->dir, group, supersede, &change);
    struct state_dir_temp temp;
    int result = state_dir_open_temp(&saver->dir, size_bytes, &temp);
    if (result < 0)
        return result;
    struct state_file file;
    result = state_file_write(&file, temp.path, saver->key, saver->cache, index, saver->note_work);
    if (result == 0) {
        result = state_dir_publish(&saver->dir, &temp, group, file.footer.footer_hash);
        change.successor = &file;
        if (result == 0)
            state_dir_visit(&saver->dir, group, supersede, &change);
        if (saver->flush)
            fdatasync(file.fd);
        state_file_close(&file);
    }
    state_dir_close_temp(&temp);
    return result;
}

static double ms_since(int64_t start_us)
{
    return (double)(clock_now_us() - start_us) / 1000;
}

static void report_failure(const struct saver *saver, int32_t slot, int64_t size_bytes, int error)
{
    log_warn(ENGINE_NOTICE "cannot save a conversation of %d tokens (%s) in %s: %s",
             saver->cache->slots[slot].run.count, size_format(size_bytes).text, saver->dir.path,
             error == EDQUOT ? "save_quota has no room for it" : strerror(error));
}

static void save(struct saver *saver, int32_t slot, int64_t size_bytes)
{
    int32_t count = saver->cache->slots[slot].run.count;
    int64_t start_us = clock_now_us();
    enum time_use before = time_use_begin(TIME_USE_SAVES);
    int result = write_file(saver, slot, size_bytes);
    time_use_resume(before);
    if (result < 0) {
        report_failure(saver, slot, size_bytes, -result);
        saver->retry_at_ms = clock_now_ms() + RETRY_AFTER_MS;
        return;
    }
    double took_ms = ms_since(start_us);
    if (size_bytes >= TIMED_LEAST_BYTES)
        saver->bytes_per_ms = (saver->bytes_per_ms + (double)size_bytes / took_ms) / 2;
    log_info(ENGINE_NOTICE "saved a conversation of %d tokens (%s) in %.1f ms", count,
             size_format(size_bytes).text, took_ms);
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

/* An idle slot is about to be cut to `kept` tokens. Small cuts add up against its prompt. */
static void save_before_loss(void *data, int32_t index, int32_t kept)
{
    struct saver *saver = data;
    const struct slot *slot = &saver->cache->slots[index];
    if (MAX(slot->run.count, slot->prompt_count) - kept < least_gain(slot->run.count) ||
        slot->run.count < FILE_LEAST_TOKENS || clock_now_ms() < saver->retry_at_ms)
        return;
    int64_t size_bytes = state_file_size_bytes(saver->cache, index);
    int64_t most_ms =
        MIN(saver->timeout_ms,
            is_streaming(saver->scheduler) ? prefill_size_pause_ms(saver->prefill) : INT_MAX);
    if ((double)size_bytes <= saver->bytes_per_ms * (double)most_ms &&
        is_worth_saving(saver, index))
        save(saver, index, size_bytes);
}

/* Saves the conversation in a slot that `run` will take over, unless it goes on with it. */
static void save_displaced(struct saver *saver, int32_t index, const struct token_run *run,
                           int32_t count)
{
    const struct slot *slot = &saver->cache->slots[index];
    int32_t kept = token_run_common_prefix(&slot->run, run, count);
    if (!reuse_continues(slot->prompt_count, kept) &&
        slot->run.count - kept >= slot->run.count / LOST_LEAST_PART)
        save_before_loss(saver, index, kept);
}

static int restore(struct saver *saver, const struct file_search *found,
                   struct slot_choice *placement, struct fault *fault)
{
    struct cache *cache = saver->cache;
    int32_t slot = placement->slot;
    int64_t start_us = clock_now_us();
    int result = state_file_verify(&found->file, cache, saver->note_work);
    if (result == -EBADMSG)
        discard_damaged(saver, found->name);
    else if (result < 0)
        log_warn(ENGINE_NOTICE "cannot read the saved conversation %s: %s", found->name,
                 strerror(-result));
    if (result < 0)
        return 0;
    double verify_ms = ms_since(start_us);
    if (cache_empty(cache, slot, fault))
        return -1;
    bool has_cells = reuse_free_cells(cache, found->file.footer.token_count);
    start_us = clock_now_us();
    if (!has_cells || !state_file_load(&found->file, cache, slot, found->resumed)) {
        log_warn(ENGINE_NOTICE "libllama could not restore the conversation %s", found->name);
        *placement = reuse_place(cache, found->run, found->count);
        return 0;
    }
    int32_t matched = token_run_common_prefix(&cache->slots[slot].run, found->run, found->matched);
    *placement = (struct slot_choice){slot, slot, cache_resumable(cache, slot, matched),
                                      MAX(matched, placement->matched)};
    log_info(ENGINE_NOTICE "restored %d tokens of a conversation in %.1f ms", placement->reused,
             verify_ms + ms_since(start_us));
    return 0;
}

int saver_prepare(struct saver *saver, const struct sequence *sequence, bool may_restore,
                  struct slot_choice *placement, struct fault *fault)
{
    if (!saver)
        return 0;
    int32_t count = sequence_first_output(sequence);
    struct file_search found =
        find(saver, &sequence->run, may_restore ? count : 0, placement->reused);
    if (found.resumed) /* before the save makes room */
        mark_used(&found.file);
    save_displaced(saver, placement->slot, &sequence->run, count);
    if (!found.resumed)
        return 0;
    enum time_use before = time_use_begin(TIME_USE_RESTORES);
    int result = restore(saver, &found, placement, fault);
    time_use_resume(before);
    state_file_close(&found.file);
    return result;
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
    int64_t left_bytes = saver->dir.quota_bytes;
    for (int32_t slot; (slot = latest_slot(cache)) >= 0; cache_truncate(cache, slot, 0)) {
        if (!is_worth_saving(saver, slot))
            continue;
        int64_t size_bytes = state_file_size_bytes(cache, slot);
        if (size_bytes > left_bytes) {
            report_failure(saver, slot, size_bytes, EDQUOT);
            continue;
        }
        left_bytes -= size_bytes;
        announce();
        save(saver, slot, size_bytes);
    }
}

int saver_attach(struct scheduler *scheduler, const struct prefill_size *prefill,
                 const struct serve_setup *setup, struct fault *fault)
{
    const struct engine_saving *saving = &setup->options->saving;
    if (!saving->state_dir)
        return 0;
    struct saver *saver = malloc(sizeof *saver);
    if (!saver)
        return fault_no_memory(fault);
    *saver = (struct saver){
        .scheduler = scheduler,
        .prefill = prefill,
        .cache = scheduler->cache,
        .note_work = setup->note_work,
        .key = saving->key + sizes_passes_original_context(setup->context),
        .timeout_ms = saving->timeout_ms,
        .bytes_per_ms = FIRST_BYTES_PER_MS,
    };
    state_dir_open(&saver->dir, saving->state_dir, saving->quota_bytes);
    scheduler->saver = saver;
    scheduler->cache->checkpoints.dir = &saver->dir;
    scheduler->cache->before_trim = save_before_loss;
    scheduler->cache->trim_data = saver;
    return 0;
}

void saver_free(struct saver *saver)
{
    if (saver) /* some may be in its folder */
        checkpoints_clear(&saver->cache->checkpoints);
    free(saver);
}
