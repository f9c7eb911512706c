#include "engine/worker/draft/model_load.h"

#include <string.h>
#include <xxhash.h>

#include "engine/protocol/job_check.h"
#include "engine/worker/llama/sizes.h"

void draft_prepare(struct draft_load *draft, const struct load *target)
{
    const struct engine_options *options = target->options;
    draft->options = (struct engine_options){.backend = options->backend,
                                             .context = options->context,
                                             .parallel = options->parallel,
                                             .batch_size = options->batch_size,
                                             .ubatch_size = options->ubatch_size};
    const char *path = engine_file_path(&options->files, ENGINE_FILE_DRAFT);
    if (path)
        draft->options.files = (struct engine_files){{{.path = path}}, 1};
    draft->load = *target;
    draft->load.options = &draft->options;
    /* The target's RoPE settings describe its own training. */
    struct llama_context_params *tuning = &draft->load.tuning;
    tuning->rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED;
    tuning->rope_freq_base = tuning->rope_freq_scale = 0;
    tuning->yarn_orig_ctx = 0;
}

struct llama_context_params draft_context_params(const struct draft_load *draft,
                                                 const struct llama_model *model, int32_t context)
{
    struct llama_context_params params = draft->load.tuning;
    sizes_set_context(model, &draft->options, context, &params);
    return params;
}

struct draft_fit draft_fit_of(const struct load *load, const struct llama_model *model)
{
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    struct draft_fit fit = {
        .generates =
            !sizes_unsupported(model) && engine_task_of(load->options) == ENGINE_TASK_GENERATE,
        .vocabulary = llama_vocab_n_tokens(vocab),
    };
    if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE)
        return fit;
    for (llama_token token = 0; token < fit.vocabulary; token++) {
        const char *text = llama_vocab_get_text(vocab, token);
        if (llama_vocab_get_attr(vocab, token) & LLAMA_TOKEN_ATTR_NORMAL)
            fit.words_hash += XXH3_64bits_withSeed(text, strlen(text), (uint64_t)token);
    }
    return fit;
}

int draft_check(const struct draft_load *draft, const struct llama_model *model,
                struct draft_fit target, struct fault *fault)
{
    struct draft_fit fit = draft_fit_of(&draft->load, model);
    const char *path = engine_file_path(&draft->options.files, ENGINE_FILE_WEIGHTS);
    if (!fit.generates || !target.generates)
        return fault_invalid(fault, "draft_model",
                             "draft_model %s: both it and its target must generate text", path);
    if (fit.words_hash != target.words_hash)
        return fault_invalid(fault, "draft_model",
                             "draft_model %s has another vocabulary than its target (%d tokens "
                             "and %d): choose a small model of the same family",
                             path, fit.vocabulary, target.vocabulary);
    return 0;
}
