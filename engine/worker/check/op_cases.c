#include "engine/worker/check/op_cases.h"

#include <math.h>

#include "base/util.h"

/* Backends round the activations of a product in different ways. A wrong kernel is near 1. */
#define ROUNDED 2e-3
#define EXACT 1e-5

enum {
    WIDTH = 1024,
    ROWS = 256,
    EXPERTS_USED = 4,
    HEADS = 8,
    KV_HEADS = 2,
    HEAD_WIDTH = 128,
    KV_CELLS = 1024,
    MASK_ROW_STEP = 64,
    CONVOLUTION_WIDTH = 4,
    ROPE_CONTEXT = 32768,
};

static struct ggml_tensor *activations(struct ggml_context *tensors, int64_t tokens)
{
    return ggml_new_tensor_2d(tensors, GGML_TYPE_F32, WIDTH, tokens);
}

static struct ggml_tensor *indices(struct ggml_context *tensors, int64_t columns, int64_t rows)
{
    return ggml_set_name(ggml_new_tensor_2d(tensors, GGML_TYPE_I32, columns, rows), OP_INPUT_INDEX);
}

static struct ggml_tensor *heads(struct ggml_context *tensors, int64_t width, int64_t tokens)
{
    return ggml_new_tensor_3d(tensors, GGML_TYPE_F32, width, HEADS, tokens);
}

static struct ggml_tensor *product(struct ggml_context *tensors, enum ggml_type type,
                                   int64_t tokens)
{
    struct ggml_tensor *weights = ggml_new_tensor_2d(tensors, type, WIDTH, ROWS);
    return ggml_mul_mat(tensors, weights, activations(tensors, tokens));
}

static struct ggml_tensor *experts(struct ggml_context *tensors, enum ggml_type type,
                                   int64_t tokens)
{
    struct ggml_tensor *weights =
        ggml_new_tensor_3d(tensors, type, WIDTH, ROWS / 4, OP_INDEX_LIMIT);
    struct ggml_tensor *input = ggml_new_tensor_3d(tensors, GGML_TYPE_F32, WIDTH, 1, tokens);
    return ggml_mul_mat_id(tensors, weights, input, indices(tensors, EXPERTS_USED, tokens));
}

static struct ggml_tensor *attend(struct ggml_context *tensors, enum ggml_type type, int64_t tokens,
                                  int64_t width)
{
    struct ggml_tensor *query = ggml_new_tensor_3d(tensors, GGML_TYPE_F32, width, tokens, HEADS);
    struct ggml_tensor *key = ggml_new_tensor_3d(tensors, type, width, KV_CELLS, KV_HEADS);
    struct ggml_tensor *value = ggml_dup_tensor(tensors, key);
    struct ggml_tensor *mask =
        ggml_new_tensor_2d(tensors, GGML_TYPE_F16, KV_CELLS, GGML_PAD(tokens, MASK_ROW_STEP));
    /* Well above the usual scale, so that random keys do not all get the same weight. */
    return ggml_flash_attn_ext(tensors, query, key, value, ggml_set_name(mask, OP_INPUT_MASK),
                               4 / sqrtf((float)width), 0, 0);
}

static struct ggml_tensor *attention_64(struct ggml_context *tensors, enum ggml_type type,
                                        int64_t tokens)
{
    return attend(tensors, type, tokens, 64);
}

static struct ggml_tensor *attention_128(struct ggml_context *tensors, enum ggml_type type,
                                         int64_t tokens)
{
    return attend(tensors, type, tokens, 128);
}

static struct ggml_tensor *attention_256(struct ggml_context *tensors, enum ggml_type type,
                                         int64_t tokens)
{
    return attend(tensors, type, tokens, 256);
}

static struct ggml_tensor *lookup(struct ggml_context *tensors, enum ggml_type type, int64_t tokens)
{
    struct ggml_tensor *table = ggml_new_tensor_2d(tensors, type, WIDTH, OP_INDEX_LIMIT);
    return ggml_get_rows(tensors, table, indices(tensors, tokens, 1));
}

/* Backends fuse this pair. */
static struct ggml_tensor *norm(struct ggml_context *tensors, enum ggml_type type, int64_t tokens)
{
    struct ggml_tensor *normal = ggml_rms_norm(tensors, activations(tensors, tokens), 1e-6F);
    return ggml_mul(tensors, normal, ggml_new_tensor_1d(tensors, type, WIDTH));
}

static struct ggml_tensor *rope(struct ggml_context *tensors, enum ggml_type type, int64_t tokens)
{
    struct ggml_tensor *input = ggml_new_tensor_3d(tensors, type, HEAD_WIDTH, HEADS, tokens);
    return ggml_rope_ext(tensors, input, indices(tensors, tokens, 1), NULL, HEAD_WIDTH,
                         GGML_ROPE_TYPE_NEOX, ROPE_CONTEXT, 1e6F, 1, 0, 1, 0, 0);
}

