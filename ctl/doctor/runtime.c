/* The checks of ROCm and ggml. engine/worker/rocm/doctor.c gathers their facts. */
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "ctl/doctor/checkup.h"

#define UNIFIED_MEMORY "GGML_CUDA_ENABLE_UNIFIED_MEMORY"
#define STRIX_HALO_ARCHITECTURE "gfx1151"

enum {
    STRIX_HALO_ROCM_MAJOR = 7,
    STRIX_HALO_ROCM_MINOR = 2,
    FIX_BYTES = 256,
};

static void check_unified_memory(struct checkup *checkup)
{
    if (getenv(UNIFIED_MEMORY))
        checkup_add(checkup, FINDING_PROBLEM, "unified_memory",
                    "unset it; roomd's engines drop it, but other ggml programs do not",
                    UNIFIED_MEMORY " is set: it hides allocations from the GTT counter, and is "
                                   "reported to garble output on gfx1151");
}

static int64_t number_of(const cJSON *object, const char *name)
{
    int64_t number = 0;
    return json_to_int(json_get(object, name), &number) ? number : -1;
}

static struct size_text size_of(const cJSON *object, const char *name)
{
    return size_format_known(number_of(object, name));
}

/* The chosen GPU's entry in the list of "hsa" or "hip". Reports why, if there is none. */
static const cJSON *find_gpu(struct checkup *checkup, const cJSON *facts, const char *runtime)
{
    const cJSON *view = json_get(facts, runtime);
    const cJSON *gpu = NULL;
    cJSON_ArrayForEach (gpu, json_get(view, "gpus"))
        if (strcasecmp(json_get_text(gpu, "pci"), checkup->gpu.identity.pci) == 0)
            return gpu;
    if (json_get(view, "error"))
        checkup_add(checkup, checkup_hip_status(checkup), runtime,
                    "install ROCm 7.2 or later (set ROCM_PATH if it is not in /opt/rocm), and mend "
                    "any access problem above",
                    "%s", json_get_text(view, "error"));
    else if (view)
        checkup_add(checkup, checkup_hip_status(checkup), runtime,
                    "unset ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES",
                    "the runtime lists other GPUs, but not %s", checkup->gpu.identity.pci);
    return NULL;
}

static void check_version(struct checkup *checkup, const cJSON *hip, const char *architecture)
{
    long long major = number_of(hip, "major");
    long long minor = number_of(hip, "minor");
    if (major <= 0)
        return;
    (void)snprintf(checkup->rocm_version, sizeof checkup->rocm_version, "%lld.%lld.%lld", major,
                   minor, (long long)number_of(hip, "patch"));
    bool old = strcmp(architecture, STRIX_HALO_ARCHITECTURE) == 0 &&
               (major < STRIX_HALO_ROCM_MAJOR ||
                (major == STRIX_HALO_ROCM_MAJOR && minor < STRIX_HALO_ROCM_MINOR));
    checkup_add(checkup, old ? checkup_hip_status(checkup) : FINDING_OK, "rocm_version",
                old ? "install ROCm 7.2 or later, and a current kernel" : NULL,
                "the HIP runtime is version %lld.%lld%s", major, minor,
                old ? ", which is reported to crash on gfx1151" : "");
}

static void check_allocation(struct checkup *checkup, const cJSON *device, const char *check,
                             const char *call, enum finding_status severity)
{
    const char *result = json_get_string(device, call);
    if (result && strcmp(result, "ok") == 0)
        checkup_add(checkup, FINDING_OK, check, NULL, "%s works", call);
    else if (result)
        checkup_add(checkup, severity, check,
                    severity == FINDING_PROBLEM
                        ? "stop other GPU jobs and try again; then look for amdgpu in `dmesg`"
                        : NULL,
                    "%s fails with %s%s", call, result,
                    severity == FINDING_PROBLEM ? "" : "; roomd does not depend on it");
}

/* Code for "gfx11-generic" runs on every gfx11xx. */
static bool target_covers(const char *target, const char *architecture)
{
    size_t family_bytes = strlen("gfx11");
    return strcmp(target, architecture) == 0 || (strlen(architecture) == strlen("gfx1151") &&
                                                 strncmp(target, architecture, family_bytes) == 0 &&
                                                 strcmp(target + family_bytes, "-generic") == 0);
}

