#include "admission/catalog/kept_ids.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "admission/catalog/catalog.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

#define IDS_FILE "%s/ids.json"
#define ASIDE_SUFFIX ".unreadable"

enum {
    IDS_FORMAT_VERSION = 1,
    KEPT_IDS_MAX = 2 * SCAN_MODELS_MAX,
    IDS_FILE_MAX_BYTES = KEPT_IDS_MAX * (2 * MODEL_ID_BYTES + 64),
};

uint64_t kept_ids_origin(const struct found_file *file)
{
    const char *place = *file->revision_path ? file->label : file->path;
    return XXH3_64bits(place, strlen(place));
}

bool kept_ids_next(const struct kept_ids *ids, struct kept_id *at)
{
    const char *first = buf_text(&ids->records);
    const char *record = at->id ? strchr(at->id, '\0') + 1 : first;
    if (ids->records.failed || record == first + ids->records.size_bytes)
        return false;
    memcpy(&at->origin, record, sizeof at->origin);
    at->id = record + sizeof at->origin;
    return true;
}

void kept_ids_add(struct kept_ids *ids, uint64_t origin, const char *id)
{
    if (ids->count == KEPT_IDS_MAX)
        return;
    ids->count++;
    buf_add(&ids->records, &origin, sizeof origin);
    buf_add(&ids->records, id, strlen(id) + 1);
}

bool kept_ids_have(const struct kept_ids *ids, const char *id)
{
    for (struct kept_id at = {0}; kept_ids_next(ids, &at);)
        if (strcasecmp(at.id, id) == 0)
            return true;
    return false;
}

bool kept_ids_equal(const struct kept_ids *one, const struct kept_ids *other)
{
    size_t size_bytes = one->records.size_bytes;
    return size_bytes == other->records.size_bytes &&
           memcmp(buf_text(&one->records), buf_text(&other->records), size_bytes) == 0;
}

void kept_ids_free(struct kept_ids *ids)
{
    buf_free(&ids->records);
    ids->count = 0;
}

static int read_records(const cJSON *tree, struct kept_ids *out, struct fault *fault)
{
    int64_t version = 0;
    if (!json_get_count(tree, "version", &version) || version != IDS_FORMAT_VERSION)
        return fault_set(fault, FAULT_BAD_FILE, "it is not of version %d", IDS_FORMAT_VERSION);
    const cJSON *records = json_get(tree, "models");
    if (!cJSON_IsArray(records))
        return fault_set(fault, FAULT_BAD_FILE, "it has no list of models");
    const cJSON *record = NULL;
    cJSON_ArrayForEach (record, records) {
        char id[MODEL_ID_BYTES];
        COPY_TEXT(id, json_get_text(record, "id"));
        text_flatten(id);
        if (*id)
            kept_ids_add(out, strtoull(json_get_text(record, "origin"), NULL, 16), id);
    }
    return 0;
}

/* The next write would replace it, and it may be a later release's. */
static void put_aside(const char *path, const struct fault *cause)
{
    char aside[PATH_MAX + sizeof ASIDE_SUFFIX];
    (void)snprintf(aside, sizeof aside, "%s" ASIDE_SUFFIX, path);
    bool is_moved = rename(path, aside) == 0;
    log_warn("cannot use %s, so models of the same name may get other ids: %s%s%s", path,
             cause->message, is_moved ? ". It is kept as " : "", is_moved ? aside : "");
}

void kept_ids_read(struct kept_ids *out, const char *state_dir)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, IDS_FILE, state_dir);
    struct buf text = {0};
    struct fault fault;
    int result = file_read(path, IDS_FILE_MAX_BYTES, &text);
    if (result < 0)
        fault_set(&fault, FAULT_SYSTEM, "%s", strerror(-result));
    cJSON *tree = result < 0 ? NULL : json_parse(buf_text(&text), text.size_bytes, &fault);
    if (result != -ENOENT && result != -ENOTDIR && (!tree || read_records(tree, out, &fault) < 0))
        put_aside(path, &fault);
    cJSON_Delete(tree);
    buf_free(&text);
}

void kept_ids_write(const struct kept_ids *ids, const char *state_dir)
{
    cJSON *tree = cJSON_CreateObject();
    json_add_int(tree, "version", IDS_FORMAT_VERSION);
    cJSON *records = cJSON_AddArrayToObject(tree, "models");
    for (struct kept_id at = {0}; kept_ids_next(ids, &at);) {
        char origin[17];
        (void)snprintf(origin, sizeof origin, "%016" PRIx64, at.origin);
        cJSON *record = json_append_object(records);
        json_add_text(record, "id", at.id);
        json_add_text(record, "origin", origin);
    }
    struct buf text = {0};
    json_print(tree, &text);
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, IDS_FILE, state_dir);
    int result = text.failed ? -ENOMEM : file_make_folders(state_dir);
    if (result == 0)
        result = file_replace(path, text.data, text.size_bytes);
    if (result < 0)
        log_warn("cannot write %s, so the models' ids may not outlast this run: %s", path,
                 strerror(-result));
    buf_free(&text);
}
