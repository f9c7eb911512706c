#include "engine/worker/llama/sizes.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "engine/protocol/job_check.h"
#include "engine/worker/llama/guard.h"

enum {
    DEFAULT_BATCH_TOKENS = 2048,
    DEFAULT_UBATCH_TOKENS = 512,
    CELLS_ALIGNMENT = 256, /* libllama rounds each sequence's context up to this */
    SCORING_OUTPUTS = 16,  /* so that an echoed prompt is scored several tokens a step */
    /* In floats: 20 MiB of logits for a step's streams and drafted tokens. */
    DRAFT_LOGITS_MAX = 5 << 20,
    /* The short inputs that may share one batch. */
    EMBEDDING_SEQUENCES = 32,
    SAMPLING_THREADS_MAX = 8,
    /* Checkpoints get the base and a share of the weights, but only a few states for each slot. */
    CHECKPOINTS_BASE_BYTES = 48 << 20,
    CHECKPOINTS_PER_SLOT = 3,
    WEIGHTS_PER_CHECKPOINT_BYTE = 25,
    /* More slots than these are for agents, and each brings its states, up to a larger share. */
    FEW_SLOTS = 4,
    WEIGHTS_PER_CHECKPOINT_BYTE_LEAST = 4,
    SAVING_BASE_BYTES = 6 << 20, /* the checksum's buffers, or a layer's recurrent state */
    USUAL_KV_HEADS = 8,
    USUAL_HEAD_WIDTH = 128,
};

struct meta_text {
    char text[64];
};

/* The value of "ARCHITECTURE.name", or "". */
static struct meta_text architecture_value(const struct llama_model *model, const char *name)
{
    struct meta_text value = {""};
    char key[128];
    llama_model_meta_val_str(model, "general.architecture", value.text, sizeof value.text);
    snprintf(key, sizeof key, "%s.%s", value.text, name);
    if (llama_model_meta_val_str(model, key, value.text, sizeof value.text) < 0)
        value.text[0] = '\0';
    return value;
}

static bool is_causal(const struct llama_model *model)
{
    return llama_model_has_decoder(model) &&
           strcmp(architecture_value(model, "attention.causal").text, "false") != 0;
}

static bool keeps_state(const struct llama_model *model)
{
    return llama_model_is_recurrent(model) || llama_model_is_hybrid(model) ||
           llama_model_n_swa(model) > 0;
}

const char *sizes_unsupported(const struct llama_model *model)
{
    if (llama_model_is_diffusion(model))
        return "diffusion models are not supported";
    if (llama_model_has_encoder(model) && llama_model_has_decoder(model))
        return "encoder-decoder models are not supported";
    return NULL;
}

/* NONE for a model that generates, or that embeds each token. */
static enum llama_pooling_type pooling_of(const struct engine_options *options)
{
    static const char *const names[] = {
        [LLAMA_POOLING_TYPE_MEAN] = "mean",
        [LLAMA_POOLING_TYPE_CLS] = "cls",
        [LLAMA_POOLING_TYPE_LAST] = "last",
        [LLAMA_POOLING_TYPE_RANK] = "rank",
    };
    for (int i = LLAMA_POOLING_TYPE_MEAN; options->pooling && i <= LLAMA_POOLING_TYPE_RANK; i++)
        if (!strcmp(options->pooling, names[i]))
            return (enum llama_pooling_type)i;
    return LLAMA_POOLING_TYPE_NONE;
}

static int32_t parallel_of(const struct engine_options *options)
{
    return MIN(MAX(options->parallel, 1), (int32_t)llama_max_parallel_sequences());
}

static int32_t plain_outputs(const struct engine_options *options)
{
    return MAX(parallel_of(options), SCORING_OUTPUTS);
}

