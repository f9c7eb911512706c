#include "engine/worker/check/check_ops.h"

#include <ggml-alloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/worker/check/op_cases.h"
#include "engine/worker/llama/backend.h"
#include "engine/worker/llama/guard.h"

enum {
    TENSORS_MAX = 32
};

/* Backends have other kernels for one stream, for a few, and for a prompt. */
static const int64_t token_counts[] = {1, 4, 160};

/* One case on one backend. */
struct op_run {
    const struct op_case *op;
    int64_t tokens;
    ggml_backend_t backend;
    float *result; /* NULL if the backend lacks the operation */
    int64_t result_count;
    bool failed;
};

struct ops_check {
    ggml_backend_dev_t device;
    int wrong_count;
};

static float input_value(const struct ggml_tensor *tensor, int64_t at, unsigned short seed[3])
{
    float fraction = (float)erand48(seed);
    if (strcmp(tensor->name, OP_INPUT_MASK) == 0)
        return at % tensor->ne[0] > tensor->ne[0] / 2 + at / tensor->ne[0] ? -INFINITY : 0;
    if (strcmp(tensor->name, OP_INPUT_FRACTION) == 0)
        return fraction;
    return strcmp(tensor->name, OP_INPUT_NEGATIVE) == 0 ? -fraction : 2 * fraction - 1;
}

static bool fill(struct ggml_tensor *tensor, unsigned short seed[3])
{
    int64_t count = ggml_nelements(tensor);
    float *values = calloc((size_t)count, sizeof *values);
    void *data = malloc(ggml_nbytes(tensor));
    bool allocated = values && data;
    if (allocated && tensor->type == GGML_TYPE_I32) {
        for (int64_t i = 0; i < count; i++)
            ((int32_t *)data)[i] = (int32_t)((3 * i + i / tensor->ne[0] + 1) % OP_INDEX_LIMIT);
    } else if (allocated) {
        for (int64_t i = 0; i < count; i++)
            values[i] = input_value(tensor, i, seed);
        ggml_quantize_chunk(tensor->type, values, data, 0, ggml_nrows(tensor), tensor->ne[0], NULL);
    }
    if (allocated)
        ggml_backend_tensor_set(tensor, data, 0, ggml_nbytes(tensor));
    free(values);
    free(data);
    return allocated;
}

static bool compute(struct op_run *run, struct ggml_context *tensors, struct ggml_tensor *result)
{
    unsigned short seed[3] = {1, 2, 3};
    for (struct ggml_tensor *tensor = ggml_get_first_tensor(tensors); tensor;
         tensor = ggml_get_next_tensor(tensors, tensor))
        if (tensor->op == GGML_OP_NONE && !fill(tensor, seed))
            return false;
    struct ggml_cgraph *graph = ggml_new_graph(tensors);
    ggml_build_forward_expand(graph, result);
    run->result_count = ggml_nelements(result);
    run->result = malloc(ggml_nbytes(result));
    if (!run->result || ggml_backend_graph_compute(run->backend, graph) != GGML_STATUS_SUCCESS)
        return false;
    ggml_backend_tensor_get(result, run->result, 0, ggml_nbytes(result));
    return true;
}

static void run_case(struct op_run *run)
{
    struct ggml_context *tensors = ggml_init((struct ggml_init_params){
        .mem_size = TENSORS_MAX * ggml_tensor_overhead() + ggml_graph_overhead(),
        .no_alloc = true});
    struct ggml_tensor *result = run->op->build(tensors, run->op->type, run->tokens);
    if (result && ggml_backend_supports_op(run->backend, result)) {
        ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(tensors, run->backend);
        /* Else a kernel that does nothing could leave an earlier right answer in place. */
        if (buffer)
            ggml_backend_buffer_clear(buffer, 0);
        run->failed = !buffer || !compute(run, tensors, result);
        ggml_backend_buffer_free(buffer);
    }
    ggml_free(tensors);
}

static double relative_error(const struct op_run *run, const struct op_run *reference)
{
    double error = 0;
    double size = 0;
    for (int64_t i = 0; i < reference->result_count; i++) {
        double expected = reference->result[i];
        error += (run->result[i] - expected) * (run->result[i] - expected);
        size += expected * expected;
    }
    return error / size;
}

static bool check_case(struct op_run run, ggml_backend_t cpu)
{
    struct op_run reference = run;
    reference.backend = cpu;
    printf("%s, %s, batch %lld: ", run.op->name, ggml_type_name(run.op->type),
           (long long)run.tokens);
    (void)fflush(stdout);
    run_case(&run);
    run_case(&reference);
    bool right = !run.failed && !reference.failed;
    if (!right) {
        puts("wrong, it did not run");
    } else if (!run.result || !reference.result) {
        puts("unsupported");
    } else {
        double error = relative_error(&run, &reference);
        right = error <= run.op->error_limit;
        printf("%s, error %.1e\n", right ? "right" : "wrong", error);
    }
    free(run.result);
    free(reference.result);
    return right;
}

/* It frees neither backend, since the process ends next. */
static void check_all(void *data)
{
    struct ops_check *check = data;
    ggml_backend_dev_t cpu_device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_backend_t cpu = ggml_backend_dev_init(cpu_device, NULL);
    ggml_backend_t backend = ggml_backend_dev_init(check->device, NULL);
    if (!cpu || !backend) {
        log_error("the backend does not start");
        check->wrong_count++;
        return;
    }
    void (*use_plain_code)(ggml_backend_t, bool) =
        (void (*)(ggml_backend_t, bool))ggml_backend_reg_get_proc_address(
            ggml_backend_dev_backend_reg(cpu_device), "ggml_backend_cpu_set_use_ref");
    if (use_plain_code)
        use_plain_code(cpu, true);
    for (size_t i = 0; i < op_case_count; i++)
        for (size_t j = 0; j < COUNT_OF(token_counts); j++)
            check->wrong_count += !check_case(
                (struct op_run){.op = &op_cases[i], .tokens = token_counts[j], .backend = backend},
                cpu);
}

_Noreturn void check_ops_main(const char *backend_name, const char *pci)
{
    struct fault fault;
    struct ops_check check = {0};
    fault_set(&fault, FAULT_INVALID, "'%s' is not hip, vulkan, cuda or cpu", backend_name);
    for (int backend = ENGINE_BACKEND_AUTO + 1; backend < ENGINE_BACKEND_COUNT; backend++)
        if (strcmp(engine_backend_name(backend), backend_name) == 0)
            check.device = backend_open(backend, pci, &fault);
    bool ran = check.device && guard_run(check_all, &check, &fault) == 0;
    if (!ran)
        log_error("%s", fault.message);
    /* A GPU driver's exit handlers can crash after correct work. */
    (void)fflush(stdout);
    _exit(ran && !check.wrong_count ? EXIT_SUCCESS : EXIT_FAILURE);
}
