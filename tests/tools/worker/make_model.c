/* Writes a GGUF with seeded random weights that libllama really runs.
 *
 * Tokens 0 to 255 are the bytes, so logit_bias can force any output. The markers follow, and then
 * lower-case words, which BPE merges into; digits and capitals stay one token each. The markers'
 * logits are 0 among widely spread ones, so an answer runs to its length limit unless forced. */
#include <getopt.h>
#include <ggml.h>
#include <gguf.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unistr.h>

#include "base/file.h"
#include "base/util.h"

static const char usage[] =
    "usage: make_model [OPTION]... OUT.gguf\n"
    "  --shape tiny|0.6b|8b|27b|31b|35b-a3b|oss-20b   all but tiny are Q4_0 and --ascii\n"
    "  --kind dense|swa|hybrid|recurrent|oss|gemma4   qwen3, gemma3, qwen35, mamba, gpt-oss\n"
    "  --mtp GAIN              gives hybrid a prediction head: a larger GAIN is right more often\n"
    "  --only trunk|head       writes one part of that; the head of gemma4 is its assistant\n"
    "  --experts N             makes dense or hybrid a mixture of experts; oss must be one\n"
    "  --quantized             Q4_0 for the tiny shape too\n"
    "  --width N, --feed-forward N, --layers N, --vocab N   change the shape\n"
    "  --context N             the trained length\n"
    "  --seed N\n"
    "  --sparse                leave a hole for the weights, which serves for dry runs\n"
    "  --splits N              write OUT-00001-of-0000N.gguf and so on\n"
    "  --template FILE         in place of ChatML; an empty file leaves the template out\n"
    "  --ascii                 emit only printable text\n";

static const char chatml[] =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

static const char *const markers[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>",  "<think>",
                                      "</think>",      "<tool_call>",  "</tool_call>"};

enum {
    FIRST_MARKER = 256,
    CONTROL_MARKERS = 3,
    END_OF_TURN = FIRST_MARKER + 2,
    FIRST_WORD = FIRST_MARKER + COUNT_OF(markers),
    LETTERS = 26,
    TOKEN_BYTES = 16,
    MAX_TENSORS = 4096,
    MAX_TEMPLATE_BYTES = 1 << 20,
    CONV_TAPS = 4,
    BLOCK_VALUES = 32, /* of Q4_0 */
};

enum kind {
    DENSE,
    SWA,
    HYBRID,
    RECURRENT,
    OSS,
    GEMMA4,
    ASSISTANT, /* the head of GEMMA4 */
};
static const char *const kind_names[] = {"dense", "swa", "hybrid", "recurrent", "oss", "gemma4"};
static const char *const architectures[] = {"qwen3",   "gemma3", "qwen35",          "mamba",
                                            "gpt-oss", "gemma4", "gemma4-assistant"};

enum part {
    TRUNK,
    HEAD,
    WHOLE
};
static const char *const part_names[] = {"trunk", "head"};

struct shape {
    int width, feed_forward, layers, heads, kv_heads, head_size, vocab, context;
    enum ggml_type type;
    enum kind kind;
    int experts, experts_used, window_tokens;
    int attention_interval; /* every so many layers, one has no recurrent state or window */
    int state_size, state_heads, state_groups;
};
#define SMALL_KINDS DENSE, 0, 2, 32, 2, 32, 2, 2
static const char *const shape_names[] = {"tiny", "0.6b", "8b", "27b", "31b", "35b-a3b", "oss-20b"};
static const struct shape shapes[] = {
    {64, 128, 2, 2, 1, 64, 512, 2048, GGML_TYPE_F32, SMALL_KINDS},
    {1024, 3072, 28, 16, 8, 128, 151936, 40960, GGML_TYPE_Q4_0, SMALL_KINDS},
    {4096, 12288, 36, 32, 8, 128, 151936, 40960, GGML_TYPE_Q4_0, SMALL_KINDS},
    {5120, 17408, 64, 24, 4, 256, 248320, 262144, GGML_TYPE_Q4_0, HYBRID, 0, 0, 0, 4, 128, 48, 16},
    {5376, 21504, 60, 32, 16, 256, 262144, 262144, GGML_TYPE_Q4_0, GEMMA4, 0, 0, 1024, 6, 0, 0, 0},
    {2048, 512, 40, 16, 2, 256, 248320, 262144, GGML_TYPE_Q4_0, HYBRID, 256, 8, 0, 4, 128, 32, 16},
    {2880, 2880, 24, 64, 8, 64, 201088, 131072, GGML_TYPE_Q4_0, OSS, 32, 4, 128, 0, 0, 0, 0},
};