static void check_backend(struct checkup *checkup, const cJSON *backend, const char *architecture)
{
    enum finding_status severity = checkup_hip_status(checkup);
    char fix[FIX_BYTES];
    (void)snprintf(fix, sizeof fix,
                   "build llama.cpp with -DGGML_HIP=ON -DGPU_TARGETS=%s and roomd with "
                   "LLAMA_PREFIX at it, or set backend = vulkan",
                   architecture[0] ? architecture : "<the GPU's gfx target>");
    const char *path = json_get_text(backend, "path");
    struct buf targets = {0};
    bool covered = false;
    const cJSON *target = NULL;
    cJSON_ArrayForEach (target, json_get(backend, "targets")) {
        const char *name = cJSON_IsString(target) ? target->valuestring : "";
        buf_printf(&targets, " %s", name);
        covered |= target_covers(name, architecture);
    }
    if (targets.size_bytes && architecture[0] && !covered)
        checkup_add(checkup, severity, "hip_backend", fix, "%s has no %s code, only:%s", path,
                    architecture, buf_text(&targets));
    else if (json_get(backend, "error"))
        checkup_add(checkup, severity, "hip_backend",
                    path[0] ? "install the ROCm libraries that it was built with" : fix, "%s",
                    json_get_text(backend, "error"));
    else if (covered)
        checkup_add(checkup, FINDING_OK, "hip_backend", NULL, "%s has %s code", path, architecture);
    else
        checkup_add(checkup, FINDING_NOTE, "hip_backend", NULL,
                    "the HIP backend does not list its targets; the engine check tries it");
    buf_free(&targets);
}

static void judge_facts(struct checkup *checkup, const cJSON *facts)
{
    const char *architecture = checkup->gpu.identity.gfx_target_version == STRIX_HALO_GFX_TARGET
                                   ? STRIX_HALO_ARCHITECTURE
                                   : "";
    const cJSON *agent = find_gpu(checkup, facts, "hsa");
    if (agent) {
        architecture = json_get_text(agent, "architecture");
        checkup_add(checkup, FINDING_OK, "hsa", NULL, "%s, pool %s, available %s", architecture,
                    size_of(agent, "pool_bytes").text, size_of(agent, "available_bytes").text);
    }
    const cJSON *device = find_gpu(checkup, facts, "hip");
    if (device)
        checkup_add(checkup, FINDING_OK, "hip", NULL, "total %s, free %s",
                    size_of(device, "total_bytes").text, size_of(device, "free_bytes").text);
    check_version(checkup, json_get(facts, "hip"), architecture);
    check_allocation(checkup, device, "hip_malloc", "hipMalloc", checkup_hip_status(checkup));
    check_allocation(checkup, device, "hip_managed", "hipMallocManaged", FINDING_NOTE);
    check_allocation(checkup, device, "hip_advise", "hipMemAdviseSetCoarseGrain", FINDING_NOTE);
    if (json_get(facts, "backend"))
        check_backend(checkup, json_get(facts, "backend"), architecture);
}

/* The engine repeats all that it knows on each line, so the last whole one counts. */
static cJSON *last_facts(char *output)
{
    cJSON *facts = NULL;
    struct fault fault;
    for (char *line; (line = strsep(&output, "\n"));) {
        cJSON *newer = line[0] == '{' ? json_parse(line, strlen(line), &fault) : NULL;
        if (newer) {
            cJSON_Delete(facts);
            facts = newer;
        }
    }
    return facts;
}

static void check_rocm(struct checkup *checkup)
{
    struct buf output = {0};
    struct fault fault = {.message = "roomd-engine ended early"};
    (void)engine_doctor(&output, &fault);
    cJSON *facts = last_facts(output.data);
    judge_facts(checkup, facts);
    if (!facts || json_get(facts, "step"))
        checkup_add(checkup, checkup_hip_status(checkup), "rocm",
                    "look for amdgpu in `dmesg`; update the kernel, its firmware and ROCm",
                    "the check stopped at %s: %s",
                    facts ? json_get_text(facts, "step") : "its start", fault.message);
    cJSON_Delete(facts);
    buf_free(&output);
}

static void check_engine(struct checkup *checkup)
{
    const struct engine_device *device = &checkup->device;
    bool fell_back = device->backend == ENGINE_BACKEND_CPU &&
                     strcmp(checkup->config->backend, "auto") == 0 &&
                     checkup->gpu.identity.gfx_target_version == STRIX_HALO_GFX_TARGET;
    if (!checkup->has_engine)
        checkup_add(checkup, FINDING_PROBLEM, "engine",
                    "install roomd-engine with roomctl, or set 'engine_program'", "%s",
                    checkup->device_fault.message);
    else if (device->backend == ENGINE_BACKEND_AUTO)
        checkup_add(checkup, FINDING_PROBLEM, "engine",
                    "mend the problems above, or set 'backend' to one that works", "%s",
                    checkup->device_fault.message);
    else if (fell_back)
        checkup_add(checkup, FINDING_PROBLEM, "engine",
                    "mend the problems above, or set backend = cpu if that is what you want",
                    "models would run on the CPU of this Strix Halo: %s", device->reason);
    else
        checkup_add(checkup, FINDING_OK, "engine", NULL, "models run on %s (%s): %s",
                    engine_backend_name(device->backend), device->name, device->reason);
}

void check_runtime(struct checkup *checkup)
{
    check_unified_memory(checkup);
    if (checkup->has_engine && checkup->gpu.identity.pci[0])
        check_rocm(checkup);
    check_engine(checkup);
}
