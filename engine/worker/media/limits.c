#include "engine/worker/media/limits.h"

enum {
    /* libmtmd's limit bounds the pixels. Some models add a token to each row of them. */
    TOKENS_PER_SPARE_TOKEN = 16,
    TILE_TOKENS_MAX = 2048,
};

int projector_limits_find(const struct load *load, int32_t ubatch_tokens,
                          struct projector_limits *out, struct fault *fault)
{
    ggml_log_callback listener = NULL;
    void *listener_data = NULL;
    llama_log_get(&listener, &listener_data);
    mtmd_log_set(listener, listener_data);
    struct mtmd_context_params params = mtmd_context_params_default();
    params.use_gpu = load->gpu != NULL;
    params.device = load->gpu;
    params.print_timings = false;
    params.n_threads = load->tuning.n_threads_batch;
    params.flash_attn_type = load->tuning.flash_attn_type;
    params.warmup = false;
    if (load->options->max_image_tokens)
        params.image_max_tokens = load->options->max_image_tokens;
    out->path = engine_file_path(&load->options->files, ENGINE_FILE_PROJECTOR);
    struct projector_usage *usage = &out->weights;
    if (projector_dry_run(out->path, params, usage, fault) < 0)
        return -1;
    if (usage->whole && usage->most_tokens > ubatch_tokens)
        usage->most_tokens = params.image_max_tokens = ubatch_tokens;
    params.warmup = true;
    out->params = params;
    int32_t tokens = usage->most_tokens;
    out->chunk_tokens = tokens > 0 ? tokens + tokens / TOKENS_PER_SPARE_TOKEN : TILE_TOKENS_MAX;
    return 0;
}
