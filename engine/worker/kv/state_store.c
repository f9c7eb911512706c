#include "engine/worker/kv/state_store.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/llama/turns.h"

/* A file is written and read whole, so what it gains must also be some part of its length. */
enum {
    TEXT_LEAST_TOKENS = 256,
    OPENING_TOKENS = 64, /* the least that a restore gains */
    /* The whole file is read, so a restore must also spare this part of its tokens. */
    RESTORE_LEAST_PART = 32,
    /* The whole file is rewritten, so a turn must add this many tokens, and this part of all. */
    NEW_LEAST_TOKENS = 16,
    NEW_LEAST_PART = 128,
};

struct file_search {
    const struct state_store *store;
    const struct token_run *run;
    int32_t count;
    int32_t least_resumed; /* -1: any file will do; else it must pay to restore it over this */
    struct state_match best;
};

static struct state_dir_group group_of(const struct state_store *store, const struct token_run *run)
{
    return (struct state_dir_group){store->key, token_run_hash(run, OPENING_TOKENS)};
}

void state_store_discard(const struct state_store *store, const char *damaged_name)
{
    log_warn(ENGINE_NOTICE "removing the saved conversation %s: it is damaged or outdated",
             damaged_name);
    state_dir_remove(&store->dir, damaged_name);
}

bool state_store_is_worth_a_file(const struct token_run *run)
{
    return run->count >= (run->span_count ? OPENING_TOKENS : TEXT_LEAST_TOKENS);
}

int32_t state_store_least_gain(int32_t file_tokens)
{
    return MAX(OPENING_TOKENS, file_tokens / RESTORE_LEAST_PART);
}

static bool pays(const struct file_search *search, const struct state_file *file, int32_t resumed)
{
    const struct cache *cache = search->store->cache;
    int32_t count = file->footer.token_count;
    if (search->least_resumed < 0)
        return true;
    return resumed - search->least_resumed >= state_store_least_gain(count) &&
           count <= cache->slot_tokens;
}

static void consider(int dir_fd, const char *name, void *data)
{
    struct file_search *search = data;
    struct state_file file;
    int result = state_file_open(&file, dir_fd, name, search->store->key);
    if (result == -EBADMSG)
        state_store_discard(search->store, name);
    if (result < 0)
        return;
    int32_t matched = state_file_match(&file, search->run, search->count);
    int32_t resumed = state_file_resumable(&file, search->store->cache, matched);
    enum engine_kinship kinship =
        reuse_kinship(search->count, matched, file.footer.token_count, file.footer.prompt_count);
    reuse_compare(&search->best.nearest, (struct engine_nearest){kinship, matched, true});
    bool better = resumed > search->best.resumed ||
                  (resumed && resumed == search->best.resumed &&
                   file.footer.token_count < search->best.file.footer.token_count);
    if (!better || !pays(search, &file, resumed)) {
        state_file_close(&file);
        return;
    }
    if (search->best.resumed)
        state_file_close(&search->best.file);
    search->best.file = file;
    search->best.matched = matched;
    search->best.resumed = resumed;
    COPY_TEXT(search->best.name, name);
}

static struct state_match find(const struct state_store *store, const struct token_run *run,
                               int32_t count, int32_t least_resumed)
{
    struct file_search search = {store, run, count, least_resumed, .best.resumed = 0};
    if (count - MAX(least_resumed, 0) >= OPENING_TOKENS)
        state_dir_visit(&store->dir, group_of(store, run), consider, &search);
    return search.best;
}

static void mark_used(const struct state_file *file)
{
    futimens(file->fd, NULL);
}

struct state_match state_store_find(const struct state_store *store, const struct token_run *run,
                                    int32_t count, int32_t held)
{
    struct state_match found = find(store, run, count, held);
    if (found.resumed)
        mark_used(&found.file);
    return found;
}

bool state_store_lacks(const struct state_store *store, int32_t slot)
{
    const struct slot *held = &store->cache->slots[slot];
    if (!state_store_is_worth_a_file(&held->run) || cache_awaits_copy(store->cache, slot))
        return false;
    struct state_match saved = find(store, &held->run, held->run.count, -1);
    if (!saved.resumed)
        return true;
    /* Of several answers to one prompt, one is enough. */
    bool answered = saved.file.footer.prompt_count >= held->prompt_count &&
                    saved.matched >= held->prompt_count &&
                    reuse_continues(held->prompt_count, saved.resumed);
    bool covered = answered || held->run.count - saved.resumed <
                                   MAX(NEW_LEAST_TOKENS, held->run.count / NEW_LEAST_PART);
    if (covered)
        mark_used(&saved.file);
    state_file_close(&saved.file);
    return !covered;
}

struct succession {
    const struct state_store *store;
    const struct slot *slot;
    const struct state_file *successor; /* NULL until it is written */
};

/* An earlier turn's file is the first to give way to its successor, and goes once that is there. */
static void supersede(int dir_fd, const char *name, void *data)
{
    const struct succession *change = data;
    const struct slot *slot = change->slot;
    struct state_file old;
    if (state_file_open(&old, dir_fd, name, change->store->key) < 0)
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

int state_store_write(const struct state_store *store, int32_t slot, int64_t size_bytes, bool flush)
{
    struct succession change = {store, &store->cache->slots[slot], NULL};
    struct state_dir_group group = group_of(store, &change.slot->run);
    state_dir_visit(&store->dir, group, supersede, &change);
    struct state_dir_temp temp;
    int result = state_dir_open_temp(&store->dir, size_bytes, &temp);
    if (result < 0)
        return result;
    struct state_file file;
    turns_take();
    result = state_file_write(&file, temp.path, store->key, store->cache, slot, store->note_work);
    turns_give_back();
    if (result == 0) {
        result = state_dir_publish(&store->dir, &temp, group, file.footer.footer_hash);
        change.successor = &file;
        if (result == 0)
            state_dir_visit(&store->dir, group, supersede, &change);
        if (flush)
            fdatasync(file.fd);
        state_file_close(&file);
    }
    state_dir_close_temp(&temp);
    return result;
}
