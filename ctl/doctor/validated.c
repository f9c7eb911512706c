/* Whether the running libllama and ROCm are those that last passed scripts/hw-gate. It leaves
 * validated/BACKEND.json in a state folder; docs/strix-halo.md has the format. */
#include <stdlib.h>
#include <string.h>

#include "ctl/doctor/checkup.h"

#define RUN_THE_GATE "run scripts/hw-gate in roomd's source folder"

enum {
    RECORD_VERSION = 1,
    VERSION_BYTES = 128,
};

static void add_versions(struct checkup *checkup)
{
    const struct engine_device *device = &checkup->device;
    char libllama[VERSION_BYTES] = "";
    char ggml[VERSION_BYTES] = "";
    (void)sscanf(device->runtime, "libllama %127[^,]", libllama);
    (void)sscanf(device->rpc_runtime, "ggml %127[^\n]", ggml);
    json_add_text(checkup->versions, "libllama", libllama);
    json_add_text(checkup->versions, "ggml", ggml);
    json_add_text(checkup->versions, "rocm",
                  device->backend == ENGINE_BACKEND_HIP ? checkup->rocm_version : NULL);
}

/* NULL if there is none, or one that this release cannot read. */
static cJSON *read_record(const char *state_dir, const char *backend)
{
    char name[64];
    struct buf text = {0};
    struct fault fault;
    (void)snprintf(name, sizeof name, "validated/%s.json", backend);
    cJSON *record = source_load(&text, state_dir, name) == READING_OK
                        ? json_parse(buf_text(&text), text.size_bytes, &fault)
                        : NULL;
    buf_free(&text);
    int64_t version = 0;
    if (json_to_int(json_get(record, "version"), &version) && version == RECORD_VERSION)
        return record;
    cJSON_Delete(record);
    return NULL;
}

static void list_changes(const cJSON *running, const cJSON *record, struct buf *out)
{
    const cJSON *entry = NULL;
    cJSON_ArrayForEach (entry, running) {
        const char *now = json_get_text(running, entry->string);
        const char *then = json_get_text(json_get(record, "versions"), entry->string);
        if (strcmp(now, then) != 0)
            buf_printf(out, "%s%s is %s, and was %s", out->size_bytes ? "; " : "", entry->string,
                       *now ? now : "unknown", *then ? then : "unknown");
    }
}

/* The gate runs as a person, who cannot write to the service's state folder. */
static void find_own_state_dir(char out[PATH_MAX])
{
    const char *xdg = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");
    const char *sudoer = getenv("SUDO_USER");
    struct passwd entry;
    struct passwd *found = NULL;
    char strings[4 * PATH_MAX]; /* getpwnam's own storage holds checkup->account */
    if (sudoer && getpwnam_r(sudoer, &entry, strings, sizeof strings, &found) == 0 && found)
        home = found->pw_dir;
    if (xdg && *xdg == '/')
        source_path(out, "%s/roomd", xdg);
    else
        source_path(out, "%s/.local/state/roomd", home ? home : "");
}

void check_validated(struct checkup *checkup)
{
    enum engine_backend chosen = checkup->device.backend;
    if (chosen == ENGINE_BACKEND_AUTO)
        return;
    add_versions(checkup);
    const char *backend = engine_backend_name(chosen);
    char own_dir[PATH_MAX];
    find_own_state_dir(own_dir);
    const char *const folders[] = {own_dir, checkup->config->state_dir};
    struct buf changes = {0};
    bool matched = false;
    for (size_t i = 0; i < COUNT_OF(folders) && !matched; i++) {
        cJSON *record = read_record(folders[i], backend);
        if (!record)
            continue;
        buf_truncate(&changes, 0);
        list_changes(checkup->versions, record, &changes);
        matched = !changes.size_bytes && !changes.failed;
        if (matched)
            checkup_add(checkup, FINDING_OK, "validated", NULL,
                        "this runtime passed the hardware gate on %s, on %s", backend,
                        json_get_text(record, "date"));
        cJSON_Delete(record);
    }
    if (!matched && changes.size_bytes)
        checkup_add(checkup, FINDING_PROBLEM, "validated", RUN_THE_GATE,
                    "the runtime has changed since it passed the hardware gate on %s: %s", backend,
                    buf_text(&changes));
    else if (!matched && chosen != ENGINE_BACKEND_CPU)
        checkup_add(checkup, FINDING_NOTE, "validated", RUN_THE_GATE,
                    "no runtime is known to have passed the hardware gate on %s", backend);
    buf_free(&changes);
}