struct model {
    struct shape shape;
    int seed, splits;
    int head_gain; /* 0 without a head */
    enum part part;
    int target_width; /* of an assistant */
    bool ascii, sparse;
    const char *template;
    struct ggml_context *headers; /* the tensors, without data */
    struct ggml_tensor *tensors[MAX_TENSORS];
    int tensor_count;
    uint64_t random;
};

static void require(bool holds, const char *message)
{
    if (!holds) {
        fprintf(stderr, "%s\n", message);
        exit(2);
    }
}

/* Tensors */

/* `count` matrices, of the shape's type where libllama allows it. `rows` is 0 for a vector. */
static void add_stack(struct model *model, int layer, const char *name, int columns, int rows,
                      int count)
{
    require(model->tensor_count < MAX_TENSORS, "too many layers");
    bool is_matrix =
        rows && strstr(name, ".weight") && columns >= BLOCK_VALUES && !strstr(name, "gate_inp");
    enum ggml_type type = is_matrix ? model->shape.type : GGML_TYPE_F32;
    struct ggml_tensor *tensor =
        ggml_new_tensor_3d(model->headers, type, columns, MAX(rows, 1), count);
    model->tensors[model->tensor_count++] =
        layer < 0 ? ggml_set_name(tensor, name)
                  : ggml_format_name(tensor, "blk.%d.%s", layer, name);
}

static void add(struct model *model, int layer, const char *name, int columns, int rows)
{
    add_stack(model, layer, name, columns, rows, 1);
}

static void add_attention(struct model *model, int layer)
{
    const struct shape *s = &model->shape;
    int gates = model->shape.kind == HYBRID ? 2 : 1;
    add(model, layer, "attn_q.weight", s->width, gates * s->heads * s->head_size);
    if (s->kind != ASSISTANT) {
        add(model, layer, "attn_k.weight", s->width, s->kv_heads * s->head_size);
        add(model, layer, "attn_v.weight", s->width, s->kv_heads * s->head_size);
    }
    add(model, layer, "attn_output.weight", s->heads * s->head_size, s->width);
    if (s->kind == OSS) {
        add(model, layer, "attn_q.bias", s->heads * s->head_size, 0);
        add(model, layer, "attn_k.bias", s->kv_heads * s->head_size, 0);
        add(model, layer, "attn_v.bias", s->kv_heads * s->head_size, 0);
        add(model, layer, "attn_output.bias", s->width, 0);
        add(model, layer, "attn_sinks.weight", s->heads, 0);
        return;
    }
    add(model, layer, "attn_q_norm.weight", s->head_size, 0);
    add(model, layer, s->kind == ASSISTANT ? "layer_output_scale.weight" : "attn_k_norm.weight",
        s->kind == ASSISTANT ? 1 : s->head_size, 0);
}

static int state_width(const struct shape *s)
{
    return s->state_size * s->state_heads;
}

static void add_delta_net(struct model *model, int layer)
{
    int width = model->shape.width, inner = state_width(&model->shape);
    int convolved = inner + 2 * model->shape.state_groups * model->shape.state_size;
    add(model, layer, "attn_qkv.weight", width, convolved);
    add(model, layer, "attn_gate.weight", width, inner);
    add(model, layer, "ssm_conv1d.weight", CONV_TAPS, convolved);
    add(model, layer, "ssm_dt.bias", model->shape.state_heads, 0);
    add(model, layer, "ssm_a", model->shape.state_heads, 0);
    add(model, layer, "ssm_alpha.weight", width, model->shape.state_heads);
    add(model, layer, "ssm_beta.weight", width, model->shape.state_heads);
    add(model, layer, "ssm_norm.weight", model->shape.state_size, 0);
    add(model, layer, "ssm_out.weight", inner, width);
}

