/* A backend's trial, and the memory monitor: the two roles that look at a device without a model.
 */
#include <ggml-alloc.h>
#include <link.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "engine/worker/llama/backend.h"
#include "engine/worker/llama/guard.h"
#include "engine/worker/plan/plan.h"
#include "engine/worker/process/channel.h"
#include "engine/worker/rocm/rocm.h"
#include "engine/worker/roles.h"

enum {
    SIDE = 64
};

static int64_t least_known(int64_t a_bytes, int64_t b_bytes)
{
    return a_bytes < 0 || b_bytes < 0 ? MAX(a_bytes, b_bytes) : MIN(a_bytes, b_bytes);
}

static struct engine_memory ggml_memory(ggml_backend_dev_t device)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_CPU)
        ggml_backend_dev_memory(device, &free_bytes, &total_bytes);
    if (!total_bytes)
        return (struct engine_memory){-1, -1};
    /* Vulkan subtracts use from a budget, which wraps around once the budget is passed. */
    return (struct engine_memory){(int64_t)total_bytes, MAX((int64_t)free_bytes, 0)};
}

static void add_rocm_view(struct engine_device *device)
{
    static struct rocm_agents agents;
    static struct rocm_devices devices;
    rocm_list_agents(&agents);
    rocm_list_devices(&devices);
    const struct rocm_agent *agent = rocm_find_agent(&agents, device->pci);
    const struct rocm_device *hip = rocm_find_device(&devices, device->pci);
    int64_t *free_bytes = &device->memory.free_bytes;
    if (agent) {
        COPY_TEXT(device->architecture, agent->architecture);
        device->integrated |= agent->apu;
        *free_bytes = least_known(*free_bytes, agent->available_bytes);
    }
    if (hip)
        *free_bytes = least_known(*free_bytes, hip->free_bytes);
}

static int stamp_library(struct dl_phdr_info *library, size_t unused, void *data)
{
    (void)unused;
    uint64_t *stamp = data;
    struct stat file;
    bool ours = strstr(library->dlpi_name, "libllama") || strstr(library->dlpi_name, "libggml");
    if (ours && stat(library->dlpi_name, &file) == 0)
        *stamp += (uint64_t)file.st_size * (uint64_t)(file.st_mtime + 1);
    return 0;
}

static void name_runtime(struct engine_device *device)
{
    uint64_t stamp = 0;
    dl_iterate_phdr(stamp_library, &stamp);
#ifdef HAVE_LLAMA_VERSION
    const char *version = llama_version();
#else
    const char *version = "unnumbered";
#endif
    (void)snprintf(device->runtime, sizeof device->runtime, "libllama %s, ggml %s, files %llx",
                   version, ggml_version(), (unsigned long long)stamp);
    (void)snprintf(device->rpc_runtime, sizeof device->rpc_runtime, "ggml %s (%s)", ggml_version(),
                   ggml_commit());
}

/* A matrix times a vector, in small integers that every float format holds exactly. */
struct product {
    ggml_backend_dev_t device;
    float matrix[SIDE][SIDE], vector[SIDE], result[SIDE];
    bool ran;
};

/* It frees nothing, since the process ends next. */
static void multiply(void *data)
{
    struct product *product = data;
    ggml_backend_t backend = ggml_backend_dev_init(product->device, NULL);
    if (!backend)
        return;
    struct ggml_context *tensors = ggml_init((struct ggml_init_params){
        .mem_size = 3 * ggml_tensor_overhead() + ggml_graph_overhead(), .no_alloc = true});
    struct ggml_tensor *matrix = ggml_new_tensor_2d(tensors, GGML_TYPE_F32, SIDE, SIDE);
    struct ggml_tensor *vector = ggml_new_tensor_1d(tensors, GGML_TYPE_F32, SIDE);
    struct ggml_tensor *result = ggml_mul_mat(tensors, matrix, vector);
    struct ggml_cgraph *graph = ggml_new_graph(tensors);
    ggml_build_forward_expand(graph, result);
    if (!ggml_backend_alloc_ctx_tensors(tensors, backend))
        return;
    ggml_backend_tensor_set(matrix, product->matrix, 0, sizeof product->matrix);
    ggml_backend_tensor_set(vector, product->vector, 0, sizeof product->vector);
    product->ran = ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS;
    ggml_backend_tensor_get(result, product->result, 0, sizeof product->result);
}

static int check_computation(ggml_backend_dev_t device, struct fault *fault)
{
    struct product product = {.device = device};
    float expected[SIDE] = {0};
    for (int column = 0; column < SIDE; column++) {
        product.vector[column] = (float)(column % 3 + 1);
        for (int row = 0; row < SIDE; row++) {
            product.matrix[row][column] = (float)((row + column * column) % 7);
            expected[row] += product.matrix[row][column] * product.vector[column];
        }
    }
    if (guard_run(multiply, &product, fault) < 0)
        return -1;
    if (!product.ran)
        return fault_set(fault, FAULT_ENGINE, "a small computation failed");
    for (int row = 0; row < SIDE; row++) {
        if (!(fabsf(product.result[row] - expected[row]) < 0.5F))
            return fault_set(fault, FAULT_ENGINE, "a small computation gave %g instead of %g",
                             product.result[row], expected[row]);
    }
    return 0;
}

int role_trial(const struct engine_options *options, struct fault *fault)
{
    ggml_backend_dev_t device = backend_open(options->backend, options->pci, fault);
    if (!device)
        return -1;
    struct control_message message = {.kind = CONTROL_DEVICE};
    struct engine_device *about = &message.device;
    about->backend = options->backend;
    about->memory = ggml_memory(device);
    about->dry_run = plan_dry_run_need(options->backend);
    about->lender = plan_lender_need(options->backend);
    backend_describe(device, about);
    name_runtime(about);
    if (options->backend == ENGINE_BACKEND_HIP)
        add_rocm_view(about);
    channel_send(&message);
    if (check_computation(device, fault) < 0)
        return -1;
    channel_signal(CONTROL_WORKING);
    return 0;
}

/* HSA alone answers in one driver query, and holds no HIP context on the device. */
static struct engine_memory hsa_memory(const char *pci)
{
    static struct rocm_agents agents;
    if (!agents.count)
        rocm_list_agents(&agents);
    const struct rocm_agent *agent = rocm_find_agent(&agents, pci);
    return (struct engine_memory){agent ? agent->pool_bytes : -1, rocm_available_bytes(pci)};
}

int role_gpu_memory(const struct engine_options *options, struct fault *fault)
{
    ggml_backend_dev_t device = NULL;
    if (options->backend != ENGINE_BACKEND_HIP || hsa_memory(options->pci).free_bytes < 0) {
        device = backend_open(options->backend, options->pci, fault);
        if (!device)
            return -1;
    }
    struct control_message question;
    do {
        channel_send(&(struct control_message){
            .kind = CONTROL_MEMORY,
            .memory = device ? ggml_memory(device) : hsa_memory(options->pci),
        });
    } while (channel_receive(CLOCK_NEVER, &question));
    return 0;
}
