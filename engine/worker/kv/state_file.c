#include "engine/worker/kv/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/worker/kv/checksum.h"
#include "engine/worker/llama/guard.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/llama/turns.h"

enum {
    LIBLLAMA_HEADER_BYTES = 12,
    MATCH_TOKENS = 2048, /* compared at a time */
};

static int64_t tokens_bytes(int32_t count)
{
    return count * (int64_t)sizeof(llama_token);
}

static int32_t span_count(const struct state_file_footer *footer)
{
    return (int32_t)(footer->section_bytes[STATE_FILE_SPANS] / (int64_t)sizeof(struct media_span));
}

static int64_t body_bytes(const struct state_file_footer *footer)
{
    return state_footer_offset(footer, STATE_FILE_SECTION_COUNT);
}

static int hash_body(const struct state_file *file, const struct cache *cache,
                     void (*note_work)(void), uint64_t *out)
{
    return checksum_file(file->fd, body_bytes(&file->footer), llama_n_threads(cache->context),
                         note_work, out);
}

static struct llama_context *follower_of(const struct cache *cache, int32_t slot)
{
    return cache->follower.catch_up ? cache->follower.catch_up(cache->follower.data, slot) : NULL;
}

/* libllama streams a state only to a file of its own. A mapping takes the follower's with no
 * buffer of that size. */
struct follower_map {
    void *start; /* NULL after a failure */
    size_t mapped_bytes;
    uint8_t *data;
    size_t size_bytes;
};

static struct follower_map map_follower(const struct state_file *file, int protection)
{
    int64_t offset = state_footer_offset(&file->footer, STATE_FILE_FOLLOWER);
    size_t lead_bytes = (size_t)(offset % sysconf(_SC_PAGESIZE));
    size_t size_bytes = (size_t)file->footer.section_bytes[STATE_FILE_FOLLOWER];
    uint8_t *start = mmap(NULL, lead_bytes + size_bytes, protection, MAP_SHARED, file->fd,
                          offset - (int64_t)lead_bytes);
    if (start == MAP_FAILED)
        return (struct follower_map){0};
    return (struct follower_map){start, lead_bytes + size_bytes, start + lead_bytes, size_bytes};
}

static int append_follower(struct state_file *file, const struct cache *cache, int32_t slot)
{
    struct llama_context *follower = follower_of(cache, slot);
    file->footer.section_bytes[STATE_FILE_FOLLOWER] =
        follower ? (int64_t)guard_state_size(follower, slot, 0) : 0;
    if (!file->footer.section_bytes[STATE_FILE_FOLLOWER])
        return 0;
    int error = posix_fallocate(file->fd, state_footer_offset(&file->footer, STATE_FILE_FOLLOWER),
                                file->footer.section_bytes[STATE_FILE_FOLLOWER]);
    if (error)
        return -error;
    struct follower_map map = map_follower(file, PROT_READ | PROT_WRITE);
    if (!map.start)
        return -errno;
    size_t written_bytes = guard_state_get(follower, map.data, map.size_bytes, slot, 0);
    munmap(map.start, map.mapped_bytes);
    return written_bytes == map.size_bytes && lseek(file->fd, 0, SEEK_END) >= 0 ? 0 : -EIO;
}

static void load_follower(const struct state_file *file, const struct cache *cache, int32_t slot)
{
    struct follower_map map = map_follower(file, PROT_READ);
    cache->follower.restore(cache->follower.data, slot, map.data, map.size_bytes);
    if (map.start)
        munmap(map.start, map.mapped_bytes);
}

static struct state_file_footer describe(struct cache *cache, int32_t slot, uint64_t key)
{
    const struct slot *from = &cache->slots[slot];
    struct state_file_footer footer = {.key = key,
                                       .namespace_id = from->run.namespace_id,
                                       .token_count = from->run.count,
                                       .prompt_count = MIN(from->prompt_count, from->run.count)};
    const struct checkpoint *out[STATE_FILE_CHECKPOINTS_MAX];
    size_t count =
        checkpoints_choose(&cache->checkpoints, &from->run, out, STATE_FILE_CHECKPOINTS_MAX);
    for (size_t i = 0; i < count; i++) {
        footer.checkpoint_counts[i] = out[i]->count;
        footer.anchors[i] = out[i]->anchor;
        footer.section_bytes[STATE_FILE_CHECKPOINTS + i] = (int64_t)out[i]->size_bytes;
    }
    footer.section_bytes[STATE_FILE_TOKENS] = tokens_bytes(from->run.count);
    footer.section_bytes[STATE_FILE_SPANS] =
        from->run.span_count * (int64_t)sizeof(struct media_span);
    struct llama_context *follower = follower_of(cache, slot);
    if (follower)
        footer.section_bytes[STATE_FILE_FOLLOWER] = (int64_t)guard_state_size(follower, slot, 0);
    return footer;
}

