#include "engine/process/probe.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "engine/process/patience.h"
#include "engine/process/pci.h"

enum {
    EXIT_WAIT_MS = 2000,
    OBJECTION_MAX_BYTES = 200,
};

const struct probe_setup probe_defaults = {PCI_DEVICES_FOLDER, 30000, NULL};

static int await_verdict(struct child *child, int64_t timeout_ms, struct engine_device *out,
                         struct fault *fault)
{
    struct control_message message;
    enum child_news news;
    while ((news = child_wait_patiently(child, timeout_ms, &message)) == CHILD_MESSAGE) {
        if (message.kind == CONTROL_DEVICE)
            *out = message.device;
        else if (message.kind == CONTROL_WORKING && out->backend != ENGINE_BACKEND_AUTO)
            return 0;
    }
    struct engine_failure failure = {0};
    if (news == CHILD_FAILED)
        failure.fault = message.failed;
    else if (news == CHILD_EXITED)
        child_describe_exit(child, &failure.fault);
    else
        fault_set(&failure.fault, FAULT_TIMEOUT, "its trial hung for %.1f s",
                  (double)timeout_ms / 1000);
    /* HIP says the same when it has no room to load the code. */
    if (child->clues.no_code && !child->clues.no_room)
        return fault_set(fault, FAULT_ENGINE, "the runtime's backend has no %s code",
                         *out->architecture ? out->architecture : "matching GPU");
    log_clues_explain(&child->clues, &failure);
    *fault = failure.fault;
    return -1;
}

int probe_try(const struct probe_setup *setup, enum engine_backend backend, const char *pci,
              struct engine_device *out, struct fault *fault)
{
    struct child child;
    *out = (struct engine_device){0};
    if (child_start(&child, "probe", NULL, -1, fault) < 0)
        return -1;
    child_send(&child, &(struct control_message){.kind = CONTROL_TRY,
                                                 .options = {.backend = backend, .pci = pci}});
    int result = await_verdict(&child, setup->trial_timeout_ms, out, fault);
    /* Its memory should be back before anyone reads the counters. */
    child_end(&child, clock_now_ms() + EXIT_WAIT_MS);
    child_close(&child);
    return result;
}

static int accept_device(struct engine_device *device, const char *why, const char *objections)
{
    struct fault text;
    fault_set(&text, FAULT_NONE, "%s%s", why, objections);
    COPY_TEXT(device->reason, text.message);
    text_flatten(device->reason);
    return 0;
}

/* Leaves in *objections why each backend before the chosen one, if any, was not. *out_reached says
 * whether any got as far as a GPU. */
static bool try_gpus(const struct probe_setup *setup, const char *pci, struct engine_device *out,
                     struct fault *objections, bool *out_reached)
{
    static const enum engine_backend usual[] = {ENGINE_BACKEND_HIP, ENGINE_BACKEND_CUDA,
                                                ENGINE_BACKEND_VULKAN};
    static const enum engine_backend wary[] = {ENGINE_BACKEND_VULKAN, ENGINE_BACKEND_CUDA,
                                               ENGINE_BACKEND_HIP};
    const enum engine_backend *order = setup->hip_hazard ? wary : usual;
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        struct fault why;
        if (probe_try(setup, order[i], pci, out, &why) == 0) {
            if (!engine_device_is_software(out->name))
                return true;
            fault_set(&why, FAULT_NOT_FOUND, "%s is not a GPU", out->name);
        }
        *out_reached |= *out->name && !engine_device_is_software(out->name);
        fault_set(objections, FAULT_NONE, "%s; not %s: %.*s", objections->message,
                  engine_backend_name(order[i]), OBJECTION_MAX_BYTES, why.message);
    }
    return false;
}

int probe_choose(const struct probe_setup *setup, enum engine_backend backend, const char *pci,
                 struct engine_device *out, struct fault *fault)
{
    pci = pci ? pci : "";
    struct fault objections = {0};
    if (setup->hip_hazard && (backend == ENGINE_BACKEND_AUTO || backend == ENGINE_BACKEND_HIP))
        fault_set(&objections, FAULT_NONE, "; hip is unsafe: %s (%s)", setup->hip_hazard->cause,
                  setup->hip_hazard->fix);
    if (backend != ENGINE_BACKEND_AUTO) {
        if (probe_try(setup, backend, pci, out, fault) == 0)
            return accept_device(out, "the backend setting asks for it", objections.message);
        return fault_set(fault, fault->kind, "backend = %s cannot be used: %s",
                         engine_backend_name(backend), fault->message);
    }
    bool reached = false;
    if (try_gpus(setup, pci, out, &objections, &reached))
        return accept_device(out, "it computed correctly on the GPU", objections.message);

    struct pci_gpu gpu;
    if (*pci ? pci_read_gpu(setup->pci_folder, pci, &gpu) : pci_find_gpu(setup->pci_folder, &gpu))
        return fault_set(fault, FAULT_ENGINE,
                         "no backend can use the %s GPU at %s: %s. %s. To run without it, set "
                         "backend = cpu",
                         gpu.vendor, gpu.address, objections.message + strlen("; "),
                         reached ? gpu.runtime_remedy : gpu.remedy);
    if (*pci)
        return fault_set(fault, FAULT_NOT_FOUND, "gpu = %s names no GPU of this machine%s", pci,
                         objections.message);
    if (probe_try(setup, ENGINE_BACKEND_CPU, "", out, fault) < 0)
        return fault_set(fault, fault->kind, "there is no GPU, and the CPU cannot be used: %s",
                         fault->message);
    return accept_device(out, "there is no GPU", objections.message);
}

int engine_probe(enum engine_backend backend, const char *pci, const char *root,
                 struct engine_device *out, struct fault *fault)
{
    struct probe_setup setup = probe_defaults;
    setup.hip_hazard = engine_hip_hazard(root, pci);
    return probe_choose(&setup, backend, pci, out, fault);
}
