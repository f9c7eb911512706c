#include "ctl/remove/doomed.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

enum storage {
    STORAGE_FILE,
    STORAGE_LINK,   /* to a file that is somebody else's */
    STORAGE_HUB,    /* a snapshot's link to its blob, in Hugging Face's cache */
    STORAGE_OLLAMA, /* a blob of an Ollama store */
};

struct stored_part {
    const char *path;
    char target[PATH_MAX];
    char snapshots[PATH_MAX]; /* for STORAGE_HUB */
    enum storage storage;
    int64_t size_bytes;
};

static bool is_in_snapshot(struct stored_part *part)
{
    char folder[PATH_MAX];
    char real_folder[PATH_MAX];
    COPY_TEXT(folder, part->target);
    const char *blobs = dirname(folder);
    if (fnmatch("*/models--*/blobs", blobs, 0) != 0)
        return false;
    int size_bytes = snprintf(part->snapshots, PATH_MAX, "%.*s/snapshots/",
                              (int)(strlen(blobs) - strlen("/blobs")), blobs);
    COPY_TEXT(folder, part->path);
    return realpath(dirname(folder), real_folder) &&
           strncmp(real_folder, part->snapshots, (size_t)size_bytes) == 0;
}

static int locate(const cJSON *listed, struct stored_part *out, struct fault *fault)
{
    struct stat status;
    struct stat own_status;
    *out = (struct stored_part){.path = json_get_text(listed, "path")};
    if (stat(out->path, &status) < 0 || lstat(out->path, &own_status) < 0 ||
        !realpath(out->path, out->target))
        return fault_set(fault, FAULT_SYSTEM, "%s: %s; run this on the daemon's machine%s",
                         out->path, strerror(errno), errno == EACCES ? ", with sudo" : "");
    if (strcmp(file_version(&status).text, json_get_text(listed, "stamp")) != 0)
        return fault_set(fault, FAULT_SYSTEM,
                         "%s is not the file that the daemon has; run this on the daemon's machine",
                         out->path);
    out->size_bytes = status.st_size;
    if (S_ISLNK(own_status.st_mode))
        out->storage = is_in_snapshot(out) ? STORAGE_HUB : STORAGE_LINK;
    /* Both spellings, since people move a store's blobs to another disk and link to them. */
    if (fnmatch("*/blobs/sha256[-:]*", out->path, 0) == 0 ||
        (out->storage == STORAGE_FILE && fnmatch("*/blobs/sha256[-:]*", out->target, 0) == 0))
        out->storage = STORAGE_OLLAMA;
    return 0;
}

static int doom(cJSON *deleted, const char *path, int64_t size_bytes, struct fault *fault)
{
    char folder[PATH_MAX];
    COPY_TEXT(folder, path);
    if (access(dirname(folder), W_OK) < 0)
        return fault_set(fault, FAULT_SYSTEM, "cannot delete %s: %s%s", path, strerror(errno),
                         errno == EACCES ? "; try sudo" : "");
    cJSON *entry = json_append_object(deleted);
    json_add_text(entry, "path", path);
    json_add_int(entry, "size_bytes", size_bytes);
    return 0;
}

/* Each revision that has the same content links to the same blob. */
static int doom_snapshot_links(cJSON *deleted, struct stored_part *part, struct fault *fault)
{
    FTS *walk = fts_open((char *[]){part->snapshots, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return fault_no_memory(fault);
    int result = 0;
    char target[PATH_MAX];
    for (const FTSENT *entry; result == 0 && (entry = fts_read(walk));)
        if (entry->fts_info == FTS_SL && realpath(entry->fts_path, target) &&
            strcmp(target, part->target) == 0)
            result = doom(deleted, entry->fts_path, 0, fault);
    fts_close(walk);
    return result;
}

static int doom_part(cJSON *deleted, struct stored_part *part, struct fault *fault)
{
    if (part->storage != STORAGE_HUB)
        return doom(deleted, part->path, part->storage == STORAGE_LINK ? 0 : part->size_bytes,
                    fault);
    if (doom_snapshot_links(deleted, part, fault) < 0)
        return -1;
    return doom(deleted, part->target, part->size_bytes, fault);
}

static void keep(cJSON *kept, const char *path, const char *reason)
{
    cJSON *entry = json_append_object(kept);
    json_add_text(entry, "path", path);
    json_add_text(entry, "reason", reason);
}

/* A model that uses `file`, and is not among `gone`. */
static const char *surviving_user(const cJSON *file, const cJSON *gone)
{
    const cJSON *users = json_get(file, "shared_with");
    const cJSON *user = NULL;
    cJSON_ArrayForEach (user, users) {
        const cJSON *other = NULL;
        cJSON_ArrayForEach (other, gone)
            if (cJSON_Compare(user, other, true))
                break;
        if (!other)
            return cJSON_IsString(user) ? user->valuestring : "";
    }
    return NULL;
}

/* False if it goes with the weights. */
static bool explain_keeping(const cJSON *file, const struct stored_part *part, const cJSON *weights,
                            bool weights_stay, char *out, size_t out_bytes)
{
    const char *role = json_get_text(file, "role");
    const char *user = surviving_user(file, weights_stay ? NULL : json_get(weights, "shared_with"));
    if (part->storage == STORAGE_OLLAMA)
        (void)snprintf(out, out_bytes, "it is in an Ollama store");
    else if (strcmp(role, "projector") != 0 && strcmp(role, "head") != 0)
        (void)snprintf(out, out_bytes, "drafts and adapters are not part of the model");
    else if (user)
        (void)snprintf(out, out_bytes, "'%s' uses it too", user);
    else if (weights_stay && part->storage != STORAGE_LINK)
        (void)snprintf(out, out_bytes, "the weights stay");
    else
        return false;
    return true;
}

int doomed_list(const cJSON *model, cJSON *deleted, cJSON *kept, struct fault *fault)
{
    const char *id = json_get_text(model, "id");
    const cJSON *weights = cJSON_GetArrayItem(json_get(model, "files"), 0);
    if (!weights)
        return fault_set(fault, FAULT_INVALID,
                         "'%s' is an external engine: take its section out of the settings", id);
    bool weights_stay = false;
    for (const cJSON *file = weights; file; file = file->next) {
        const cJSON *parts = json_get(file, "parts");
        const cJSON *listed = NULL;
        cJSON_ArrayForEach (listed, parts) {
            struct stored_part part;
            char reason[320];
            if (locate(listed, &part, fault) < 0)
                return -1;
            if (file == weights && part.storage == STORAGE_OLLAMA)
                return fault_set(fault, FAULT_INVALID,
                                 "'%s' is in an Ollama store, which roomd never changes: use "
                                 "`ollama rm`",
                                 id);
            if (file != weights &&
                explain_keeping(file, &part, weights, weights_stay, reason, sizeof reason)) {
                keep(kept, part.path, reason);
                continue;
            }
            if (doom_part(deleted, &part, fault) < 0)
                return -1;
            if (part.storage == STORAGE_LINK)
                keep(kept, part.target, "only the link to it goes");
            weights_stay |= file == weights && part.storage == STORAGE_LINK;
        }
    }
    return json_take_failure() ? fault_no_memory(fault) : 0;
}
