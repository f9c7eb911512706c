#include "admission/catalog/info_reader.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "base/units.h"

#define VOCABULARY_KEY "tokenizer.ggml.tokens"
#define FIELD(name) offsetof(struct info_reader, name)

/* By what follows the architecture's name in a key. Each field is an int32_t. */
static const struct {
    const char *key;
    size_t field;
} sizes[] = {
    {".context_length", FIELD(info.trained_context)},
    {".block_count", FIELD(info.layers)},
    {".nextn_predict_layers", FIELD(info.prediction_layers)},
    {".embedding_length", FIELD(info.embedding_width)},
    {".embedding_length_out", FIELD(info.output_width)},
    {".attention.head_count", FIELD(info.heads)},
    {".attention.head_count_kv", FIELD(info.kv_heads)},
    {".attention.key_length", FIELD(info.key_width)},
    {".attention.value_length", FIELD(info.value_width)},
    {".attention.sliding_window", FIELD(info.window_tokens)},
    {".attention.sliding_window_pattern", FIELD(window_period)},
    {".ssm.inner_size", FIELD(state_width)},
    {".ssm.state_size", FIELD(state_size)},
    {".expert_count", FIELD(info.experts)},
    {".expert_used_count", FIELD(info.used_experts)},
    {".pooling_type", FIELD(info.stated_pooling)},
    {".vocab_size", FIELD(stated_token_count)},
};

/* A token that no key names is found by its spelling. The second key is an older name. */
static const struct {
    const char *keys[2];
    const char *spellings[10];
} special_tokens[SPECIAL_TOKEN_COUNT] = {
    [TOKEN_BOS] = {.keys = {"bos_token_id"}},
    [TOKEN_EOS] = {.keys = {"eos_token_id"}},
    [TOKEN_FIM_PREFIX] = {{"fim_pre_token_id", "prefix_token_id"},
                          {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>",
                           "<PRE>", "▁<PRE>", "<|code_prefix|>", "<|prefix|>",
                           "<|plamo:fim_prefix|>"}},
    [TOKEN_FIM_SUFFIX] = {{"fim_suf_token_id", "suffix_token_id"},
                          {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>",
                           "<SUF>", "▁<SUF>", "<|code_suffix|>", "<|suffix|>",
                           "<|plamo:fim_suffix|>"}},
    [TOKEN_FIM_MIDDLE] = {{"fim_mid_token_id", "middle_token_id"},
                          {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>",
                           "<MID>", "▁<MID>", "<|code_middle|>", "<|middle|>",
                           "<|plamo:fim_middle|>"}},
    [TOKEN_FIM_REPOSITORY] = {{"fim_rep_token_id"},
                              {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>",
                               "<reponame>"}},
    [TOKEN_FIM_SEPARATOR] = {{"fim_sep_token_id"}, {"<|file_sep|>", "<|plamo:file_separator|>"}},
};

/* For a file that names no BOS or EOS. Other tokenizers then have none. */
static const struct {
    const char *tokenizer;
    int32_t bos, eos;
} default_tokens[] = {
    {"llama", 1, 2},       {"plamo2", 1, 2},       {"plamo3", 1, 2},        {"gpt2", 11, 11},
    {"hybriddna", 11, 11}, {"whitespace", 11, 11}, {"bert", 101, NO_TOKEN}, {"t5", NO_TOKEN, 1},
};

/* One layer in so many has no window, where the file does not say. In other models it is 2. */
static const struct {
    const char *architecture;
    int32_t period;
} window_periods[] = {
    {"gemma3", 6}, {"gemma3n", 5}, {"cohere2", 4}, {"exaone4", 4}, {"olmo2", 4},
};

/* Those that libllama has a head's graph for. Others have the tensors, and would crash it. */
static const char *const drafting_architectures[] = {
    "bailingmoe3", "cohere2moe", "deepseek2", "deepseek32", "deepseek4",      "glm-dsa",
    "glm4moe",     "glm5-next",  "hy_v3",     "mimo2",      "nemotron_h_moe", "qwen35",
    "qwen35moe",   "qwen3next",  "qwen4exp",  "step35",
};

