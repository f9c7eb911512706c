/* The lease file. A renewal is not written: after a restart, each lease has one more ttl. */
#include <limits.h>
#include <string.h>

#include "admission/store/store.h"
#include "base/log.h"

enum {
    LEASE_FORMAT_VERSION = 1
};

static void lease_path(const struct store *store, const char *suffix, char out[PATH_MAX])
{
    (void)snprintf(out, PATH_MAX, "%s/leases.json%s", store->folder, suffix);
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

static int restore(const struct store *store, const cJSON *tree, struct core *core,
                   struct fault *fault)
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
        if (read_lease(object, &lease))
            core_restore_lease(core, &lease);
        else
            result = fault_set(fault, FAULT_BAD_FILE, "a lease in it is damaged");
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
    if (tree ? restore(store, tree, core, &fault) < 0 : fault.kind != FAULT_NOT_FOUND) {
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
    writer_put(store->writer, path, tree);
}