static void add_mamba(struct model *model, int layer)
{
    int inner = 2 * model->shape.width;
    add(model, layer, "ssm_in.weight", model->shape.width, 2 * inner);
    add(model, layer, "ssm_conv1d.weight", CONV_TAPS, inner);
    add(model, layer, "ssm_conv1d.bias", inner, 0);
    add(model, layer, "ssm_x.weight", inner,
        model->shape.state_heads + 2 * model->shape.state_size);
    add(model, layer, "ssm_dt.weight", model->shape.state_heads, inner);
    add(model, layer, "ssm_dt.bias", inner, 0);
    add(model, layer, "ssm_a", model->shape.state_size, inner);
    add(model, layer, "ssm_d", inner, 0);
    add(model, layer, "ssm_out.weight", inner, model->shape.width);
}

static void add_experts(struct model *model, int layer)
{
    int width = model->shape.width, inner = model->shape.feed_forward;
    add(model, layer, "ffn_gate_inp.weight", width, model->shape.experts);
    add_stack(model, layer, "ffn_gate_exps.weight", width, inner, model->shape.experts);
    add_stack(model, layer, "ffn_up_exps.weight", width, inner, model->shape.experts);
    add_stack(model, layer, "ffn_down_exps.weight", inner, width, model->shape.experts);
    if (model->shape.kind == OSS) {
        add(model, layer, "ffn_gate_inp.bias", model->shape.experts, 0);
        add(model, layer, "ffn_gate_exps.bias", inner, model->shape.experts);
        add(model, layer, "ffn_up_exps.bias", inner, model->shape.experts);
        add(model, layer, "ffn_down_exps.bias", width, model->shape.experts);
    }
    if (model->shape.kind != HYBRID)
        return;
    add(model, layer, "ffn_gate_inp_shexp.weight", width, 0);
    add(model, layer, "ffn_gate_shexp.weight", width, inner);
    add(model, layer, "ffn_up_shexp.weight", width, inner);
    add(model, layer, "ffn_down_shexp.weight", inner, width);
}

static void add_layer(struct model *model, int layer)
{
    const struct shape *s = &model->shape;
    add(model, layer, "attn_norm.weight", s->width, 0);
    if (model->shape.kind == RECURRENT) {
        add_mamba(model, layer);
        return;
    }
    if (model->shape.kind == HYBRID && layer < s->layers && (layer + 1) % s->attention_interval)
        add_delta_net(model, layer);
    else
        add_attention(model, layer);
    if (model->shape.kind != DENSE)
        add(model, layer, "post_attention_norm.weight", s->width, 0);
    if (s->kind != HYBRID && s->kind != OSS)
        add(model, layer, "ffn_norm.weight", s->width, 0);
    if (s->kind == SWA || s->kind >= GEMMA4)
        add(model, layer, "post_ffw_norm.weight", s->width, 0);
    if (model->shape.experts) {
        add_experts(model, layer);
        return;
    }
    add(model, layer, "ffn_gate.weight", s->width, s->feed_forward);
    add(model, layer, "ffn_up.weight", s->width, s->feed_forward);
    add(model, layer, "ffn_down.weight", s->feed_forward, s->width);
}

static bool has_head_block(const struct model *model)
{
    return model->head_gain && model->part != TRUNK && model->shape.kind == HYBRID;
}

static void add_tensors(struct model *model)
{
    const struct shape *s = &model->shape;
    add(model, -1, "token_embd.weight", s->width, s->vocab);
    add(model, -1, "output_norm.weight", s->width, 0);
    if (s->kind == ASSISTANT) {
        add(model, -1, "nextn.pre_projection.weight", 2 * model->target_width, s->width);
        add(model, -1, "nextn.post_projection.weight", s->width, model->target_width);
    } else {
        add(model, -1, "output.weight", s->width, s->vocab);
    }
    if (s->kind >= GEMMA4)
        add(model, -1, "rope_freqs.weight", s->head_size / 2, 0);
    for (int layer = 0; layer < s->layers && (model->part != HEAD || s->kind == ASSISTANT); layer++)
        add_layer(model, layer);
    if (!has_head_block(model))
        return;
    add_layer(model, s->layers);
    add(model, s->layers, "nextn.eh_proj.weight", 2 * s->width, s->width);
    add(model, s->layers, "nextn.enorm.weight", s->width, 0);
    add(model, s->layers, "nextn.hnorm.weight", s->width, 0);
    add(model, s->layers, "nextn.shared_head_norm.weight", s->width, 0);
}

