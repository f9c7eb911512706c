#include "engine/protocol/device.h"

#include <string.h>

const char *engine_backend_name(enum engine_backend backend)
{
    static const char *const names[ENGINE_BACKEND_COUNT] = {
        [ENGINE_BACKEND_AUTO] = "auto",     [ENGINE_BACKEND_HIP] = "hip",
        [ENGINE_BACKEND_VULKAN] = "vulkan", [ENGINE_BACKEND_CUDA] = "cuda",
        [ENGINE_BACKEND_CPU] = "cpu",
    };
    return names[backend];
}

bool engine_device_is_software(const char *name)
{
    return strcasestr(name, "llvmpipe") || strcasestr(name, "SwiftShader");
}
