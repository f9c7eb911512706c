/* What a model's files say about it, known before any engine starts. It has a fixed size: a
 * template stays in its file until a request needs it. */
#ifndef ADMISSION_CATALOG_MODEL_INFO_H
#define ADMISSION_CATALOG_MODEL_INFO_H

#include "admission/catalog/gguf.h"
#include "engine/engine.h"

enum {
    TEMPLATE_MAX_BYTES = 1 << 20,
    NO_TOKEN = -1,
};

enum modality {
    MODALITY_TEXT = 1,
    MODALITY_IMAGE = 2,
    MODALITY_AUDIO = 4,
};

enum special_token {
    TOKEN_BOS,
    TOKEN_EOS,
    TOKEN_FIM_PREFIX,
    TOKEN_FIM_SUFFIX,
    TOKEN_FIM_MIDDLE,
    TOKEN_FIM_REPOSITORY,
    TOKEN_FIM_SEPARATOR,
    SPECIAL_TOKEN_COUNT
};

struct template_place {
    struct gguf_place place; /* empty if the file has none */
    uint64_t hash;
};

/* A number is 0, and a text "", where the files do not say. All of it is so for an external
 * engine that declares its need, since its files are not read: `modalities` tells. */
struct model_info {
    char architecture[GGUF_TEXT_BYTES];
    const char *quantization; /* such as "Q4_K_M"; static, and NULL if it is unknown */
    int64_t parameters;
    int64_t file_bytes;  /* of all parts of the weights */
    int64_t table_bytes; /* of those, lookup tables that an engine leaves on disk */
    unsigned modalities; /* that it takes as input */

    /* Where layers differ, these are the largest. */
    int32_t trained_context;
    int32_t layers;            /* without the prediction head's */
    int32_t prediction_layers; /* of a head that drafts several tokens */
    int32_t recurrent_layers;  /* with state-space, RWKV or convolution tensors */
    int32_t embedding_width;
    int32_t output_width; /* of the vectors that it returns */
    int32_t heads, kv_heads, key_width, value_width;
    int32_t window_tokens; /* of sliding-window attention */
    int32_t experts, used_experts;

    bool has_head;     /* one that libllama can draft with, in the weights or beside them */
    bool has_encoders; /* a projector's tensors, which libllama refuses among the weights */
    bool is_head;      /* the file has nothing else */

    /* Estimates, in numbers over all layers. */
    int64_t lasting_values; /* cached for each token of the context */
    int64_t window_values;  /* cached for each token of the sliding window */
    int64_t state_values;   /* of one sequence's recurrent state */

    /* Read through model_info_pooling. */
    int32_t stated_pooling, class_labels;
    bool is_encoder;
    bool has_scorer; /* the last layer of a reranker */

    int32_t token_count, merge_count;
    int32_t tokens[SPECIAL_TOKEN_COUNT]; /* ids, or NO_TOKEN */
    char bos_text[GGUF_TEXT_BYTES], eos_text[GGUF_TEXT_BYTES];
    struct template_place chat_template, tool_template;
};

/* The one rule for what a model is for. From the `pooling` setting, it returns the engine's
 * option: "none" for a model that generates, else "mean", "cls", "last", "rank" or "tokens". */
const char *model_info_pooling(const struct model_info *info, const char *setting);

/* Whether it has the tokens to fill the gap between a prefix and a suffix. */
static inline bool model_info_fills_gaps(const struct model_info *info)
{
    return info->token_count && info->tokens[TOKEN_FIM_PREFIX] != NO_TOKEN &&
           info->tokens[TOKEN_FIM_SUFFIX] != NO_TOKEN && info->tokens[TOKEN_FIM_MIDDLE] != NO_TOKEN;
}

/* What users call a model for that task: "generate", "embed" or "rerank". */
const char *model_kind_name(enum engine_task task);

/* Appends the template for a conversation, or nothing if there is none. `path` is the file that
 * `info` was read from. FAULT_BAD_FILE or FAULT_NO_MEMORY. */
int model_info_template(const struct model_info *info, const char *path, bool with_tools,
                        struct buf *out, struct fault *fault);

#endif
