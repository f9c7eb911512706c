/* A backend's trial, and the memory monitor: the two roles that look at a device without a model.
 */
#include <link.h>
#include <llama.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/worker/llama/backend.h"
#include "engine/worker/llama/pool_level.h"
#include "engine/worker/llama/self_test.h"
#include "engine/worker/plan/plan.h"
#include "engine/worker/process/channel.h"
#include "engine/worker/rocm/rocm.h"
#include "engine/worker/rocm/targets.h"
#include "engine/worker/roles.h"

static int64_t least_known(int64_t a_bytes, int64_t b_bytes)
{
    return a_bytes < 0 || b_bytes < 0 ? MAX(a_bytes, b_bytes) : MIN(a_bytes, b_bytes);
}

static void add_rocm_view(struct engine_device *device)
{
    static struct rocm_agents agents;
    static struct rocm_devices devices;
    rocm_list_agents(&agents);
    rocm_list_devices(&devices);
    const struct rocm_agent *agent = rocm_find_agent(&agents, device->pci);
    const struct rocm_device *hip = rocm_find_device(&devices, device->pci);
    int64_t *free_bytes = &device->memory.free_bytes;
    if (agent) {
        COPY_TEXT(device->architecture, agent->architecture);
        device->integrated |= agent->apu;
        *free_bytes = least_known(*free_bytes, agent->available_bytes);
    }
    if (hip)
        *free_bytes = least_known(*free_bytes, hip->free_bytes);
}

static int stamp_library(struct dl_phdr_info *library, size_t unused, void *data)
{
    (void)unused;
    uint64_t *stamp = data;
    struct stat file;
    bool ours = strstr(library->dlpi_name, "libllama") || strstr(library->dlpi_name, "libggml");
    if (ours && stat(library->dlpi_name, &file) == 0)
        *stamp += (uint64_t)file.st_size * (uint64_t)(file.st_mtime + 1);
    return 0;
}

static void name_runtime(struct engine_device *device)
{
    uint64_t stamp = 0;
    dl_iterate_phdr(stamp_library, &stamp);
#ifdef HAVE_LLAMA_VERSION
    const char *version = llama_version();
#else
    const char *version = "unnumbered";
#endif
    (void)snprintf(device->runtime, sizeof device->runtime, "libllama %s, ggml %s, files %llx",
                   version, ggml_version(), (unsigned long long)stamp);
    (void)snprintf(device->rpc_runtime, sizeof device->rpc_runtime, "ggml %s (%s)", ggml_version(),
                   ggml_commit());
}

int role_trial(const struct engine_options *options, struct fault *fault)
{
    ggml_backend_dev_t device = backend_find(options->backend, options->pci, fault);
    /* Sent even without a device: on a full GPU, the daemon starts from this. */
    struct control_message message = {.kind = CONTROL_DEVICE};
    struct engine_device *about = &message.device;
    about->backend = options->backend;
    about->memory = device ? pool_level_read(device) : (struct engine_memory){-1, -1};
    about->dry_run = plan_dry_run_need(options->backend);
    about->lender = plan_lender_need(options->backend);
    name_runtime(about);
    if (device)
        backend_describe(device, about);
    if (device && options->backend == ENGINE_BACKEND_HIP)
        add_rocm_view(about);
    channel_send(&message);
    if (!device || backend_check(options->backend, device, fault) < 0)
        return -1;
    /* ROCm 7 crashes without a word at the first launch, and this line then explains it. */
    if (options->backend == ENGINE_BACKEND_HIP && targets_leave_out(about->architecture))
        log_warn("the backend has no device code compatible with %s", about->architecture);
    /* Software takes seconds to compile a shader, and is never chosen unasked. */
    if (self_test_run(device, !engine_device_is_software(about->name), fault) < 0)
        return -1;
    channel_signal(CONTROL_WORKING);
    return 0;
}

/* HSA alone answers in one driver query, and holds no HIP context on the device. */
static struct engine_memory hsa_memory(const char *pci)
{
    static struct rocm_agents agents;
    if (!agents.count)
        rocm_list_agents(&agents);
    const struct rocm_agent *agent = rocm_find_agent(&agents, pci);
    return (struct engine_memory){agent ? agent->pool_bytes : -1, rocm_available_bytes(pci)};
}

int role_gpu_memory(const struct engine_options *options, struct fault *fault)
{
    ggml_backend_dev_t device = NULL;
    if (options->backend != ENGINE_BACKEND_HIP || hsa_memory(options->pci).free_bytes < 0) {
        device = backend_open(options->backend, options->pci, fault);
        if (!device)
            return -1;
    }
    struct control_message question;
    do {
        channel_send(&(struct control_message){
            .kind = CONTROL_MEMORY,
            .memory = device ? pool_level_read(device) : hsa_memory(options->pci),
        });
    } while (channel_receive(CLOCK_NEVER, &question));
    return 0;
}
