/* The lease file. A renewal is not written: after a restart, each lease has one more ttl.
 * While the file cannot be replaced, each lease in it that has ended gets an empty file as its
 * mark, for which even a full disk has room. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "admission/store/store.h"
#include "base/log.h"
#include "base/text.h"

#define LEASE_FILE "leases.json"
#define ENDED_MARK ".ended-"

enum {
    LEASE_FORMAT_VERSION = 1,
    MARK_PATH_BYTES = PATH_MAX + sizeof ENDED_MARK + 16,
};

static void lease_path(const struct store *store, const char *suffix, char out[PATH_MAX])
{
    (void)snprintf(out, PATH_MAX, "%s/" LEASE_FILE "%s", store->folder, suffix);
}

static void mark_path(const char *path, const char *id, char out[MARK_PATH_BYTES])
{
    (void)snprintf(out, MARK_PATH_BYTES, "%s" ENDED_MARK "%016" PRIx64, path,
                   (uint64_t)XXH3_64bits(id, strlen(id)));
}

static bool has_ended(const char *path, const char *id)
{
    char mark[MARK_PATH_BYTES];
    mark_path(path, id, mark);
    return access(mark, F_OK) == 0;
}

static bool lists(const cJSON *tree, const char *id)
{
    const cJSON *leases = json_get(tree, "leases");
    const cJSON *lease;
    cJSON_ArrayForEach (lease, leases) {
        const char *listed = json_get_string(lease, "id");
        if (listed && strcmp(listed, id) == 0)
            return true;
    }
    return false;
}

static void mark_ended(const char *path, const struct buf *unwritten)
{
    struct fault fault;
    cJSON *current = json_parse(unwritten->data, unwritten->size_bytes, &fault);
    cJSON *stored = current ? store_read_json(path, &fault) : NULL;
    const cJSON *leases = json_get(stored, "leases");
    const cJSON *lease;
    cJSON_ArrayForEach (lease, leases) {
        const char *id = json_get_string(lease, "id");
        if (!id || lists(current, id))
            continue;
        char mark[MARK_PATH_BYTES];
        mark_path(path, id, mark);
        int fd = open(mark, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd >= 0)
            close(fd);
    }
    cJSON_Delete(stored);
    cJSON_Delete(current);
}

static void remove_marks(const char *path)
{
    char copy[PATH_MAX];
    COPY_TEXT(copy, path);
    DIR *folder = opendir(dirname(copy));
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (text_starts_with(entry->d_name, LEASE_FILE ENDED_MARK))
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

static void keep_marks(const char *path, const struct buf *text, bool written)
{
    if (written)
        remove_marks(path);
    else
        mark_ended(path, text);
}

static bool read_lease(const cJSON *object, struct lease_request *out)
{
    const char *id = json_get_string(object, "id");
    const char *name = json_get_string(object, "name");
    if (!id || !name || strlen(id) >= sizeof out->id || strlen(name) >= sizeof out->name)
        return false;
    COPY_TEXT(out->id, id);
    COPY_TEXT(out->name, name);
    return json_get_count(object, "device_bytes", &out->device_bytes) &&
           json_get_count(object, "host_bytes", &out->host_bytes) &&
           json_get_count(object, "held_device_bytes", &out->held_device_bytes) &&
           json_get_count(object, "held_host_bytes", &out->held_host_bytes) &&
           json_get_count(object, "ttl_ms", &out->ttl_ms);
}

static int restore(const struct store *store, const char *path, const cJSON *tree,
                   struct core *core, struct fault *fault)
{
    int64_t version = 0;
    const cJSON *leases = json_get(tree, "leases");
    const char *boot_id = json_get_string(tree, "boot_id");
    if (json_get_count(tree, "version", &version) && version > LEASE_FORMAT_VERSION)
        return fault_set(fault, FAULT_BAD_FILE, "a newer roomd wrote it");
    if (version != LEASE_FORMAT_VERSION || !cJSON_IsArray(leases) || !boot_id)
        return fault_set(fault, FAULT_BAD_FILE, "it is no lease file");
    if (strcmp(boot_id, store->boot_id) != 0)
        return 0; /* No holder outlives a boot. */
    int result = 0;
    const cJSON *object;
    cJSON_ArrayForEach (object, leases) {
        struct lease_request lease = {0};
        if (!read_lease(object, &lease))
            result = fault_set(fault, FAULT_BAD_FILE, "a lease in it is damaged");
        else if (!has_ended(path, lease.id))
            core_restore_lease(core, &lease);
    }
    return result;
}

void store_restore_leases(struct store *store, struct core *core)
{
    if (!store->keeps_leases)
        return;
    char path[PATH_MAX];
    lease_path(store, "", path);
    struct fault fault = {0};
    cJSON *tree = store_read_json(path, &fault);
    if (tree ? restore(store, path, tree, core, &fault) < 0 : fault.kind != FAULT_NOT_FOUND) {
        char aside[PATH_MAX];
        lease_path(store, ".unreadable", aside);
        store->keeps_leases = rename(path, aside) == 0;
        log_warn("cannot restore all of %s: %s. It is kept as %s", path, fault.message,
                 store->keeps_leases ? aside : "it is");
        store_put_leases(store, core);
    }
    cJSON_Delete(tree);
}

void store_put_leases(struct store *store, const struct core *core)
{
    if (!store->keeps_leases)
        return;
    cJSON *tree = cJSON_CreateObject();
    json_add_int(tree, "version", LEASE_FORMAT_VERSION);
    json_add_text(tree, "boot_id", store->boot_id);
    cJSON *leases = cJSON_AddArrayToObject(tree, "leases");
    for (size_t i = 0; i < core->holder_count; i++) {
        const struct holder *holder = core->holders[i];
        /* An RPC server dies with the daemon, and what it held is lost. */
        if (holder->kind != HOLDER_LEASE)
            continue;
        /* Spelled out here, so that a change to the API's answer cannot change the format. */
        cJSON *object = json_append_object(leases);
        json_add_text(object, "id", holder->lease.id);
        json_add_text(object, "name", holder->lease.name);
        json_add_int(object, "ttl_ms", holder->lease.ttl_ms);
        json_add_int(object, "device_bytes", holder->need.device_bytes);
        json_add_int(object, "host_bytes", holder->need.host_bytes);
        json_add_int(object, "held_device_bytes", holder->reported.device_bytes);
        json_add_int(object, "held_host_bytes", holder->reported.host_bytes);
    }
    char path[PATH_MAX];
    lease_path(store, "", path);
    writer_put(store->writer, path, tree, keep_marks);
}