int64_t state_file_size_bytes(struct cache *cache, int32_t slot)
{
    struct state_file_footer footer = describe(cache, slot, 0);
    footer.section_bytes[STATE_FILE_STATE] =
        LIBLLAMA_HEADER_BYTES + (int64_t)guard_state_size(cache->context, slot, 0);
    return body_bytes(&footer) + (int64_t)sizeof footer;
}

/* Steps in between may have dropped it. */
static int append_checkpoint(struct state_file *file, struct cache *cache, int32_t slot,
                             size_t index)
{
    int32_t *count = &file->footer.checkpoint_counts[index];
    turns_offer();
    const struct checkpoint *checkpoint =
        checkpoints_find(&cache->checkpoints, &cache->slots[slot].run, *count);
    bool kept = checkpoint && checkpoint->count == *count;
    *count = kept ? *count : 0;
    file->footer.section_bytes[STATE_FILE_CHECKPOINTS + index] =
        kept ? (int64_t)checkpoint->size_bytes : 0;
    return kept ? checkpoints_write(checkpoint, file->fd) : 0;
}

static int append_rest(struct state_file *file, struct cache *cache, int32_t slot,
                       void (*note_work)(void))
{
    struct state_file_footer *footer = &file->footer;
    /* libllama does not notice when its last write fails. */
    if (lseek(file->fd, 0, SEEK_END) != footer->section_bytes[STATE_FILE_STATE])
        return -ENOSPC;
    const struct token_run *run = &cache->slots[slot].run;
    int result = 0;
    for (size_t i = 0; i < STATE_FILE_CHECKPOINTS_MAX && footer->checkpoint_counts[i] && !result;
         i++)
        result = append_checkpoint(file, cache, slot, i);
    if (!result)
        result =
            file_write_all(file->fd, run->tokens, (size_t)footer->section_bytes[STATE_FILE_TOKENS]);
    if (!result)
        result =
            file_write_all(file->fd, run->spans, (size_t)footer->section_bytes[STATE_FILE_SPANS]);
    if (!result)
        result = append_follower(file, cache, slot);
    turns_give_back();
    if (!result)
        result = hash_body(file, cache, note_work, &footer->body_hash);
    state_footer_seal(footer);
    return result ? result : file_write_all(file->fd, footer, sizeof *footer);
}

int state_file_write(struct state_file *out, const char *path, uint64_t key, struct cache *cache,
                     int32_t slot, void (*note_work)(void))
{
    out->footer = describe(cache, slot, key);
    errno = 0;
    out->footer.section_bytes[STATE_FILE_STATE] =
        (int64_t)guard_state_save(cache->context, path, slot);
    int error = errno ? errno : EIO;
    malloc_trim(0);
    if (!out->footer.section_bytes[STATE_FILE_STATE])
        return -error;
    out->fd = open(path, O_RDWR | O_CLOEXEC);
    if (out->fd < 0)
        return -errno;
    int result = append_rest(out, cache, slot, note_work);
    if (result < 0)
        state_file_close(out);
    return result;
}

static bool read_at(const struct state_file *file, void *out, int64_t size_bytes, int64_t offset)
{
    return pread(file->fd, out, (size_t)size_bytes, offset) == size_bytes;
}

static bool read_section(const struct state_file *file, size_t section, void *out)
{
    return read_at(file, out, file->footer.section_bytes[section],
                   state_footer_offset(&file->footer, section));
}

static bool read_footer(struct state_file *file, uint64_t key)
{
    struct state_file_footer *footer = &file->footer;
    int64_t offset = lseek(file->fd, 0, SEEK_END) - (int64_t)sizeof *footer;
    return read_at(file, footer, sizeof *footer, offset) &&
           state_footer_is_sound(footer, key, offset);
}

int state_file_open(struct state_file *out, int folder_fd, const char *name, uint64_t key)
{
    out->fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (out->fd < 0)
        return -errno;
    if (read_footer(out, key))
        return 0;
    state_file_close(out);
    return -EBADMSG;
}

