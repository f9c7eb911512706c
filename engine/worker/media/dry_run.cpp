#include "engine/worker/media/dry_run.h"

int projector_dry_run(const char *path, mtmd_context_params params, projector_usage *out,
                      struct fault *fault)
{
    const mtmd_memory_usage usage = mtmd_get_memory_usage(path, params);
    if (usage.backend_mem_usage.empty())
        return fault_set(fault, FAULT_BAD_FILE,
                         "libmtmd does not support %s, or not with this `max_image_tokens`", path);
    *out = projector_usage{{}, usage.image_max_tokens, usage.use_non_causal};
    for (const auto &[device, size_bytes] : usage.backend_mem_usage) {
        bool on_cpu =
            device == nullptr || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU;
        (on_cpu ? out->buffers.host_bytes : out->buffers.device_bytes) +=
            static_cast<int64_t>(size_bytes);
    }
    return 0;
}
