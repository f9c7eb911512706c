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

const struct probe_setup probe_defaults = {.pci_folder = PCI_DEVICES_FOLDER,
                                           .trial_timeout_ms = 120000};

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
    const char *architecture = *out->architecture ? out->architecture : "matching GPU";
    /* HIP says the same when it has no room to load the code. */
    if (child->clues.no_code && !child->clues.no_room)
        return fault_set(fault, FAULT_ENGINE, "the runtime's backend has no %s code", architecture);
    if (child->clues.no_blas_code && !child->clues.no_room)
        return fault_set(fault, FAULT_ENGINE,
                         "rocBLAS cannot read its %s kernels: install them, or correct "
                         "ROCBLAS_TENSILE_LIBPATH",
                         architecture);
    log_clues_explain(&child->clues, &failure);
    *fault = failure.fault;
    if (fault->kind == FAULT_NO_ROOM && !failure.on_device)
        fault->kind = FAULT_ENGINE;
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

static bool find_on_bus(const struct probe_setup *setup, const char *pci, struct pci_gpu *out)
{
    return *pci ? pci_read_gpu(setup->pci_folder, pci, out) : pci_find_gpu(setup->pci_folder, out);
}

static int accept_device(struct engine_device *device, const char *why, const char *objections)
{
    struct fault text;
    fault_set(&text, FAULT_NONE, "%s%s", why, objections);
    COPY_TEXT(device->reason, text.message);
    text_flatten(device->reason);
    return 0;
}

/* A runtime without memory may not even find the GPU, so the bus tells what it can. */
static int put_off(const struct probe_setup *setup, const char *pci, struct engine_device *device,
                   const char *objections)
{
    struct pci_gpu gpu;
    if (!*device->name && find_on_bus(setup, pci, &gpu)) {
        COPY_TEXT(device->pci, gpu.address);
        (void)snprintf(device->name, sizeof device->name, "%s GPU", gpu.vendor);
        COPY_TEXT(device->architecture, gpu.strix_halo ? "gfx1151" : "");
        device->integrated = gpu.strix_halo;
    }
    accept_device(device,
                  "its trial was put off until there is room, because the GPU's memory was full",
                  objections);
    return ENGINE_PROBE_PUT_OFF;
}

/* Leaves in *objections why each backend before the chosen one, if any, was not. *out_reached says
 * whether any got as far as a GPU. Returns as probe_choose does. */
static int try_gpus(const struct probe_setup *setup, const char *pci, struct engine_device *out,
                    struct fault *objections, bool *out_reached)
{
    static const enum engine_backend usual[] = {ENGINE_BACKEND_HIP, ENGINE_BACKEND_CUDA,
                                                ENGINE_BACKEND_VULKAN};
    static const enum engine_backend wary[] = {ENGINE_BACKEND_VULKAN, ENGINE_BACKEND_CUDA,
                                               ENGINE_BACKEND_HIP};
    const enum engine_backend *order = setup->hip_hazard ? wary : usual;
    struct engine_device full = {0};
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        struct fault why;
        if (probe_try(setup, order[i], pci, out, &why) == 0) {
            if (!engine_device_is_software(out->name))
                return accept_device(out, "it computed correctly on the GPU", objections->message);
            fault_set(&why, FAULT_NOT_FOUND, "%s is not a GPU", out->name);
        }
        if (why.kind == FAULT_NO_ROOM && full.backend == ENGINE_BACKEND_AUTO) {
            full = *out;
            full.backend = order[i];
            put_off(setup, pci, &full, objections->message);
            if (setup->if_full == ENGINE_IF_FULL_WAIT)
                break;
        }
        *out_reached |= *out->name && !engine_device_is_software(out->name);
        fault_set(objections, FAULT_NONE, "%s; not %s: %.*s", objections->message,
                  engine_backend_name(order[i]), OBJECTION_MAX_BYTES, why.message);
    }
    *out = full;
    return full.backend == ENGINE_BACKEND_AUTO ? -1 : ENGINE_PROBE_PUT_OFF;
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
        out->backend = backend;
        if (fault->kind == FAULT_NO_ROOM)
            return put_off(setup, pci, out, objections.message);
        return fault_set(fault, fault->kind, "backend = %s cannot be used: %s",
                         engine_backend_name(backend), fault->message);
    }
    bool reached = false;
    int result = try_gpus(setup, pci, out, &objections, &reached);
    if (result >= 0)
        return result;

    struct pci_gpu gpu;
    if (find_on_bus(setup, pci, &gpu))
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

enum engine_backend engine_backend_named(const char *name)
{
    for (enum engine_backend each = 0; each < ENGINE_BACKEND_COUNT; each++) {
        if (strcmp(name, engine_backend_name(each)) == 0)
            return each;
    }
    return ENGINE_BACKEND_AUTO;
}

int engine_probe(enum engine_backend backend, const char *pci, const char *root, int64_t stall_ms,
                 enum engine_if_full if_full, struct engine_device *out, struct fault *fault)
{
    struct probe_setup setup = probe_defaults;
    setup.hip_hazard = engine_hip_hazard(root, pci);
    setup.trial_timeout_ms = stall_ms;
    setup.if_full = if_full;
    return probe_choose(&setup, backend, pci, out, fault);
}
