/* Preloaded, it makes one operation slightly wrong on the first backend that computes. */
#include <dlfcn.h>
#include <ggml-backend.h>

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph)
{
    static ggml_backend_t first;
    __typeof__(ggml_backend_graph_compute) *compute = dlsym(RTLD_NEXT, __func__);
    __typeof__(ggml_graph_node) *node = dlsym(RTLD_NEXT, "ggml_graph_node");
    first = first ? first : backend;
    enum ggml_status status = compute(backend, graph);
    struct ggml_tensor *result = node(graph, -1);
    if (backend == first && result->op == GGML_OP_SOFT_MAX)
        for (int64_t row = 0; row < result->ne[1]; row++)
            ((float *)result->data)[row * result->ne[0]] = 0;
    return status;
}