static int32_t match_tokens(const struct state_file *file, const llama_token *tokens, int32_t count)
{
    llama_token saved[MATCH_TOKENS];
    int32_t most = MIN(count, file->footer.token_count), matched = 0;
    for (int32_t same = MATCH_TOKENS; same == MATCH_TOKENS; matched += same) {
        int32_t part = MIN(most - matched, MATCH_TOKENS);
        if (!read_at(file, saved, tokens_bytes(part),
                     state_footer_offset(&file->footer, STATE_FILE_TOKENS) + tokens_bytes(matched)))
            break;
        same = token_run_equal_tokens(saved, tokens + matched, part);
    }
    return matched;
}

int32_t state_file_match(const struct state_file *file, const struct token_run *run, int32_t count)
{
    /* Spans that cannot be read match none. */
    struct token_run saved = {.namespace_id = file->footer.namespace_id};
    if (run->span_count && span_count(&file->footer))
        saved.spans = malloc((size_t)file->footer.section_bytes[STATE_FILE_SPANS]);
    if (saved.spans && read_section(file, STATE_FILE_SPANS, saved.spans))
        saved.span_count = span_count(&file->footer);
    int32_t matched = token_run_equal_media(run, &saved, match_tokens(file, run->tokens, count));
    free(saved.spans);
    return matched;
}

int32_t state_file_resumable(const struct state_file *file, const struct cache *cache,
                             int32_t matched)
{
    const struct state_file_footer *footer = &file->footer;
    if (cache_rewinds_freely(cache) || matched == footer->token_count)
        return matched;
    int32_t count = 0;
    for (size_t i = 0; i < STATE_FILE_CHECKPOINTS_MAX; i++)
        if (footer->checkpoint_counts[i] <= matched)
            count = MAX(count, footer->checkpoint_counts[i]);
    return count;
}

int state_file_verify(const struct state_file *file, const struct cache *cache,
                      void (*note_work)(void))
{
    uint64_t hash = 0;
    int result = hash_body(file, cache, note_work, &hash);
    return result == 0 && hash != file->footer.body_hash ? -EBADMSG : result;
}

struct checkpoint_source {
    const struct state_file *file;
    size_t section;
};

static bool read_checkpoint(uint8_t *out, size_t size_bytes, void *data)
{
    const struct checkpoint_source *source = data;
    (void)size_bytes;
    return read_section(source->file, source->section, out);
}

static void load_checkpoint(const struct state_file *file, struct cache *cache, int32_t slot,
                            size_t index)
{
    const struct state_file_footer *footer = &file->footer;
    struct checkpoint_source source = {file, STATE_FILE_CHECKPOINTS + index};
    turns_offer();
    checkpoints_add(&cache->checkpoints, &cache->slots[slot].run, footer->checkpoint_counts[index],
                    footer->anchors[index], (size_t)footer->section_bytes[source.section],
                    read_checkpoint, &source);
}

/* Each may push out those before it, so the one that is needed now goes in last. */
static void load_checkpoints(const struct state_file *file, struct cache *cache, int32_t slot,
                             int32_t wanted)
{
    for (int needed = 0; needed < 2; needed++)
        for (size_t i = STATE_FILE_CHECKPOINTS_MAX; i-- > 0;)
            if ((file->footer.checkpoint_counts[i] == wanted) == needed)
                load_checkpoint(file, cache, slot, i);
}

bool state_file_load(const struct state_file *file, struct cache *cache, int32_t slot,
                     int32_t wanted)
{
    const struct state_file_footer *footer = &file->footer;
    /* The very file that was verified, though another engine may have removed it since. */
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    struct token_run run = cache->slots[slot].run;
    run.count = footer->token_count;
    run.span_count = span_count(footer);
    run.namespace_id = footer->namespace_id;
    bool loaded =
        read_section(file, STATE_FILE_TOKENS, run.tokens) &&
        read_section(file, STATE_FILE_SPANS, run.spans) &&
        guard_state_load(cache->context, path, slot, sizes_unbroken_cells(cache->context)) ==
            (size_t)footer->section_bytes[STATE_FILE_STATE];
    malloc_trim(0);
    if (!loaded) {
        cache_truncate(cache, slot, 0);
        return false;
    }
    cache_adopt(cache, slot, &run, footer->prompt_count);
    if (cache->follower.restore)
        load_follower(file, cache, slot);
    load_checkpoints(file, cache, slot, wanted);
    return true;
}

void state_file_close(const struct state_file *file)
{
    close(file->fd);
}