/* By general.file_type. */
static const char *const file_types[] = {
    [0] = "F32",      [1] = "F16",      [2] = "Q4_0",       [3] = "Q4_1",    [7] = "Q8_0",
    [8] = "Q5_0",     [9] = "Q5_1",     [10] = "Q2_K",      [11] = "Q3_K_S", [12] = "Q3_K_M",
    [13] = "Q3_K_L",  [14] = "Q4_K_S",  [15] = "Q4_K_M",    [16] = "Q5_K_S", [17] = "Q5_K_M",
    [18] = "Q6_K",    [19] = "IQ2_XXS", [20] = "IQ2_XS",    [21] = "Q2_K_S", [22] = "IQ3_XS",
    [23] = "IQ3_XXS", [24] = "IQ1_S",   [25] = "IQ4_NL",    [26] = "IQ3_S",  [27] = "IQ3_M",
    [28] = "IQ2_S",   [29] = "IQ2_M",   [30] = "IQ4_XS",    [31] = "IQ1_M",  [32] = "BF16",
    [36] = "TQ1_0",   [37] = "TQ2_0",   [38] = "MXFP4_MOE", [39] = "NVFP4",  [40] = "Q1_0",
    [41] = "Q2_0",
};

static bool equals(const char *text, const char *other)
{
    return other && strcmp(text, other) == 0;
}

static int32_t capped(uint64_t number)
{
    return (int32_t)MIN(number, INT32_MAX);
}

static void on_token(void *owner, uint64_t index, const char *text)
{
    struct info_reader *reader = owner;
    if (!strchr(text, '<'))
        return;
    for (int token = 0; token < SPECIAL_TOKEN_COUNT; token++)
        for (const char *const *spelling = special_tokens[token].spellings; *spelling; spelling++)
            if (reader->spelled_tokens[token] == NO_TOKEN && equals(text, *spelling))
                reader->spelled_tokens[token] = capped(index);
}

static void on_number(struct info_reader *reader, const char *key, uint64_t number)
{
    const char *name = strchrnul(key, '.');
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (equals(name, sizes[i].key))
            *(int32_t *)(void *)((char *)reader + sizes[i].field) = capped(number);
    if (equals(name, ".attention.causal"))
        reader->info.is_encoder = !number;
    if (equals(key, "general.file_type") && number < COUNT_OF(file_types))
        reader->info.quantization = file_types[number];
    if (!text_starts_with(key, "tokenizer.ggml."))
        return;
    name = key + strlen("tokenizer.ggml.");
    for (int token = 0; token < SPECIAL_TOKEN_COUNT; token++)
        if (equals(name, special_tokens[token].keys[0]) ||
            equals(name, special_tokens[token].keys[1]))
            reader->stated_tokens[token] = capped(number);
}

static void on_text(struct info_reader *reader, const char *key, const struct gguf_value *value)
{
    if (equals(key, "general.architecture"))
        COPY_TEXT(reader->info.architecture, value->text);
    else if (equals(key, "tokenizer.ggml.model"))
        COPY_TEXT(reader->tokenizer, value->text);
    else if (equals(key, "tokenizer.chat_template"))
        reader->info.chat_template.place = value->place;
    else if (equals(key, "tokenizer.chat_template.tool_use"))
        reader->info.tool_template.place = value->place;
}

static void on_texts(struct info_reader *reader, const char *key, const struct gguf_value *value)
{
    if (equals(key, VOCABULARY_KEY)) {
        reader->info.token_count = capped(value->count);
        reader->vocabulary = value->place;
    } else if (equals(key, "tokenizer.ggml.merges")) {
        reader->info.merge_count = capped(value->count);
    } else if (equals(strchrnul(key, '.'), ".classifier.output_labels")) {
        reader->info.class_labels = capped(value->count);
    }
}

static void on_pair(void *owner, const char *key, const struct gguf_value *value)
{
    if (value->kind == GGUF_TEXT)
        on_text(owner, key, value);
    else if (value->kind == GGUF_TEXTS)
        on_texts(owner, key, value);
    else if (value->kind == GGUF_NUMBERS && value->place.size_bytes == value->count &&
             equals(strchrnul(key, '.'), ".attention.sliding_window_pattern"))
        ((struct info_reader *)owner)->window_flags = value->place;
    else
        on_number(owner, key, value->number);
}

/* No key says which layers are recurrent and which attend, but their tensors' names do. */
static void note_layer(struct info_reader *reader, const char *name, int64_t elements)
{
    static const char *const recurrent_parts[] = {".ssm_", ".time_mix_", ".shortconv."};
    if (!text_starts_with(name, "blk."))
        return;
    char *part = NULL;
    unsigned long layer = strtoul(name + strlen("blk."), &part, 10);
    reader->has_first_layer |= layer == 0;
    reader->has_head_tensors |= text_starts_with(part, ".nextn.");
    if (layer >= INFO_LAYERS_MAX)
        return;
    for (size_t i = 0; i < COUNT_OF(recurrent_parts); i++)
        reader->recurrent[layer] |= text_starts_with(part, recurrent_parts[i]);
    bool latent = equals(part, ".attn_kv_a_mqa.weight");
    if (latent || equals(part, ".attn_k.weight")) {
        reader->caches[layer] = latent ? CACHES_LATENT : CACHES_PROJECTION;
        reader->projection_elements[layer] = elements;
    } else if (!reader->caches[layer] && text_starts_with(part, ".attn_") &&
               !strstr(part, "norm")) {
        reader->caches[layer] = CACHES_HEADS;
    }
}

