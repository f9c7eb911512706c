/* The input lists the folders of saved conversations if it starts with LISTING_MARK, and otherwise
 * it is ids.json. Only what is roomd's own is removed, the oldest first and no more than the quota
 * asks. Ids that were read are fit to show, and survive being written. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unictype.h>
#include <unistd.h>
#include <unistr.h>

#include "admission/catalog/catalog.h"
#include "admission/catalog/kept_ids.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "engine/worker/kv/state_dir.h"
#include "tests/fuzz/scratch_folder.h"
#include "tests/support/sandbox.h"

#define GROUP_PREFIX "0000000000000001-0000000000000002-"
#define DRAFT_PREFIX "draft-"

enum {
    LISTING_MARK = '/',
    ENTRIES_MAX = 16,
    FILE_BYTES = 10,
    QUOTA_BYTES = 45,
    DATE_STEP_S = 1 << 26, /* so that a byte spans the dates that a file system can hold */
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

/* ---- ids.json ---- */

static void check_id(const char *id)
{
    if (!*id || strlen(id) >= MODEL_ID_BYTES || u8_check((const uint8_t *)id, strlen(id)))
        abort();
    ucs4_t code = 0;
    for (const uint8_t *at = (const uint8_t *)id; (at = u8_next(&code, at));)
        if (uc_is_cntrl(code))
            abort();
}

static bool holds(const char *name, const struct buf *text)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", scratch_folder, name);
    struct buf found = {0};
    bool is_same = file_read(path, text->size_bytes, &found) == 0 &&
                   found.size_bytes == text->size_bytes &&
                   memcmp(buf_text(&found), buf_text(text), text->size_bytes) == 0;
    buf_free(&found);
    return is_same;
}

static void try_as_ids(const struct buf *text)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/ids.json", scratch_folder);
    sandbox_write(path, buf_text(text), text->size_bytes);
    struct kept_ids ids = {0}, reread = {0};
    kept_ids_read(&ids, scratch_folder);
    bool is_aside = holds("ids.json.unreadable", text);
    if (is_aside == holds("ids.json", text) || (is_aside && ids.count))
        abort();
    size_t count = 0;
    for (struct kept_id at = {0}; kept_ids_next(&ids, &at); count++) {
        check_id(at.id);
        if (!kept_ids_have(&ids, at.id))
            abort();
    }
    kept_ids_write(&ids, scratch_folder);
    kept_ids_read(&reread, scratch_folder);
    if (count != ids.count || !kept_ids_equal(&ids, &reread))
        abort();
    kept_ids_free(&ids);
    kept_ids_free(&reread);
}

/* ---- Saved conversations ---- */

enum entry_kind {
    ENTRY_FILE,
    ENTRY_FOLDER,
    ENTRY_LOCKED_FOLDER,
    ENTRY_LINK,
    ENTRY_KIND_COUNT
};

struct entry {
    enum entry_kind kind;
    bool is_shared; /* else it lies in the key's folder */
    const char *name;
    int64_t used_s;
    int dir_fd, fd;
};

struct listing {
    struct entry entries[ENTRIES_MAX];
    size_t count;
};

