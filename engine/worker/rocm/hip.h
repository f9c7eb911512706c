/* HIP's functions. All take scalars only: its structs change layout between versions. */
#ifndef ENGINE_WORKER_ROCM_HIP_H
#define ENGINE_WORKER_ROCM_HIP_H

#include <hip/hip_runtime_api.h>

#include "engine/worker/rocm/library.h"

struct hip_api {
    LIBRARY_FUNCTION(hipInit);
    LIBRARY_FUNCTION(hipRuntimeGetVersion);
    LIBRARY_FUNCTION(hipGetDeviceCount);
    LIBRARY_FUNCTION(hipGetDevice);
    LIBRARY_FUNCTION(hipSetDevice);
    LIBRARY_FUNCTION(hipDeviceGetName);
    LIBRARY_FUNCTION(hipDeviceGetPCIBusId);
    LIBRARY_FUNCTION(hipMemGetInfo);
    LIBRARY_FUNCTION(hipMalloc);
    LIBRARY_FUNCTION(hipMallocManaged);
    LIBRARY_FUNCTION(hipMemAdvise);
    LIBRARY_FUNCTION(hipFree);
    LIBRARY_FUNCTION(hipGetLastError);
    LIBRARY_FUNCTION(hipGetErrorName);
};

/* Loads the library, and with it the HSA runtime that it was built for, but starts neither.
 * NULL, with the reason, if it cannot be had. */
const struct hip_api *hip_load(char out_reason[ROCM_REASON_BYTES]);

/* NULL for success, else the error's name. HIP keeps an error for the thread's next check, where
 * ggml would abort on it, so this also clears it. */
const char *hip_take_error(const struct hip_api *hip, hipError_t result);

#endif
