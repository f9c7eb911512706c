/* Small graphs of the operations that dense, MoE and hybrid models spend their time in. */
#ifndef ENGINE_WORKER_CHECK_OP_CASES_H
#define ENGINE_WORKER_CHECK_OP_CASES_H

#include <ggml.h>

/* An input's name says what it is filled with. Any other gets random numbers within -1 and 1. */
#define OP_INPUT_INDEX "index"       /* whole numbers under OP_INDEX_LIMIT, distinct in a row */
#define OP_INPUT_MASK "mask"         /* causal: 0 or -infinity */
#define OP_INPUT_FRACTION "fraction" /* within 0 and 1 */
#define OP_INPUT_NEGATIVE "negative" /* within -1 and 0 */

enum {
    OP_INDEX_LIMIT = 16
};

struct op_case {
    const char *name;
    /* Returns an F32 result, or NULL if this ggml has no such operation. */
    struct ggml_tensor *(*build)(struct ggml_context *tensors, enum ggml_type type, int64_t tokens);
    enum ggml_type type; /* of the weights or the KV cache */
    double error_limit;  /* on the squared error, as a share of the squared result */
};

extern const struct op_case op_cases[];
extern const size_t op_case_count;

#endif
