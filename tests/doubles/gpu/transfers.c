/* Vulkan reads a tensor back through the GPU, which under Mesa's shim does nothing. So the small
 * tensors that were last written whole are remembered, and read from there. */
#include <ggml-backend.h>
#include <stdlib.h>
#include <string.h>

#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/radv.h"

enum {
    KEPT_MAX = 16,
    KEPT_MAX_BYTES = 1 << 20,
};

static _Thread_local struct kept {
    const struct ggml_tensor *tensor;
    void *data;
    size_t size_bytes;
} kept[KEPT_MAX];

static struct kept *find(const struct ggml_tensor *tensor)
{
    for (size_t i = 0; i < KEPT_MAX; i++) {
        if (kept[i].tensor == tensor)
            return &kept[i];
    }
    return NULL;
}

REPLACE(void, ggml_backend_tensor_set,
        (struct ggml_tensor * tensor, const void *data, size_t offset, size_t size_bytes))
{
    static _Thread_local size_t oldest;
    NEXT(ggml_backend_tensor_set)(tensor, data, offset, size_bytes);
    if (!radv_has_shim() || !size_bytes || size_bytes > KEPT_MAX_BYTES || offset ||
        !strstr(NEXT(ggml_backend_buffer_name)(tensor->buffer), "Vulkan0"))
        return;
    struct kept *slot = find(tensor) ? find(tensor) : &kept[oldest++ % KEPT_MAX];
    void *copy = malloc(size_bytes);
    if (copy)
        memcpy(copy, data, size_bytes);
    free(slot->data);
    *slot = (struct kept){tensor, copy, size_bytes};
}

REPLACE(void, ggml_backend_tensor_get,
        (const struct ggml_tensor *tensor, void *out, size_t offset, size_t size_bytes))
{
    NEXT(ggml_backend_tensor_get)(tensor, out, offset, size_bytes);
    const struct kept *slot = find(tensor);
    if (slot && slot->data && !offset && size_bytes == slot->size_bytes)
        memcpy(out, slot->data, size_bytes);
}