int32_t sizes_outputs_max(const struct llama_model *model, const struct engine_options *options)
{
    int32_t vocabulary = MAX(llama_vocab_n_tokens(llama_model_get_vocab(model)), 1);
    int32_t draft_rows = MIN(1 + options->max_draft, DRAFT_LOGITS_MAX / vocabulary);
    /* A model's guesses are worth checking for every stream at once. */
    if (options->head || options->rollback_tokens)
        draft_rows = MAX(draft_rows,
                         parallel_of(options) + MIN(parallel_of(options) * ENGINE_ROLLBACK_TOKENS,
                                                    options->max_draft));
    return MAX(plain_outputs(options), draft_rows);
}

int32_t sizes_sampling_threads(const struct engine_options *options, int32_t compute_threads)
{
    return MAX(1, MIN(MIN(parallel_of(options), compute_threads), SAMPLING_THREADS_MAX));
}

static int64_t architecture_number(const struct llama_model *model, const char *name)
{
    return strtoll(architecture_value(model, name).text, NULL, 10);
}

bool sizes_has_experts(const struct llama_model *model)
{
    return architecture_number(model, "expert_count") > 1;
}

/* Roughly one checkpoint, as if every layer kept state; 0 if the header does not tell. A wrong
 * guess only changes how many checkpoints fit. */
static double state_bytes(const struct llama_model *model)
{
    double head = (double)architecture_number(model, "attention.key_length_swa");
    if (head <= 0)
        head = (double)architecture_number(model, "attention.key_length");
    double window_bytes =
        head * 2 * sizeof(ggml_fp16_t) * llama_model_n_head_kv(model) * llama_model_n_swa(model);
    double recurrent_bytes = (double)architecture_number(model, "ssm.inner_size") * sizeof(float) *
                             ((double)architecture_number(model, "ssm.state_size") +
                              (double)architecture_number(model, "ssm.conv_kernel"));
    if (recurrent_bytes <= 0 && (llama_model_is_recurrent(model) || llama_model_is_hybrid(model)))
        return 0;
    return MAX(window_bytes + recurrent_bytes, 0) * llama_model_n_layer(model);
}

int64_t sizes_resident_bytes(const struct llama_model *model)
{
    return (int64_t)llama_model_size(model) - guard_lazy_bytes(model);
}

int64_t sizes_checkpoint_bytes(const struct llama_model *model,
                               const struct engine_options *options)
{
    if (!keeps_state(model))
        return 0;
    double weights_bytes = (double)sizes_resident_bytes(model);
    double one_bytes = MIN(state_bytes(model), weights_bytes);
    double share_bytes = CHECKPOINTS_BASE_BYTES + weights_bytes / WEIGHTS_PER_CHECKPOINT_BYTE;
    share_bytes += MIN(one_bytes * CHECKPOINTS_PER_SLOT * MAX(parallel_of(options) - FEW_SLOTS, 0),
                       weights_bytes / WEIGHTS_PER_CHECKPOINT_BYTE_LEAST);
    if (one_bytes)
        share_bytes = MIN(share_bytes, CHECKPOINTS_BASE_BYTES +
                                           one_bytes * CHECKPOINTS_PER_SLOT * parallel_of(options));
    return (int64_t)MAX(share_bytes, one_bytes);
}

bool sizes_passes_original_context(const struct llama_context *context)
{
    const struct llama_model *model = llama_get_model(context);
    int64_t original = architecture_number(model, "rope.scaling.original_context_length");
    return original > 0 && llama_n_ctx_seq(context) > original;
}

/* A step may take over a window's oldest cell, which the restore would then overwrite. An indexer
 * has a cache of its own, in which the cells must get the same places as in the first. */
int64_t sizes_unbroken_cells(const struct llama_context *context)
{
    const struct llama_model *model = llama_get_model(context);
    int64_t window_tokens = llama_model_n_swa(model);
    if (*architecture_value(model, "attention.indexer.top_k").text ||
        *architecture_value(model, "attention.indexer.key_length").text ||
        (window_tokens && llama_model_is_hybrid(model)))
        return INT64_MAX;
    int64_t window_cells = window_tokens * llama_n_seq_max(context) + llama_n_ubatch(context);
    return window_tokens ? roundup(window_cells, CELLS_ALIGNMENT) : 0;
}