static struct ggml_tensor *softmax(struct ggml_context *tensors, enum ggml_type type,
                                   int64_t tokens)
{
    return ggml_soft_max(tensors, ggml_new_tensor_2d(tensors, type, WIDTH, tokens));
}

static struct ggml_tensor *swiglu(struct ggml_context *tensors, enum ggml_type type, int64_t tokens)
{
    return ggml_swiglu(tensors, ggml_new_tensor_2d(tensors, type, WIDTH, tokens));
}

static struct ggml_tensor *convolution(struct ggml_context *tensors, enum ggml_type type,
                                       int64_t tokens)
{
    struct ggml_tensor *input =
        ggml_new_tensor_2d(tensors, type, CONVOLUTION_WIDTH - 1 + tokens, WIDTH);
    return ggml_ssm_conv(tensors, input,
                         ggml_new_tensor_2d(tensors, type, CONVOLUTION_WIDTH, WIDTH));
}

typedef struct ggml_tensor *(*delta_net_call)(struct ggml_context *, struct ggml_tensor *,
                                              struct ggml_tensor *, struct ggml_tensor *,
                                              struct ggml_tensor *, struct ggml_tensor *,
                                              struct ggml_tensor *, int64_t);

static struct ggml_tensor *delta_net(struct ggml_context *tensors, enum ggml_type type,
                                     int64_t tokens)
{
    struct ggml_tensor *query = ggml_l2_norm(tensors, heads(tensors, HEAD_WIDTH, tokens), 1e-6F);
    struct ggml_tensor *key = ggml_l2_norm(tensors, heads(tensors, HEAD_WIDTH, tokens), 1e-6F);
    struct ggml_tensor *value = heads(tensors, HEAD_WIDTH, tokens);
    struct ggml_tensor *decay = ggml_set_name(heads(tensors, 1, tokens), OP_INPUT_NEGATIVE);
    struct ggml_tensor *rate = ggml_set_name(heads(tensors, 1, tokens), OP_INPUT_FRACTION);
    struct ggml_tensor *state = ggml_new_tensor_3d(tensors, type, HEAD_WIDTH, HEAD_WIDTH, HEADS);
#ifdef HAVE_LLAMA_DELTA_NET_EXT
    return ggml_gated_delta_net_ext(tensors, query, key, value, decay, rate, state, NULL, NULL,
                                    NULL, NULL, false);
#else
    /* Older versions take other arguments. */
    delta_net_call call = _Generic(&ggml_gated_delta_net, delta_net_call
                                   : &ggml_gated_delta_net, default
                                   : NULL);
    return call ? call(tensors, query, key, value, decay, rate, state, 1) : NULL;
#endif
}

const struct op_case op_cases[] = {
    {"product", product, GGML_TYPE_F32, ROUNDED},
    {"product", product, GGML_TYPE_F16, ROUNDED},
    {"product", product, GGML_TYPE_BF16, ROUNDED},
    {"product", product, GGML_TYPE_Q8_0, ROUNDED},
    {"product", product, GGML_TYPE_Q6_K, ROUNDED},
    {"product", product, GGML_TYPE_Q5_K, ROUNDED},
    {"product", product, GGML_TYPE_Q4_K, ROUNDED},
    {"product", product, GGML_TYPE_Q4_0, ROUNDED},
    {"product", product, GGML_TYPE_Q3_K, ROUNDED},
    {"product", product, GGML_TYPE_Q2_K, ROUNDED},
    {"product", product, GGML_TYPE_IQ4_XS, ROUNDED},
    {"experts", experts, GGML_TYPE_F16, ROUNDED},
    {"experts", experts, GGML_TYPE_Q8_0, ROUNDED},
    {"experts", experts, GGML_TYPE_Q4_K, ROUNDED},
    {"experts", experts, GGML_TYPE_MXFP4, ROUNDED},
    {"attention 64", attention_64, GGML_TYPE_F16, ROUNDED},
    {"attention 128", attention_128, GGML_TYPE_F16, ROUNDED},
    {"attention 128", attention_128, GGML_TYPE_Q8_0, ROUNDED},
    {"attention 256", attention_256, GGML_TYPE_F16, ROUNDED},
    {"lookup", lookup, GGML_TYPE_Q8_0, EXACT},
    {"norm", norm, GGML_TYPE_F32, EXACT},
    {"rope", rope, GGML_TYPE_F32, EXACT},
    {"softmax", softmax, GGML_TYPE_F32, EXACT},
    {"swiglu", swiglu, GGML_TYPE_F32, EXACT},
    {"convolution", convolution, GGML_TYPE_F32, EXACT},
    {"delta net", delta_net, GGML_TYPE_F32, ROUNDED},
};

const size_t op_case_count = COUNT_OF(op_cases);
