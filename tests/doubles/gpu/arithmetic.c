/* The results of ggml's graphs. The GPU's backend allocates, loads code and launches as it always
 * does, but no kernel runs, so ggml's CPU backend computes each graph in the same buffers. */
#include <ggml-backend.h>
#include <string.h>

#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/kernels.h"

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

REPLACE(enum ggml_status, ggml_backend_graph_compute_async,
        (ggml_backend_t backend, struct ggml_cgraph *graph))
{
    __typeof__(ggml_backend_graph_compute_async) *compute = NEXT(ggml_backend_graph_compute_async);
    if (!strstr(NEXT(ggml_backend_name)(backend), "ROCm"))
        return compute(backend, graph);
    NEXT(ggml_backend_synchronize)(backend);
    compute(cpu_backend(), graph);
    kernels_skip_all(true);
    enum ggml_status status = compute(backend, graph);
    NEXT(ggml_backend_synchronize)(backend);
    kernels_skip_all(false);
    return status;
}
