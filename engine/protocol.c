#include "engine/protocol.h"

const char *engine_backend_name(enum engine_backend backend)
{
    static const char *const names[ENGINE_BACKEND_COUNT] = {
        [ENGINE_BACKEND_AUTO] = "auto",     [ENGINE_BACKEND_HIP] = "hip",
        [ENGINE_BACKEND_VULKAN] = "vulkan", [ENGINE_BACKEND_CUDA] = "cuda",
        [ENGINE_BACKEND_CPU] = "cpu",
    };
    return names[backend];
}
