/* The results of ggml's graphs. The GPU's backend allocates, loads code and launches as it always
 * does, but no kernel runs, so ggml's CPU backend computes each graph in the same buffers. */
#include <ggml-backend.h>
#include <stdlib.h>
#include <string.h>

#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/kernels.h"
#include "tests/doubles/gpu/radv.h"

static ggml_backend_t cpu_backend(void)
{
    static _Thread_local ggml_backend_t cpu;
    if (cpu)
        return cpu;
    ggml_backend_dev_t device = NEXT(ggml_backend_dev_by_name)("CPU");
    cpu = NEXT(ggml_backend_dev_init)(device, NULL);
    ggml_backend_set_n_threads_t set_threads =
        (ggml_backend_set_n_threads_t)NEXT(ggml_backend_reg_get_proc_address)(
            NEXT(ggml_backend_dev_backend_reg)(device), "ggml_backend_set_n_threads");
    /* ggml's threads spin, and crawl on a busy machine. */
    set_threads(cpu, 1);
    return cpu;
}

/* For some types the backend reads back which experts were chosen, and by then the graph's later
 * nodes have overwritten that. So each choice from `node` on is made up for the launch. */
static enum ggml_status launch(ggml_backend_t backend, struct ggml_cgraph *graph, int node)
{
    int count = NEXT(ggml_graph_n_nodes)(graph);
    struct ggml_tensor **nodes = NEXT(ggml_graph_nodes)(graph);
    while (node < count && nodes[node]->op != GGML_OP_MUL_MAT_ID)
        node++;
    if (node == count) {
        enum ggml_status status = NEXT(ggml_backend_graph_compute_async)(backend, graph);
        NEXT(ggml_backend_synchronize)(backend);
        return status;
    }
    int32_t *choices = nodes[node]->src[2]->data;
    size_t size_bytes = NEXT(ggml_nbytes)(nodes[node]->src[2]);
    void *kept = malloc(size_bytes);
    if (!kept)
        return GGML_STATUS_ALLOC_FAILED;
    memcpy(kept, choices, size_bytes);
    /* By address, so that tensors which overlap agree. */
    for (int32_t *at = choices; at < choices + size_bytes / sizeof *at; at++)
        *at = (int32_t)((uintptr_t)at / sizeof *at % (uintptr_t)nodes[node]->src[0]->ne[2]);
    enum ggml_status status = launch(backend, graph, node + 1);
    memcpy(choices, kept, size_bytes);
    free(kept);
    return status;
}

/* Vulkan's buffers have no addresses, so a copy is computed. That is done only for graphs of bare
 * products, which lets the backend's trial pass; a model's logits stay zero. */
static void compute_products(ggml_backend_t backend, struct ggml_cgraph *graph)
{
    int count = NEXT(ggml_graph_n_nodes)(graph);
    struct ggml_tensor **nodes = NEXT(ggml_graph_nodes)(graph);
    for (int i = 0; i < count; i++) {
        if (nodes[i]->op != GGML_OP_MUL_MAT)
            return;
    }
    NEXT(ggml_backend_synchronize)(backend);
    struct ggml_backend_graph_copy copy = NEXT(ggml_backend_graph_copy)(cpu_backend(), graph);
    NEXT(ggml_backend_graph_compute_async)(cpu_backend(), copy.graph);
    for (int i = 0; i < count; i++)
        NEXT(ggml_backend_tensor_copy)(NEXT(ggml_graph_nodes)(copy.graph)[i], nodes[i]);
    NEXT(ggml_backend_graph_copy_free)(copy);
}

REPLACE(enum ggml_status, ggml_backend_graph_compute_async,
        (ggml_backend_t backend, struct ggml_cgraph *graph))
{
    __typeof__(ggml_backend_graph_compute_async) *compute = NEXT(ggml_backend_graph_compute_async);
    const char *name = NEXT(ggml_backend_name)(backend);
    if (!strstr(name, "ROCm")) {
        enum ggml_status status = compute(backend, graph);
        if (strstr(name, "Vulkan") && radv_has_shim())
            compute_products(backend, graph);
        return status;
    }
    NEXT(ggml_backend_synchronize)(backend);
    compute(cpu_backend(), graph);
    kernels_spare_device(true);
    enum ggml_status status = launch(backend, graph, 0);
    kernels_spare_device(false);
    return status;
}
