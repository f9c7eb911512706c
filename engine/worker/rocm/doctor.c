/* `roomd-engine --doctor`: the facts that only ROCm and ggml can give. roomctl judges them.
 *
 * Before each step that could crash or hang, it writes all that it knows as one line of JSON, with
 * the step's name in "step". The last line has no "step". */
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "engine/worker/llama/backend.h"
#include "engine/worker/rocm/hip.h"
#include "engine/worker/rocm/targets.h"

#define TRIAL_BYTES ((size_t)(4 * MIB))

static void publish(const cJSON *facts, const char *step)
{
    struct buf line = {0};
    cJSON *copy = cJSON_Duplicate(facts, true);
    if (step)
        json_add_text(copy, "step", step);
    json_print(copy, &line);
    if (!line.failed) {
        text_scrub(line.data);
        printf("\n%s\n", line.data); /* a library may have left a line open */
    }
    fflush(stdout);
    buf_free(&line);
}

/* A backend that does not load is still searched for its targets: they may be the reason. */
static void add_backend(cJSON *facts)
{
    struct fault fault = {0};
    (void)backend_open(ENGINE_BACKEND_HIP, "", &fault);
    const char *loaded = library_loaded_path(HIP_BACKEND_FILE);
    const char *folder = getenv("ROOMD_BACKEND_DIR");
    char path[PATH_MAX] = "";
    if (loaded)
        COPY_TEXT(path, loaded);
    else if (folder && folder[0])
        (void)snprintf(path, sizeof path, "%s/" HIP_BACKEND_FILE ".so", folder);
    cJSON *backend = cJSON_AddObjectToObject(facts, "backend");
    json_add_text(backend, "path", access(path, F_OK) == 0 ? path : NULL);
    json_add_text(backend, "error", loaded || !fault.kind ? NULL : fault.message);
    targets_list(path, cJSON_AddArrayToObject(backend, "targets"));
}

static void add_agents(cJSON *facts)
{
    struct rocm_agents agents;
    rocm_list_agents(&agents);
    cJSON *hsa = cJSON_AddObjectToObject(facts, "hsa");
    json_add_text(hsa, "error", agents.count ? NULL : agents.reason);
    cJSON *list = cJSON_AddArrayToObject(hsa, "gpus");
    for (size_t i = 0; i < agents.count; i++) {
        cJSON *agent = json_append_object(list);
        json_add_text(agent, "pci", agents.items[i].pci);
        json_add_text(agent, "architecture", agents.items[i].architecture);
        json_add_int(agent, "pool_bytes", agents.items[i].pool_bytes);
        json_add_int(agent, "available_bytes", agents.items[i].available_bytes);
    }
}

static void try_allocations(const struct hip_api *hip, int ordinal, cJSON *facts, cJSON *device)
{
    void *memory = NULL;
    publish(facts, "hipMalloc");
    const char *error = hip_take_error(hip, hip->hipSetDevice(ordinal));
    if (!error)
        error = hip_take_error(hip, hip->hipMalloc(&memory, TRIAL_BYTES));
    if (!error)
        error = hip_take_error(hip, hip->hipFree(memory));
    json_add_text(device, "hipMalloc", error ? error : "ok");

    publish(facts, "hipMallocManaged");
    error = hip_take_error(hip, hip->hipMallocManaged(&memory, TRIAL_BYTES, hipMemAttachGlobal));
    if (!error) {
        /* Only a hint: the memory is good without it. */
        const char *refusal = hip_take_error(
            hip, hip->hipMemAdvise(memory, TRIAL_BYTES, hipMemAdviseSetCoarseGrain, ordinal));
        json_add_text(device, "hipMemAdviseSetCoarseGrain", refusal ? refusal : "ok");
        error = hip_take_error(hip, hip->hipFree(memory));
    }
    json_add_text(device, "hipMallocManaged", error ? error : "ok");
}

static void add_devices(cJSON *facts)
{
    struct rocm_devices devices;
    rocm_list_devices(&devices);
    cJSON *hip = cJSON_AddObjectToObject(facts, "hip");
    json_add_text(hip, "error", devices.count ? NULL : devices.reason);
    json_add_int(hip, "major", ROCM_MAJOR(devices.runtime_version));
    json_add_int(hip, "minor", ROCM_MINOR(devices.runtime_version));
    json_add_int(hip, "patch", ROCM_PATCH(devices.runtime_version));
    cJSON *list = cJSON_AddArrayToObject(hip, "gpus");
    for (size_t i = 0; i < devices.count; i++) {
        cJSON *device = json_append_object(list);
        json_add_text(device, "pci", devices.items[i].pci);
        json_add_int(device, "total_bytes", devices.items[i].total_bytes);
        json_add_int(device, "free_bytes", devices.items[i].free_bytes);
        try_allocations(hip_load(devices.reason), devices.items[i].ordinal, facts, device);
    }
}

int rocm_doctor_main(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a Ctrl-C reaches only roomctl */
    cJSON *facts = cJSON_CreateObject();
    publish(facts, "loading ggml's HIP backend");
    add_backend(facts);
    publish(facts, "starting HSA");
    add_agents(facts);
    publish(facts, "starting HIP");
    add_devices(facts);
    publish(facts, NULL);
    cJSON_Delete(facts);
    return ferror(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
