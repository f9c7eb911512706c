/* For each GGUF named, prints a line of JSON with the facts that the daemon reads from its header
 * ("ours"), and those of them that libllama also tells ("theirs"). */
#include <llama.h>
#include <string.h>

#include "admission/catalog/info_reader.h"
#include "base/json.h"
#include "engine/worker/llama/load.h"
#include "engine/worker/llama/sizes.h"

static cJSON *ours, *theirs;

static void number(const char *name, int64_t our, int64_t their)
{
    json_add_int(ours, name, our);
    json_add_int(theirs, name, their);
}

static void text(const char *name, const char *our, const char *their)
{
    json_add_text(ours, name, our);
    json_add_text(theirs, name, their ? their : "");
}

static void compare_tokens(const struct model_info *info, const struct llama_vocab *vocab)
{
    static const struct {
        const char *name;
        llama_token (*get)(const struct llama_vocab *);
    } tokens[SPECIAL_TOKEN_COUNT] = {
        {"bos", llama_vocab_bos},         {"eos", llama_vocab_eos},
        {"fim_pre", llama_vocab_fim_pre}, {"fim_suf", llama_vocab_fim_suf},
        {"fim_mid", llama_vocab_fim_mid}, {"fim_rep", llama_vocab_fim_rep},
        {"fim_sep", llama_vocab_fim_sep}};
    number("tokens", info->token_count, llama_vocab_n_tokens(vocab));
    for (int i = 0; i < SPECIAL_TOKEN_COUNT; i++)
        number(tokens[i].name, info->tokens[i], tokens[i].get(vocab));
    llama_token bos = llama_vocab_bos(vocab), eos = llama_vocab_eos(vocab);
    text("bos_text", info->bos_text, bos < 0 ? "" : llama_vocab_get_text(vocab, bos));
    text("eos_text", info->eos_text, eos < 0 ? "" : llama_vocab_get_text(vocab, eos));
}

static void compare_template(const struct model_info *info, const char *path,
                             const struct llama_model *model, bool with_tools)
{
    struct buf source = {0};
    struct fault fault;
    const char *variant = with_tools ? llama_model_chat_template(model, "tool_use") : NULL;
    bool failed = model_info_template(info, path, with_tools, &source, &fault) < 0;
    text(with_tools ? "tool_template" : "template", failed ? fault.message : buf_text(&source),
         variant ? variant : llama_model_chat_template(model, NULL));
    buf_free(&source);
}

/* libllama settles a model's pooling when it makes a context. */
static void compare_pooling(const struct model_info *info, const struct load *load,
                            struct llama_model *model)
{
    static const char *const names[] = {"none", "mean", "cls", "last", "rank"};
    struct llama_context_params params = load->tuning;
    struct fault fault;
    params.n_ctx = params.n_batch = params.n_ubatch = 256;
    struct llama_context *context = load_context(load, model, params, &fault);
    text("pooling", model_info_pooling(info, "auto"),
         context ? names[llama_pooling_type(context)] : fault.message);
    llama_free(context);
}

static void compare(const struct model_info *info, const struct load *load,
                    struct llama_model *model)
{
    char value[GGUF_TEXT_BYTES] = "", key[2 * GGUF_TEXT_BYTES];
    llama_model_meta_val_str(model, "general.architecture", value, sizeof value);
    text("architecture", info->architecture, value);
    (void)snprintf(key, sizeof key, "%s.attention.causal", value);
    llama_model_meta_val_str(model, key, value, sizeof value);
    number("encoder", info->is_encoder,
           !llama_model_is_diffusion(model) &&
               (!llama_model_has_decoder(model) || strcmp(value, "false") == 0));
    number("parameters", info->parameters, (int64_t)llama_model_n_params(model));
    number("context", info->trained_context, llama_model_n_ctx_train(model));
    number("layers", info->layers, llama_model_n_layer(model));
    number("width", info->embedding_width, llama_model_n_embd(model));
    number("output_width", info->output_width, llama_model_n_embd_out(model));
    number("heads", info->heads, llama_model_n_head(model));
    number("kv_heads", info->kv_heads, llama_model_n_head_kv(model));
    number("window", info->window_tokens, llama_model_n_swa(model));
    number("keeps_state", info->recurrent_layers > 0,
           llama_model_is_recurrent(model) || llama_model_is_hybrid(model));
    compare_tokens(info, llama_model_get_vocab(model));
    compare_template(info, engine_file_path(&load->options->files, ENGINE_FILE_WEIGHTS), model,
                     false);
    compare_template(info, engine_file_path(&load->options->files, ENGINE_FILE_WEIGHTS), model,
                     true);
    if (!sizes_unsupported(model))
        compare_pooling(info, load, model);
    json_add_text(ours, "quantization", info->quantization);
    json_add_int(ours, "recurrent_layers", info->recurrent_layers);
    json_add_int(ours, "prediction_layers", info->prediction_layers);
    json_add_int(ours, "key_width", info->key_width);
    json_add_int(ours, "experts", info->experts);
}

static int print_file(const struct load *load, struct fault *fault)
{
    const char *path = engine_file_path(&load->options->files, ENGINE_FILE_WEIGHTS);
    struct info_reader reader;
    struct gguf_summary summary;
    struct model_info info;
    if (gguf_summarize(path, info_reader_begin(&reader), &summary, fault) < 0 ||
        info_reader_end(&reader, path, &info, fault) < 0)
        return -1;
    struct llama_model *model = load_dry_model(load, fault);
    if (!model)
        return -1;
    cJSON *line = cJSON_CreateObject();
    ours = cJSON_AddObjectToObject(line, "ours");
    theirs = cJSON_AddObjectToObject(line, "theirs");
    compare(&info, load, model);
    llama_model_free(model);
    struct buf out = {0};
    json_print(line, &out);
    puts(buf_text(&out));
    buf_free(&out);
    return 0;
}

int main(int argc, char **argv)
{
    struct engine_options options = {
        .backend = ENGINE_BACKEND_CPU, .pci = "", .context = 256, .parallel = 1, .threads = 1};
    struct load load;
    struct fault fault;
    json_init();
    int result = load_prepare(&load, &options, &fault);
    for (int i = 1; i < argc && result == 0; i++) {
        options.files = (struct engine_files){{{.path = argv[i]}}, 1};
        result = print_file(&load, &fault);
    }
    if (result < 0)
        (void)fprintf(stderr, "%s\n", fault.message);
    return result < 0;
}
