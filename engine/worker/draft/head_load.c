#include "engine/worker/draft/head_load.h"

#include <string.h>

#include "base/util.h"

enum {
    /* It is one layer of many, so a wider batch would gain little for its compute buffer. */
    BATCH_TOKENS_MAX = 512
};

bool head_prepare(struct head_load *head, const struct load *target)
{
    const char *path = engine_file_path(&target->options->files, ENGINE_FILE_HEAD);
    head->options = *target->options;
    head->options.files = (struct engine_files){{{.path = path}}, 1};
    head->load = *target;
    head->load.options = &head->options;
    return path && target->options->head;
}

bool head_reads_target(const struct llama_model *model)
{
    char name[sizeof ENGINE_ASSISTANT_ARCHITECTURE + 1] = "";
    llama_model_meta_val_str(model, "general.architecture", name, sizeof name);
    return strcmp(name, ENGINE_ASSISTANT_ARCHITECTURE) == 0;
}

struct llama_context_params head_context_params(struct llama_context_params params,
                                                struct llama_context *target)
{
    params.n_batch = params.n_ubatch = MIN(params.n_ubatch, BATCH_TOKENS_MAX);
#ifdef HAVE_LLAMA_BATCH_EXT
    params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
    params.ctx_other = target;
    params.n_rs_seq = 0;
    params.n_outputs_max = params.n_seq_max;
#else
    (void)target;
#endif
    return params;
}
