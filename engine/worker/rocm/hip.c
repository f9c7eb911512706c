#include "engine/worker/rocm/hip.h"

#include <string.h>

#include "base/text.h"

const struct hip_api *hip_load(char out_reason[ROCM_REASON_BYTES])
{
    static const char *const sonames[] = {"libamdhip64.so.7", "libamdhip64.so.6",
                                          "libamdhip64.so.5", "libamdhip64.so", NULL};
    static struct hip_api api;
    static bool loaded;
    const struct library_symbol symbols[] = {
        LIBRARY_SYMBOL(&api, hipInit),
        LIBRARY_SYMBOL(&api, hipRuntimeGetVersion),
        LIBRARY_SYMBOL(&api, hipGetDeviceCount),
        LIBRARY_SYMBOL(&api, hipGetDevice),
        LIBRARY_SYMBOL(&api, hipSetDevice),
        LIBRARY_SYMBOL(&api, hipDeviceGetName),
        LIBRARY_SYMBOL(&api, hipDeviceGetPCIBusId),
        LIBRARY_SYMBOL(&api, hipMemGetInfo),
        LIBRARY_SYMBOL(&api, hipMalloc),
        LIBRARY_SYMBOL(&api, hipMallocManaged),
        LIBRARY_SYMBOL(&api, hipMemAdvise),
        LIBRARY_SYMBOL(&api, hipFree),
        LIBRARY_SYMBOL(&api, hipGetLastError),
        LIBRARY_SYMBOL(&api, hipGetErrorName),
    };
    loaded = loaded || library_load(sonames, symbols, COUNT_OF(symbols), out_reason);
    return loaded ? &api : NULL;
}

const char *hip_take_error(const struct hip_api *hip, hipError_t result)
{
    if (result == hipSuccess)
        return NULL;
    (void)hip->hipGetLastError();
    return hip->hipGetErrorName(result);
}

static void describe_device(const struct hip_api *hip, int ordinal, struct rocm_device *out)
{
    *out = (struct rocm_device){.ordinal = ordinal, .free_bytes = -1, .total_bytes = -1};
    if (hip_take_error(hip, hip->hipDeviceGetName(out->name, sizeof out->name - 1, ordinal)))
        out->name[0] = '\0';
    if (hip_take_error(hip, hip->hipDeviceGetPCIBusId(out->pci, sizeof out->pci - 1, ordinal)))
        out->pci[0] = '\0';
    text_flatten(out->name);
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (hip_take_error(hip, hip->hipSetDevice(ordinal)) ||
        hip_take_error(hip, hip->hipMemGetInfo(&free_bytes, &total_bytes)))
        return;
    out->free_bytes = library_bytes(free_bytes);
    out->total_bytes = library_bytes(total_bytes);
}

void rocm_list_devices(struct rocm_devices *out)
{
    memset(out, 0, sizeof *out);
    const struct hip_api *hip = hip_load(out->reason);
    if (!hip)
        return;
    (void)hip_take_error(hip, hip->hipRuntimeGetVersion(&out->runtime_version));
    int count = 0;
    const char *error = hip_take_error(hip, hip->hipInit(0));
    if (!error)
        error = hip_take_error(hip, hip->hipGetDeviceCount(&count));
    if (error || count <= 0) {
        (void)snprintf(out->reason, sizeof out->reason, "HIP finds no usable device (%s)",
                       error ? error : "it lists none");
        return;
    }
    int current = 0;
    (void)hip_take_error(hip, hip->hipGetDevice(&current));
    out->count = (size_t)MIN(count, ROCM_GPUS_MAX);
    for (size_t i = 0; i < out->count; i++)
        describe_device(hip, (int)i, &out->items[i]);
    (void)hip_take_error(hip, hip->hipSetDevice(current));
}

const struct rocm_device *rocm_find_device(const struct rocm_devices *devices, const char *pci)
{
    for (size_t i = 0; i < devices->count; i++)
        if (pci[0] && strcasecmp(devices->items[i].pci, pci) == 0)
            return &devices->items[i];
    return NULL;
}