static void on_tensor(void *owner, const struct gguf_tensor *tensor)
{
    struct info_reader *reader = owner;
    const char *type = tensor->type;
    int64_t added = MIN((int64_t)tensor->elements, SIZE_MAX_BYTES - reader->info.parameters);
    reader->info.parameters += added;
    size_t i = 0;
    while (i + 1 < INFO_TYPES_MAX && reader->types[i].name && !equals(type, reader->types[i].name))
        i++;
    reader->types[i].name = type;
    reader->types[i].elements += added;
    note_layer(reader, tensor->name, added);
    reader->info.has_encoders |=
        text_starts_with(tensor->name, "v.") || text_starts_with(tensor->name, "mm.");
    /* A square cls.weight is only BERT's pooler. */
    reader->info.has_scorer |=
        equals(tensor->name, "cls.output.weight") ||
        (equals(tensor->name, "cls.weight") && tensor->elements == tensor->row_elements);
}

const struct gguf_visitor *info_reader_begin(struct info_reader *reader)
{
    *reader = (struct info_reader){
        .visitor = {reader, on_pair, VOCABULARY_KEY, on_token, on_tensor},
        .info.modalities = MODALITY_TEXT,
    };
    for (int token = 0; token < SPECIAL_TOKEN_COUNT; token++)
        reader->stated_tokens[token] = reader->spelled_tokens[token] = NO_TOKEN;
    return &reader->visitor;
}

const struct gguf_visitor *info_reader_continue(struct info_reader *reader)
{
    reader->visitor = (struct gguf_visitor){.owner = reader, .tensor = on_tensor};
    return &reader->visitor;
}

static const char *commonest_type(const struct info_reader *reader)
{
    size_t most = 0;
    for (size_t i = 1; i < INFO_TYPES_MAX; i++)
        if (reader->types[i].elements > reader->types[most].elements)
            most = i;
    const char *name = reader->types[most].name;
    return name && *name ? name : NULL;
}

static void settle_sizes(const struct info_reader *reader, struct model_info *info)
{
    int32_t head_width = info->heads ? info->embedding_width / info->heads : 0;
    info->output_width = info->output_width ? info->output_width : info->embedding_width;
    info->kv_heads = info->kv_heads ? info->kv_heads : info->heads;
    info->key_width = info->key_width ? info->key_width : head_width;
    info->value_width = info->value_width ? info->value_width : head_width;
    info->layers = MAX(info->layers - info->prediction_layers, 0);
    for (int32_t layer = 0; layer < MIN(info->layers, INFO_LAYERS_MAX); layer++)
        info->recurrent_layers += reader->recurrent[layer];
    if (!info->quantization)
        info->quantization = commonest_type(reader);
}

static double cached_values(const struct info_reader *reader, int32_t layer)
{
    const struct model_info *info = &reader->info;
    double width = (double)reader->projection_elements[layer] / MAX(info->embedding_width, 1);
    if (reader->caches[layer] == CACHES_PROJECTION || reader->caches[layer] == CACHES_LATENT)
        return reader->caches[layer] == CACHES_LATENT ? width : 2 * width;
    if (reader->caches[layer] == CACHES_NOTHING || reader->recurrent[layer])
        return 0;
    return (double)info->kv_heads * ((double)info->key_width + info->value_width);
}

static int32_t window_period(const struct info_reader *reader)
{
    for (size_t i = 0; !reader->window_period && i < COUNT_OF(window_periods); i++)
        if (equals(reader->info.architecture, window_periods[i].architecture))
            return window_periods[i].period;
    return reader->window_period ? reader->window_period : 2;
}

static int64_t whole_count(double count)
{
    return (int64_t)MIN(count, (double)SIZE_MAX_BYTES);
}

static int settle_caches(struct info_reader *reader, const char *path, struct fault *fault)
{
    struct model_info *info = &reader->info;
    struct gguf_place place = reader->window_flags;
    struct buf flags = {0};
    place.size_bytes = MIN(place.size_bytes, INFO_LAYERS_MAX);
    int result = place.size_bytes ? gguf_read_text(path, place, &flags, fault) : 0;
    int32_t period = window_period(reader);
    double lasting = 0;
    double in_window = 0;
    for (int32_t layer = 0; layer < MIN(info->layers, INFO_LAYERS_MAX); layer++) {
        bool slides =
            (size_t)layer < flags.size_bytes ? flags.data[layer] != 0 : (layer + 1) % period != 0;
        *(slides && info->window_tokens ? &in_window : &lasting) += cached_values(reader, layer);
    }
    buf_free(&flags);
    info->lasting_values = whole_count(lasting);
    info->window_values = whole_count(in_window);
    info->state_values =
        whole_count((double)reader->state_width * reader->state_size * info->recurrent_layers);
    return result;
}