/* A line is a byte for the kind and place, a byte for the date, and the name. */
static void add_entry(struct listing *listing, const char *line, int own_fd, int shared_fd)
{
    if (strlen(line) < 3 || strchr(line + 2, '/') || listing->count == ENTRIES_MAX)
        return;
    struct entry entry = {.kind = (uint8_t)line[0] % ENTRY_KIND_COUNT,
                          .is_shared = (uint8_t)line[0] / ENTRY_KIND_COUNT % 2,
                          .used_s = (int64_t)(uint8_t)line[1] * DATE_STEP_S,
                          .name = line + 2,
                          .fd = -1};
    entry.dir_fd = entry.is_shared ? shared_fd : own_fd;
    if (entry.kind == ENTRY_FILE) {
        entry.fd = openat(entry.dir_fd, entry.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (entry.fd < 0)
            return;
        const struct timespec times[] = {{.tv_sec = entry.used_s}, {.tv_sec = entry.used_s}};
        if (ftruncate(entry.fd, FILE_BYTES) < 0 || futimens(entry.fd, times) < 0)
            abort();
    } else if (entry.kind == ENTRY_LINK ? symlinkat("/dev/null", entry.dir_fd, entry.name)
                                        : mkdirat(entry.dir_fd, entry.name, 0700)) {
        return;
    }
    if (entry.kind == ENTRY_LOCKED_FOLDER) {
        entry.fd = openat(entry.dir_fd, entry.name, O_RDONLY | O_CLOEXEC);
        if (flock(entry.fd, LOCK_EX) < 0)
            abort();
    }
    listing->entries[listing->count++] = entry;
}

static bool exists(const struct entry *entry)
{
    struct stat status;
    return fstatat(entry->dir_fd, entry->name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool is_saved_name(const char *name)
{
    size_t name_bytes = strlen(name), suffix_bytes = strlen(".state");
    return name_bytes >= suffix_bytes && name_bytes < STATE_DIR_NAME_BYTES &&
           strcmp(name + name_bytes - suffix_bytes, ".state") == 0 &&
           !text_starts_with(name, DRAFT_PREFIX);
}

static bool is_abandoned(const struct entry *entry)
{
    const char *name = entry->name;
    bool is_key = entry->is_shared && strlen(name) == 16 && !name[strspn(name, "0123456789abcdef")];
    return entry->kind == ENTRY_FOLDER && (is_key || text_starts_with(name, DRAFT_PREFIX));
}

static void check_removals(const struct listing *listing)
{
    int64_t room_bytes = QUOTA_BYTES, saved_count = 0, kept_count = 0;
    int64_t oldest_kept_s = INT64_MAX, newest_removed_s = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const struct entry *entry = &listing->entries[i];
        if (entry->kind == ENTRY_LOCKED_FOLDER && text_starts_with(entry->name, DRAFT_PREFIX)) {
            int64_t reserved_bytes = strtoll(entry->name + strlen(DRAFT_PREFIX), NULL, 10);
            room_bytes -= MIN(MAX(reserved_bytes, 0), QUOTA_BYTES + 1);
        }
        if (entry->kind != ENTRY_FILE || !is_saved_name(entry->name)) {
            if (exists(entry) == is_abandoned(entry))
                abort();
            continue;
        }
        saved_count++;
        if (exists(entry)) {
            kept_count++;
            oldest_kept_s = MIN(oldest_kept_s, entry->used_s);
        } else {
            newest_removed_s = MAX(newest_removed_s, entry->used_s);
        }
    }
    /* Where the drafts alone exceed the quota, no removal would help. */
    int64_t wanted_count = room_bytes < 0 ? saved_count : MIN(saved_count, room_bytes / FILE_BYTES);
    if (kept_count != wanted_count || newest_removed_s > oldest_kept_s)
        abort();
}

static void count_visit(int dir_fd, const char *name, void *count)
{
    (void)dir_fd;
    if (!text_starts_with(name, GROUP_PREFIX) || !is_saved_name(name))
        abort();
    ++*(size_t *)count;
}

static void check_visits(const struct state_dir *dir, const struct listing *listing)
{
    size_t visited_count = 0, wanted_count = 0;
    state_dir_visit(dir, (struct state_dir_group){.key = 1, .opening = 2}, count_visit,
                    &visited_count);
    for (size_t i = 0; i < listing->count; i++) {
        const struct entry *entry = &listing->entries[i];
        wanted_count += !entry->is_shared && text_starts_with(entry->name, GROUP_PREFIX) &&
                        is_saved_name(entry->name) && exists(entry);
    }
    if (visited_count != wanted_count)
        abort();
}

static void try_as_listing(char *lines)
{
    struct engine_saving saving = {
        .state_dir = scratch_folder, .key = 1, .quota_bytes = QUOTA_BYTES};
    int own_fd = state_dir_claim(&saving);
    int shared_fd = openat(own_fd, "..", O_RDONLY | O_CLOEXEC);
    if (shared_fd < 0)
        abort();
    struct listing listing = {0};
    while (lines)
        add_entry(&listing, strsep(&lines, "\n"), own_fd, shared_fd);
    struct state_dir dir;
    state_dir_open(&dir, &saving);
    if (state_dir_is_gone(&saving, own_fd))
        abort();
    check_removals(&listing);
    check_visits(&dir, &listing);
    for (size_t i = 0; i < listing.count; i++)
        if (listing.entries[i].fd >= 0)
            close(listing.entries[i].fd);
    close(shared_fd);
    close(own_fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    static bool is_set_up;
    if (!is_set_up) {
        scratch_make();
        log_set_level(LOG_LEVEL_ERROR);
        is_set_up = true;
    }
    struct buf text = {0};
    buf_add(&text, data, size_bytes);
    if (*buf_text(&text) == LISTING_MARK)
        try_as_listing(text.data + 1);
    else
        try_as_ids(&text);
    buf_free(&text);
    scratch_empty();
    return 0;
}
