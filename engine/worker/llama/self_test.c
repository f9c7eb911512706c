#include "engine/worker/llama/self_test.h"

#include <ggml-alloc.h>
#include <math.h>

#include "engine/worker/llama/guard.h"

enum {
    SIDE = 64
};

static const struct product_kind {
    const char *name;
    enum ggml_type type;
    int columns;
    float tolerance; /* of the result */
} kinds[] = {
    {"small", GGML_TYPE_F32, 1, 0.001F},
    {"wide F16", GGML_TYPE_F16, SIDE, 0.001F}, /* rocBLAS, which has its own code for each GPU */
    {"quantised", GGML_TYPE_Q8_0, SIDE, 0.02F},
};

struct product {
    const struct product_kind *kind;
    ggml_backend_dev_t device;
    ggml_backend_t backend;
    float matrix[SIDE][SIDE], columns[SIDE][SIDE], results[SIDE][SIDE];
    bool ran;
};

static void multiply(void *data)
{
    struct product *product = data;
    const struct product_kind *kind = product->kind;
    product->ran = false;
    if (!product->backend)
        product->backend = ggml_backend_dev_init(product->device, NULL);
    if (!product->backend)
        return;
    struct ggml_context *tensors = ggml_init((struct ggml_init_params){
        .mem_size = 3 * ggml_tensor_overhead() + ggml_graph_overhead(), .no_alloc = true});
    struct ggml_tensor *matrix = ggml_new_tensor_2d(tensors, kind->type, SIDE, SIDE);
    struct ggml_tensor *columns = ggml_new_tensor_2d(tensors, GGML_TYPE_F32, SIDE, kind->columns);
    struct ggml_tensor *results = ggml_mul_mat(tensors, matrix, columns);
    struct ggml_cgraph *graph = ggml_new_graph(tensors);
    ggml_build_forward_expand(graph, results);
    if (!ggml_backend_alloc_ctx_tensors(tensors, product->backend))
        return;
    float stored[SIDE * SIDE];
    ggml_quantize_chunk(kind->type, product->matrix[0], stored, 0, SIDE, SIDE, NULL);
    ggml_backend_tensor_set(matrix, stored, 0, ggml_nbytes(matrix));
    ggml_backend_tensor_set(columns, product->columns, 0, ggml_nbytes(columns));
    product->ran = ggml_backend_graph_compute(product->backend, graph) == GGML_STATUS_SUCCESS;
    ggml_backend_tensor_get(results, product->results, 0, ggml_nbytes(results));
}

static int check(struct product *product, struct fault *fault)
{
    const struct product_kind *kind = product->kind;
    if (guard_run(multiply, product, fault) < 0)
        return -1;
    if (!product->ran)
        return fault_set(fault, FAULT_ENGINE, "a %s computation failed", kind->name);
    for (int column = 0; column < kind->columns; column++) {
        for (int row = 0; row < SIDE; row++) {
            float result = product->results[column][row], expected = 0;
            for (int i = 0; i < SIDE; i++)
                expected += product->matrix[row][i] * product->columns[column][i];
            if (!(fabsf(result - expected) <= kind->tolerance * expected))
                return fault_set(fault, FAULT_ENGINE, "a %s computation gave %g instead of %g",
                                 kind->name, result, expected);
        }
    }
    return 0;
}

int self_test_run(ggml_backend_dev_t device, bool wide, struct fault *fault)
{
    struct product product = {.device = device};
    /* Integers so small that F16 holds every sum exactly. */
    for (int row = 0; row < SIDE; row++) {
        for (int i = 0; i < SIDE; i++) {
            product.matrix[row][i] = (float)((row + i * i) % 7);
            product.columns[row][i] = (float)((row + i) % 3 + 1);
        }
    }
    for (size_t i = 0; i < (wide ? COUNT_OF(kinds) : 1); i++) {
        product.kind = &kinds[i];
        if (check(&product, fault) < 0)
            return -1;
    }
    return 0;
}