/* Weights */

static uint64_t next_random(struct model *model) /* SplitMix64 */
{
    uint64_t z = model->random += 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

static bool is_emitted(const struct model *model, int64_t token)
{
    if (token >= FIRST_MARKER)
        return token >= FIRST_WORD;
    return !model->ascii || (token >= ' ' && token <= '~');
}

/* Fills a row with values of the given mean and standard deviation. */
static void fill_row(struct model *model, const struct ggml_tensor *tensor, float mean,
                     float deviation, void *row)
{
    if (tensor->type == GGML_TYPE_F32) {
        for (int64_t i = 0; i < tensor->ne[0]; i++) {
            float uniform = (float)(next_random(model) >> 40) / (1 << 23) - 1;
            ((float *)row)[i] = mean + deviation * sqrtf(3) * uniform;
        }
        return;
    }
    /* A Q4_0 block is a scale and 32 values from -8 to 7. Scales of either sign centre them. */
    const float nibble_deviation = 4.6F;
    ggml_fp16_t scales[] = {ggml_fp32_to_fp16(deviation / nibble_deviation),
                            ggml_fp32_to_fp16(-deviation / nibble_deviation)};
    for (size_t at = 0; at < tensor->nb[1]; at += tensor->nb[0]) {
        uint64_t nibbles[] = {next_random(model), next_random(model)};
        memcpy((char *)row + at, &scales[next_random(model) & 1], sizeof scales[0]);
        memcpy((char *)row + at + sizeof scales[0], nibbles, sizeof nibbles);
    }
}

/* Large embeddings outweigh what the layers add, so the next token mostly follows from the last.
 * A head that passes on that token's embedding, and a little of the hidden row, then guesses it. */
static void fill_projection_row(const struct model *model, const struct ggml_tensor *tensor,
                                int64_t index, void *row)
{
    float *values = calloc((size_t)tensor->ne[0], sizeof *values);
    require(values, "out of memory");
    values[index] = 8.0F * (float)model->head_gain;
    values[index + tensor->ne[1]] = values[index] / 20;
    ggml_quantize_chunk(tensor->type, values, row, 0, 1, tensor->ne[0], NULL);
    free(values);
}

static void write_weights(struct model *model, const struct ggml_tensor *tensor, FILE *file)
{
    bool is_output = strcmp(tensor->name, "output.weight") == 0;
    float mean = 0;
    float deviation = (is_output ? 4.0F : 1.0F) / sqrtf((float)tensor->ne[0]);
    if (model->head_gain && strcmp(tensor->name, "token_embd.weight") == 0) {
        deviation = (float)model->head_gain;
    } else if (strstr(tensor->name, "norm") || strstr(tensor->name, "rope_freqs") ||
               strstr(tensor->name, "scale")) {
        mean = 1;
        deviation = 0;
    } else if (strcmp(strrchr(tensor->name, '.'), ".ssm_a") == 0) { /* the state must decay */
        mean = -0.1F;
        deviation = 0.02F;
    }
    void *row = malloc(tensor->nb[1]);
    require(row, "out of memory");
    for (int64_t i = 0; i < ggml_nrows(tensor); i++) {
        if (strstr(tensor->name, "eh_proj"))
            fill_projection_row(model, tensor, i, row);
        else
            fill_row(model, tensor, mean, !is_output || is_emitted(model, i) ? deviation : 0, row);
        fwrite(row, tensor->nb[1], 1, file);
    }
    free(row);
    for (size_t size_bytes = ggml_nbytes(tensor); size_bytes % GGUF_DEFAULT_ALIGNMENT; size_bytes++)
        putc(0, file);
}

static void leave_hole(const struct ggml_tensor *tensor, FILE *file)
{
    off_t end = lseek(fileno(file), 0, SEEK_END);
    off_t size_bytes = (off_t)GGML_PAD(ggml_nbytes(tensor), GGUF_DEFAULT_ALIGNMENT);
    require(ftruncate(fileno(file), end + size_bytes) == 0, "cannot write the file");
}

/* Metadata */

/* Byte-level BPE spells each unprintable byte as the next unused character from U+0100. */
static void spell_bytes(char (*texts)[TOKEN_BYTES])
{
    ucs4_t spare = 0x100;
    for (ucs4_t byte = 0; byte < FIRST_MARKER; byte++) {
        bool printable = (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
        u8_uctomb((uint8_t *)texts[byte], printable ? byte : spare++, TOKEN_BYTES);
    }
}

static void set_vocabulary(struct gguf_context *gguf, size_t count)
{
    size_t words = count - FIRST_WORD;
    char(*texts)[TOKEN_BYTES] = calloc(count + words, sizeof *texts); /* tokens, then merges */
    const char **pointers = calloc(count + words, sizeof *pointers);
    int32_t *types = calloc(count, sizeof *types);
    require(texts && pointers && types, "out of memory");

    spell_bytes(texts);
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        COPY_TEXT(texts[FIRST_MARKER + i], markers[i]);
    /* Each word is a letter, or an earlier word, with one more letter. */
    for (size_t i = 0; i < words; i++) {
        size_t stem = i / LETTERS;
        char start[TOKEN_BYTES / 2];
        COPY_TEXT(start, texts[stem < LETTERS ? 'a' + stem : FIRST_WORD + stem - LETTERS]);
        int letter = 'a' + (int)(i % LETTERS);
        snprintf(texts[FIRST_WORD + i], TOKEN_BYTES, "%s%c", start, letter);
        snprintf(texts[count + i], TOKEN_BYTES, "%s %c", start, letter);
    }
    for (size_t i = 0; i < count + words; i++)
        pointers[i] = texts[i];
    for (size_t i = 0; i < count; i++)
        types[i] = 1; /* normal */
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        types[FIRST_MARKER + i] = i < CONTROL_MARKERS ? 3 /* control */ : 4 /* user-defined */;

    gguf_set_val_str(gguf, "tokenizer.ggml.model", "gpt2");
    gguf_set_val_str(gguf, "tokenizer.ggml.pre", "qwen2");
    gguf_set_arr_str(gguf, "tokenizer.ggml.tokens", pointers, count);
    gguf_set_arr_str(gguf, "tokenizer.ggml.merges", pointers + count, words);
    gguf_set_arr_data(gguf, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, types, count);
    gguf_set_val_u32(gguf, "tokenizer.ggml.bos_token_id", FIRST_MARKER);
    gguf_set_val_u32(gguf, "tokenizer.ggml.eos_token_id", END_OF_TURN);
    gguf_set_val_bool(gguf, "tokenizer.ggml.add_bos_token", false);
    free(types);
    free(pointers);
    free(texts);
}

static const char *architecture(const struct model *model)
{
    if (model->shape.experts && model->shape.kind != OSS)
        return model->shape.kind == HYBRID ? "qwen35moe" : "qwen3moe";
    return architectures[model->shape.kind];
}

/* The architecture's key for `name`. Valid until the next call. */
static const char *key(const struct model *model, const char *name)
{
    static char text[96];
    snprintf(text, sizeof text, "%s.%s", architecture(model), name);
    return text;
}

static void set_state_metadata(struct gguf_context *gguf, const struct model *model)
{
    int inner = model->shape.kind == HYBRID ? state_width(&model->shape) : 2 * model->shape.width;
    gguf_set_val_u32(gguf, key(model, "ssm.conv_kernel"), CONV_TAPS);
    gguf_set_val_u32(gguf, key(model, "ssm.inner_size"), inner);
    gguf_set_val_u32(gguf, key(model, "ssm.state_size"), model->shape.state_size);
    gguf_set_val_u32(gguf, key(model, "ssm.time_step_rank"), model->shape.state_heads);
    if (model->shape.kind == HYBRID) {
        int32_t section = model->shape.head_size / 8;
        int32_t sections[] = {2 * section, section, section, 0};
        gguf_set_val_u32(gguf, key(model, "ssm.group_count"), model->shape.state_groups);
        gguf_set_val_u32(gguf, key(model, "full_attention_interval"),
                         model->shape.attention_interval);
        gguf_set_arr_data(gguf, key(model, "rope.dimension_sections"), GGUF_TYPE_INT32, sections,
                          COUNT_OF(sections));
    }
}

/* The last layer has no window. */
static void set_gemma4_metadata(struct gguf_context *gguf, const struct model *model)
{
    const struct shape *s = &model->shape;
    bool windows[MAX_TENSORS];
    for (int layer = 0; layer < s->layers; layer++)
        windows[layer] = (s->layers - 1 - layer) % s->attention_interval != 0;
    gguf_set_arr_data(gguf, key(model, "attention.sliding_window_pattern"), GGUF_TYPE_BOOL, windows,
                      s->layers);
    gguf_set_val_u32(gguf, key(model, "attention.sliding_window"), s->window_tokens);
    gguf_set_val_u32(gguf, key(model, "attention.key_length_swa"), s->head_size);
    gguf_set_val_u32(gguf, key(model, "attention.value_length_swa"), s->head_size);
    gguf_set_val_u32(gguf, key(model, "embedding_length_per_layer_input"), 0);
    if (s->kind != ASSISTANT)
        return;
    gguf_set_val_u32(gguf, key(model, "embedding_length_out"), model->target_width);
    gguf_set_val_u32(gguf, key(model, "nextn_predict_layers"), s->layers);
}

static void set_metadata(struct gguf_context *gguf, const struct model *model)
{
    const struct shape *s = &model->shape;
    gguf_set_val_str(gguf, "general.architecture", architecture(model));
    gguf_set_val_u32(gguf, key(model, "context_length"), s->context);
    gguf_set_val_u32(gguf, key(model, "embedding_length"), s->width);
    gguf_set_val_u32(gguf, key(model, "block_count"), s->layers + has_head_block(model));
    if (has_head_block(model))
        gguf_set_val_u32(gguf, key(model, "nextn_predict_layers"), 1);
    if (s->kind >= GEMMA4)
        set_gemma4_metadata(gguf, model);
    gguf_set_val_f32(gguf, key(model, "attention.layer_norm_rms_epsilon"), 1e-6F);
    if (model->shape.kind != RECURRENT) {
        gguf_set_val_u32(gguf, key(model, "feed_forward_length"), s->feed_forward);
        gguf_set_val_u32(gguf, key(model, "attention.head_count"), s->heads);
        gguf_set_val_u32(gguf, key(model, "attention.head_count_kv"), s->kv_heads);
        gguf_set_val_u32(gguf, key(model, "attention.key_length"), s->head_size);
        gguf_set_val_u32(gguf, key(model, "attention.value_length"), s->head_size);
    }
    if (s->kind == SWA || s->kind == OSS) {
        gguf_set_val_u32(gguf, key(model, "attention.sliding_window"), model->shape.window_tokens);
        gguf_set_val_u32(gguf, key(model, "attention.sliding_window_pattern"), 2);
    }
    if (model->shape.experts) {
        gguf_set_val_u32(gguf, key(model, "expert_count"), model->shape.experts);
        gguf_set_val_u32(gguf, key(model, "expert_used_count"), model->shape.experts_used);
        gguf_set_val_u32(gguf, key(model, "expert_feed_forward_length"), s->feed_forward);
        gguf_set_val_u32(gguf, key(model, "expert_shared_feed_forward_length"), s->feed_forward);
    }
    if (model->shape.kind == HYBRID || model->shape.kind == RECURRENT)
        set_state_metadata(gguf, model);
    set_vocabulary(gguf, s->vocab);
    if (*model->template)
        gguf_set_val_str(gguf, "tokenizer.chat_template", model->template);
}

/* Files */

/* Streams the weights, so that a large model takes no memory. Prints the first file's path. */
static void write_split(struct model *model, const char *out, int split)
{
    char path[PATH_MAX];
    struct gguf_context *gguf = gguf_init_empty();
    if (split == 0)
        set_metadata(gguf, model);
    COPY_TEXT(path, out);
    if (model->splits > 1) {
        snprintf(path, sizeof path, "%.*s-%05d-of-%05d.gguf", (int)(strlen(out) - strlen(".gguf")),
                 out, split + 1, model->splits);
        gguf_set_val_u16(gguf, "split.no", split);
        gguf_set_val_u16(gguf, "split.count", model->splits);
        gguf_set_val_i32(gguf, "split.tensors.count", model->tensor_count);
    }
    int first = split * model->tensor_count / model->splits;
    int end = (split + 1) * model->tensor_count / model->splits;
    for (int i = first; i < end; i++)
        gguf_add_tensor(gguf, model->tensors[i]);
    require(gguf_write_to_file(gguf, path, true), "cannot create the file");
    gguf_free(gguf);

    FILE *file = fopen(path, "ae");
    require(file, "cannot open the file");
    for (int i = first; i < end; i++)
        if (model->sparse)
            leave_hole(model->tensors[i], file);
        else
            write_weights(model, model->tensors[i], file);
    require(!ferror(file) && fclose(file) == 0, "cannot write the file");
    if (split == 0)
        puts(path);
}

/* Options */

static int choice(const char *text, const char *const *names, size_t count)
{
    size_t i = 0;
    while (i < count && strcmp(text, names[i]) != 0)
        i++;
    require(i < count, usage);
    return (int)i;
}

static int number(const char *text)
{
    char *end;
    long value = strtol(text, &end, 10);
    require(end != text && !*end && value >= 0 && value <= 1 << 24, usage);
    return (int)value;
}

static void set_option(struct model *model, int option, struct buf *template)
{
    struct shape *s = &model->shape;
    int *const numbers[] = {&s->width,      &s->feed_forward,      &s->layers,
                            &s->vocab,      &s->context,           &model->seed,
                            &model->splits, &model->shape.experts, &model->head_gain};
    if (option == 's') {
        *s = shapes[choice(optarg, shape_names, COUNT_OF(shape_names))];
        model->ascii |= s->type != GGML_TYPE_F32;
    } else if (option == 'k') {
        model->shape.kind = choice(optarg, kind_names, COUNT_OF(kind_names));
    } else if (option == 'o') {
        model->part = choice(optarg, part_names, COUNT_OF(part_names));
    } else if (option == 't') {
        require(file_read(optarg, MAX_TEMPLATE_BYTES, template) == 0, "cannot read the template");
        model->template = buf_text(template);
    } else if (option == 'q') {
        s->type = GGML_TYPE_Q4_0;
    } else if (option == 'a') {
        model->ascii = true;
    } else if (option == 'h') {
        model->sparse = true;
    } else {
        require(option < (int)COUNT_OF(numbers), usage);
        *numbers[option] = number(optarg);
    }
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"width", 1, NULL, 0},
                                            {"feed-forward", 1, NULL, 1},
                                            {"layers", 1, NULL, 2},
                                            {"vocab", 1, NULL, 3},
                                            {"context", 1, NULL, 4},
                                            {"seed", 1, NULL, 5},
                                            {"splits", 1, NULL, 6},
                                            {"shape", 1, NULL, 's'},
                                            {"kind", 1, NULL, 'k'},
                                            {"ascii", 0, NULL, 'a'},
                                            {"template", 1, NULL, 't'},
                                            {"experts", 1, NULL, 7},
                                            {"quantized", 0, NULL, 'q'},
                                            {"mtp", 1, NULL, 8},
                                            {"only", 1, NULL, 'o'},
                                            {"sparse", 0, NULL, 'h'},
                                            {0}};
    struct model model = {.shape = shapes[0], .splits = 1, .part = WHOLE, .template = chatml};
    struct buf template = {0};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) >= 0;)
        set_option(&model, option, &template);
    require(optind == argc - 1, usage);
    const char *suffix = strrchr(argv[optind], '.');
    require(suffix && strcmp(suffix, ".gguf") == 0 && model.splits > 0, usage);
    require(model.shape.vocab > FIRST_WORD, "the vocabulary needs more than 263 tokens");
    enum kind kind = model.shape.kind;
    require(model.shape.experts ? kind == DENSE || kind == HYBRID || kind == OSS : kind != OSS,
            usage);
    require(model.head_gain ? kind == HYBRID : model.part == WHOLE || kind == GEMMA4, usage);
    if (kind == GEMMA4 && model.part == HEAD) {
        model.shape.kind = ASSISTANT;
        model.target_width = model.shape.width;
        model.shape.width /= 2;
    }

    model.random = model.seed;
    model.headers = ggml_init((struct ggml_init_params){
        .mem_size = MAX_TENSORS * ggml_tensor_overhead(), .no_alloc = true});
    add_tensors(&model);
    for (int split = 0; split < model.splits; split++)
        write_split(&model, argv[optind], split);
    ggml_free(model.headers);
    buf_free(&template);
    return 0;
}
