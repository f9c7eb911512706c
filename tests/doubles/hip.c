/* Stands in for libamdhip64. Its words: no-gpu, old-runtime, info-fails, malloc-fails,
 * managed-fails, managed-aborts, advise-fails.
 *
 * At exit it complains of what would harm ggml in the same process: an error that was not cleared,
 * or memory that was not freed. */
#include <hip/hip_runtime_api.h>
#include <unistd.h>

#include "tests/doubles/rocm_script.h"

static const struct {
    const char *name, *pci;
    size_t free_bytes, total_bytes;
} devices[] = {
    {"Radeon 8060S", "0000:c5:00.0", 120 * GIB, 62 * GIB}, /* as some builds really report */
    {"Card", "0001:03:00.0", 15 * GIB, 16 * GIB},
};

static int current;
static int allocations;
static hipError_t last_error;

static hipError_t fail_if(const char *word, hipError_t error)
{
    if (!scripted(word))
        return hipSuccess;
    last_error = error;
    return error;
}

__attribute__((destructor)) static void complain(void)
{
    if (last_error != hipSuccess || allocations) {
        fprintf(stderr, "left behind: error %d, %d allocations\n", last_error, allocations);
        _exit(EXIT_FAILURE);
    }
}

hipError_t hipInit(unsigned int flags)
{
    return flags ? hipErrorInvalidValue : fail_if("no-gpu", hipErrorNoDevice);
}

hipError_t hipRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = scripted("old-runtime") ? 60443484 : 70226015;
    return hipSuccess;
}

hipError_t hipGetDeviceCount(int *count)
{
    *count = COUNT_OF(devices);
    return hipSuccess;
}

hipError_t hipGetDevice(int *deviceId)
{
    *deviceId = current;
    return hipSuccess;
}

hipError_t hipSetDevice(int deviceId)
{
    current = deviceId;
    return hipSuccess;
}

hipError_t hipDeviceGetName(char *name, int len, hipDevice_t device)
{
    snprintf(name, (size_t)len, "%s", devices[device].name);
    return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    snprintf(pciBusId, (size_t)len, "%s", devices[device].pci);
    return hipSuccess;
}

hipError_t hipMemGetInfo(size_t *free, size_t *total)
{
    *free = devices[current].free_bytes;
    *total = devices[current].total_bytes;
    return fail_if("info-fails", hipErrorInvalidValue);
}

static hipError_t allocate(void **out, size_t size_bytes, const char *word)
{
    hipError_t error = fail_if(word, hipErrorOutOfMemory);
    *out = error ? NULL : malloc(size_bytes);
    allocations += *out != NULL;
    return error;
}

hipError_t hipMalloc(void **ptr, size_t size)
{
    return allocate(ptr, size, "malloc-fails");
}

hipError_t hipMallocManaged(void **dev_ptr, size_t size, unsigned int flags)
{
    if (scripted("managed-aborts"))
        abort();
    return flags == hipMemAttachGlobal ? allocate(dev_ptr, size, "managed-fails")
                                       : hipErrorInvalidValue;
}

hipError_t hipMemAdvise(const void *dev_ptr, size_t count, hipMemoryAdvise advice, int device)
{
    if (!dev_ptr || !count || advice != hipMemAdviseSetCoarseGrain || device != current)
        abort();
    return fail_if("advise-fails", hipErrorInvalidValue);
}

hipError_t hipFree(void *ptr)
{
    allocations -= ptr != NULL;
    free(ptr);
    return hipSuccess;
}

hipError_t hipGetLastError(void)
{
    hipError_t error = last_error;
    last_error = hipSuccess;
    return error;
}

const char *hipGetErrorName(hipError_t hip_error)
{
    if (hip_error == hipErrorOutOfMemory)
        return "hipErrorOutOfMemory";
    return hip_error == hipErrorNoDevice ? "hipErrorNoDevice" : "hipErrorInvalidValue";
}
