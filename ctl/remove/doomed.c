#include "ctl/remove/doomed.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "admission/catalog/file_names.h"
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

static bool is_own_file(const cJSON *model, const char *path)
{
    for (const cJSON *file = json_get(model, "files")->child; file; file = file->next) {
        const cJSON *parts = json_get(file, "parts");
        const cJSON *part = NULL;
        cJSON_ArrayForEach (part, parts)
            if (strcmp(json_get_text(part, "path"), path) == 0)
                return true;
    }
    return false;
}

/* Looks one level deeper only in folders that are named after a quantisation. */
static bool find_kin_in(const char *folder, bool descends, const cJSON *model, const char *own_name,
                        char out_name[NAME_MAX + 1])
{
    DIR *listing = opendir(folder);
    bool found = false;
    for (const struct dirent *entry; listing && !found && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        char path[PATH_MAX];
        if (*name == '.' || snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
            continue;
        if (!is_named(name, "*.gguf")) {
            found = descends && file_name_is_quantization_folder(name) &&
                    find_kin_in(path, false, model, own_name, out_name);
        } else if (!is_named(name, PROJECTOR_PATTERN) && !file_name_is_head(name) &&
                   file_names_are_kin(name, own_name) && !is_own_file(model, path)) {
            memcpy(out_name, name, strlen(name) + 1);
            found = true;
        }
    }
    if (listing)
        closedir(listing);
    return found;
}

/* Another quantisation of the model. The daemon cannot tell that it needs the projector or head if
 * it is unfinished, has them turned off, or is another program's. */
static bool find_kin(const cJSON *model, char out_name[NAME_MAX + 1])
{
    const cJSON *parts = json_get(json_get(model, "files")->child, "parts");
    const char *weights_path = json_get_text(cJSON_GetArrayItem(parts, 0), "path");
    char path[PATH_MAX];
    COPY_TEXT(path, weights_path);
    char *folder = dirname(path);
    const char *name = file_path_name(weights_path);
    return find_kin_in(folder, true, model, name, out_name) ||
           (file_name_is_quantization_folder(file_path_name(folder)) &&
            find_kin_in(dirname(folder), true, model, name, out_name));
}

/* False if it goes with the weights. */
static bool explain_keeping(const cJSON *file, const struct stored_part *part, const cJSON *model,
                            bool weights_stay, char *out, size_t out_bytes)
{
    const char *role = json_get_text(file, "role");
    const char *user = surviving_user(file, weights_stay ? NULL : json_get(model, "same_weights"));
    char kin[NAME_MAX + 1];
    if (part->storage == STORAGE_OLLAMA)
        (void)snprintf(out, out_bytes, "it is in an Ollama store");
    else if (strcmp(role, "projector") != 0 && strcmp(role, "head") != 0)
        (void)snprintf(out, out_bytes, "drafts and adapters are not part of the model");
    else if (user)
        (void)snprintf(out, out_bytes, "'%s' uses it too", user);
    else if (weights_stay && part->storage != STORAGE_LINK)
        (void)snprintf(out, out_bytes, "the weights stay");
    else if (find_kin(model, kin))
        (void)snprintf(out, out_bytes, "%s may need it", kin);
    else
        return false;
    return true;
}

static int check_weights_are_its_own(const cJSON *model, const struct stored_part *part,
                                     struct fault *fault)
{
    const char *id = json_get_text(model, "id");
    const char *twin = cJSON_GetStringValue(cJSON_GetArrayItem(json_get(model, "same_weights"), 0));
    if (part->storage == STORAGE_OLLAMA)
        return fault_set(fault, FAULT_INVALID,
                         "'%s' is in an Ollama store, which roomd never changes: use `ollama rm`",
                         id);
    if (twin && cJSON_IsTrue(json_get(model, "is_profile")))
        return fault_set(fault, FAULT_INVALID,
                         "'%s' has the weights of '%s': to be rid of the name, take its section "
                         "out of the settings",
                         id, twin);
    return 0;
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
            if (file == weights && check_weights_are_its_own(model, &part, fault) < 0)
                return -1;
            if (file != weights &&
                explain_keeping(file, &part, model, weights_stay, reason, sizeof reason)) {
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
