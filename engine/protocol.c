#include "engine/protocol.h"

#include <math.h>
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

int64_t room_over_bytes(struct room room, struct need need)
{
    int64_t over_bytes =
        MAX(need.host_bytes - room.host_bytes, need_total_bytes(need) - room.total_bytes);
    return need.device_bytes ? MAX(over_bytes, need.device_bytes - room.device_bytes) : over_bytes;
}

double engine_unit_scale(const float *values, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    return squares > 0 ? 1 / sqrt(squares) : 0;
}