static void settle_head(const struct info_reader *reader, struct model_info *info)
{
    bool assists = equals(info->architecture, ENGINE_ASSISTANT_ARCHITECTURE);
    bool has_block = reader->has_head_tensors && info->prediction_layers;
    bool only_drafts = equals(info->architecture, "eagle3") || equals(info->architecture, "dflash");
    info->is_head = assists || only_drafts || (has_block && !reader->has_first_layer);
    info->has_head = assists;
    for (size_t i = 0; i < COUNT_OF(drafting_architectures); i++)
        info->has_head |= has_block && equals(info->architecture, drafting_architectures[i]);
}

/* Diffusion models attend both ways, as encoders do, yet are for generating. */
static bool is_encoder(const struct model_info *info)
{
    static const char *const diffusers[] = {"dream", "llada", "llada-moe", "rnd1"};
    for (size_t i = 0; i < COUNT_OF(diffusers); i++)
        if (equals(info->architecture, diffusers[i]))
            return false;
    return info->is_encoder || equals(info->architecture, "t5encoder");
}

static void settle_tokens(const struct info_reader *reader, struct model_info *info)
{
    bool has_text = !equals(reader->tokenizer, "none") && !equals(reader->tokenizer, "no_vocab");
    if (!has_text)
        info->token_count = reader->stated_token_count;
    for (int token = 0; token < SPECIAL_TOKEN_COUNT; token++)
        info->tokens[token] = reader->spelled_tokens[token];
    for (size_t i = 0; i < COUNT_OF(default_tokens); i++) {
        if (equals(reader->tokenizer, default_tokens[i].tokenizer)) {
            info->tokens[TOKEN_BOS] = default_tokens[i].bos;
            info->tokens[TOKEN_EOS] = default_tokens[i].eos;
        }
    }
    for (int token = 0; token < SPECIAL_TOKEN_COUNT; token++) {
        int32_t stated = reader->stated_tokens[token];
        if (stated != NO_TOKEN && stated < info->token_count)
            info->tokens[token] = stated;
        if (!has_text || info->tokens[token] >= info->token_count)
            info->tokens[token] = NO_TOKEN;
    }
}

static int spell(const struct info_reader *reader, const char *path, int32_t token,
                 char out[GGUF_TEXT_BYTES], struct fault *fault)
{
    struct gguf_place place;
    struct buf text = {0};
    if (token == NO_TOKEN)
        return 0;
    if (gguf_find_item(path, reader->vocabulary, (uint64_t)token, &place, fault) < 0)
        return -1;
    if (place.size_bytes >= GGUF_TEXT_BYTES)
        return fault_set(fault, FAULT_BAD_FILE,
                         "'%.800s' is damaged: its BOS or EOS token has more than %d bytes", path,
                         GGUF_TEXT_BYTES - 1);
    int result = gguf_read_text(path, place, &text, fault);
    (void)snprintf(out, GGUF_TEXT_BYTES, "%s", buf_text(&text));
    buf_free(&text);
    return result;
}

/* One that is too large to hash is also refused when it is asked for. */
static int hash_template(const char *path, struct template_place *template, struct fault *fault)
{
    struct buf text = {0};
    if (!template->place.size_bytes || template->place.size_bytes > TEMPLATE_MAX_BYTES)
        return 0;
    int result = gguf_read_text(path, template->place, &text, fault);
    template->hash = XXH3_64bits(buf_text(&text), text.size_bytes);
    buf_free(&text);
    return result;
}

int info_reader_end(struct info_reader *reader, const char *path, struct model_info *out,
                    struct fault *fault)
{
    struct model_info *info = &reader->info;
    info->is_encoder = is_encoder(info);
    settle_sizes(reader, info);
    settle_tokens(reader, info);
    settle_head(reader, info);
    if (settle_caches(reader, path, fault) < 0 ||
        spell(reader, path, info->tokens[TOKEN_BOS], info->bos_text, fault) < 0 ||
        spell(reader, path, info->tokens[TOKEN_EOS], info->eos_text, fault) < 0 ||
        hash_template(path, &info->chat_template, fault) < 0 ||
        hash_template(path, &info->tool_template, fault) < 0)
        return -1;
    *out = *info;
    return 0;
}