/* libllama passes a saved state through host memory, one layer's keys or values at a time. */
int64_t sizes_saving_bytes(const struct llama_model *model, enum ggml_type type, int64_t tokens)
{
    int64_t head = MAX(architecture_number(model, "attention.key_length"),
                       architecture_number(model, "attention.value_length"));
    if (head <= 0)
        head = llama_model_n_head(model) > 0 ? llama_model_n_embd(model) / llama_model_n_head(model)
                                             : USUAL_HEAD_WIDTH;
    /* libllama tells only of the first layer, which in a hybrid may have no attention. */
    int64_t heads =
        llama_model_n_head_kv(model) > 0 ? llama_model_n_head_kv(model) : USUAL_KV_HEADS;
    int64_t row_bytes = head * heads * (int64_t)ggml_type_size(type) / ggml_blck_size(type);
    return SAVING_BASE_BYTES + (llama_model_is_recurrent(model) ? 0 : row_bytes * tokens);
}

/* Only an input whose result is read from its last token can be fed in several batches. */
static bool pools_in_parts(const struct llama_model *model, enum llama_pooling_type pooling)
{
    bool from_last_token =
        pooling == LLAMA_POOLING_TYPE_LAST ||
        (pooling == LLAMA_POOLING_TYPE_RANK && llama_model_chat_template(model, "rerank"));
    return from_last_token && is_causal(model);
}

static int32_t set_pooled_context(const struct llama_model *model,
                                  const struct engine_options *options, int32_t context,
                                  struct llama_context_params *params)
{
    /* An encoder's table of positions ends at its trained length. */
    if (!is_causal(model))
        context = MIN(context, llama_model_n_ctx_train(model));
    int32_t batch_tokens = context;
    if (pools_in_parts(model, params->pooling_type))
        batch_tokens = MIN(context, (int32_t)params->n_ubatch);
    int32_t sequences = keeps_state(model) ? parallel_of(options) : EMBEDDING_SEQUENCES;
    params->n_ctx = roundup(context, CELLS_ALIGNMENT);
    params->n_batch = params->n_ubatch = batch_tokens;
    params->n_seq_max = MIN(sequences, batch_tokens);
    params->kv_unified = true;
#ifdef HAVE_LLAMA_N_OUTPUTS_MAX
    params->n_outputs_max = batch_tokens;
#endif
    return context;
}

int32_t sizes_set_context(const struct llama_model *model, const struct engine_options *options,
                          int32_t context, struct llama_context_params *params)
{
    params->pooling_type = pooling_of(options);
    params->embeddings = engine_task_of(options) != ENGINE_TASK_GENERATE;
    params->swa_full = false;
    params->n_ubatch = options->ubatch_size > 0 ? options->ubatch_size : DEFAULT_UBATCH_TOKENS;
    if (params->embeddings)
        return set_pooled_context(model, options, context, params);

    /* One step holds a token of every sequence, and some of a prompt. */
    uint32_t least_tokens = 2 * plain_outputs(options);
    uint32_t batch_tokens = options->batch_size > 0 ? (uint32_t)options->batch_size
                                                    : MAX(DEFAULT_BATCH_TOKENS, params->n_ubatch);
    params->n_batch = MAX(batch_tokens, least_tokens);
    params->n_seq_max = parallel_of(options);
    params->n_ubatch = MAX(MIN(params->n_ubatch, params->n_batch), params->n_seq_max);
    params->kv_unified = !options->kv_per_slot;
    params->n_ctx = roundup(MAX((uint32_t)context, least_tokens), CELLS_ALIGNMENT) *
                    (options->kv_per_slot ? params->n_seq_max : 1);
#ifdef HAVE_LLAMA_N_OUTPUTS_MAX
    params->n_outputs_max = MIN((uint32_t)sizes_outputs_max(model, options), params->n_batch);
#endif
#ifdef HAVE_LLAMA_BATCH_EXT
    /* libllama aborts unless a micro-batch is longer than a token and its drafts. */
    params->n_rs_seq = MAX(MIN(options->rollback_tokens, (int32_t)params->n_ubatch - 2), 0);
#endif
    return context;
}
