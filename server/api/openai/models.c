/* /v1/models, from the catalog and admission's states. It never waits for a load. */
#include <limits.h>
#include <time.h>

#include "base/text.h"
#include "server/api/openai/openai.h"
#include "server/inference/model_list.h"
#include "server/inference/model_template.h"

/* Anthropic's API has the same paths, and its clients send this header. */
static bool asks_as_anthropic(const struct exchange *exchange)
{
    return exchange_header(exchange, "anthropic-version") != NULL;
}

static void add_anthropic_members(cJSON *model, const struct model_spec *spec)
{
    char created[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){spec->created_s}, &parts))
        (void)strftime(created, sizeof created, "%Y-%m-%dT%H:%M:%SZ", &parts);
    json_add_text(model, "type", "model");
    json_add_text(model, "display_name", spec->id);
    json_add_text(model, "created_at", created);
    json_add_text(model, "lifecycle", "active");
    /* There it is an object, about features of Anthropic's own service. */
    cJSON_DeleteItemFromObjectCaseSensitive(model, "capabilities");
}

/* The list is always one page. */
static void add_anthropic_page(cJSON *list, const cJSON *data)
{
    const cJSON *last = cJSON_GetArrayItem(data, cJSON_GetArraySize(data) - 1);
    cJSON_AddFalseToObject(list, "has_more");
    json_add_text(list, "first_id", json_get_string(cJSON_GetArrayItem(data, 0), "id"));
    json_add_text(list, "last_id", json_get_string(last, "id"));
}

static void add_modalities(cJSON *model, unsigned modalities)
{
    cJSON *list = cJSON_AddArrayToObject(model, "input_modalities");
    json_add_text(list, NULL, "text");
    if (modalities & MODALITY_IMAGE)
        json_add_text(list, NULL, "image");
    if (modalities & MODALITY_AUDIO)
        json_add_text(list, NULL, "audio");
}

static void add_files(cJSON *model, const struct model_spec *spec)
{
    const struct model_info *info = &spec->info;
    const char *path = engine_file_path(&spec->options.files, ENGINE_FILE_WEIGHTS);
    if (path && *path) {
        char shown[PATH_MAX];
        COPY_TEXT(shown, path);
        text_scrub(shown);
        json_add_text(model, "path", shown);
    }
    if (settings_declare_need(spec->settings))
        return;
    json_add_int(model, "size_bytes", info->file_bytes);
    json_add_text(model, "quantization", info->quantization);
}

/* As llama-server has them, whose clients know only three states. */
static void add_llama_members(cJSON *model, const struct model_spec *spec, enum model_state state,
                              int32_t context)
{
    cJSON *status = cJSON_AddObjectToObject(model, "status");
    bool is_loaded = state == MODEL_STATE_READY || state == MODEL_STATE_DRAINING;
    const char *otherwise = state == MODEL_STATE_LOADING ? "loading" : "unloaded";
    json_add_text(status, "value", is_loaded ? "loaded" : otherwise);
    if (state == MODEL_STATE_FAILED)
        cJSON_AddTrueToObject(status, "failed");
    cJSON *meta = cJSON_AddObjectToObject(model, "meta");
    if (context != CONTEXT_UNKNOWN)
        json_add_int(meta, "n_ctx", context);
    if (settings_declare_need(spec->settings))
        return;
    json_add_int(meta, "n_ctx_train", spec->info.trained_context);
    json_add_int(meta, "n_vocab", spec->info.token_count);
    json_add_int(meta, "n_embd", spec->info.embedding_width);
    json_add_int(meta, "n_params", spec->info.parameters);
    json_add_int(meta, "size", spec->info.file_bytes);
}

static cJSON *describe(const struct exchange *exchange, const struct model_list *list,
                       const struct model_spec *spec)
{
    enum model_state state = model_list_status(list, spec)->state;
    int32_t context = admission_context(exchange_setup(exchange)->admission, spec);
    if (spec->options.context == CONTEXT_UNKNOWN)
        context = CONTEXT_UNKNOWN;
    cJSON *chat = model_template_describe(spec);
    cJSON *model = cJSON_CreateObject();
    json_add_text(model, "id", spec->id);
    json_add_text(model, "object", "model");
    json_add_int(model, "created", spec->created_s);
    json_add_text(model, "owned_by", "roomd");
    json_add_text(model, "kind", model_kind(spec));
    json_attach(model, "capabilities", model_capabilities(spec, chat));
    json_add_text(model, "state", model_state_name(state));
    add_files(model, spec);
    if (context != CONTEXT_UNKNOWN)
        json_add_int(model, "context_length", context);
    json_add_int(model, "trained_context_length", spec->info.trained_context);
    cJSON *aliases = cJSON_AddArrayToObject(model, "aliases");
    for (char **alias = spec->settings->alias.items; *alias; alias++)
        json_add_text(aliases, NULL, *alias);
    if (!spec->command)
        add_modalities(model, spec->info.modalities);
    if (chat)
        json_attach(model, "chat", chat);
    add_llama_members(model, spec, state, context);
    if (asks_as_anthropic(exchange))
        add_anthropic_members(model, spec);
    return model;
}

void handle_model_list(struct exchange *exchange)
{
    struct problem problem = {0};
    struct model_list models = {0};
    if (model_list_take(exchange, &models, &problem.fault) < 0) {
        model_list_free(&models);
        exchange_fail(exchange, &problem);
        return;
    }
    cJSON *list = cJSON_CreateObject();
    json_add_text(list, "object", "list");
    cJSON *data = cJSON_AddArrayToObject(list, "data");
    for (size_t i = 0; i < models.count; i++)
        json_attach(data, NULL, describe(exchange, &models, models.entries[i].spec));
    model_list_free(&models);
    if (asks_as_anthropic(exchange))
        add_anthropic_page(list, data);
    /* Codex, which sends this parameter, reports an error without the array. An entry in it would
     * have to replace Codex's own system prompt, so it stays empty. */
    if (exchange_query(exchange, "client_version"))
        cJSON_AddArrayToObject(list, "models");
    exchange_send_json(exchange, 200, list);
}

void handle_model(struct exchange *exchange)
{
    struct problem problem = {0};
    struct model_spec *spec = find_model(exchange, exchange->match.id, &problem.fault);
    struct model_list states = {0};
    if (spec && model_list_take_states(exchange, &states, &problem.fault) == 0)
        exchange_send_json(exchange, 200, describe(exchange, &states, spec));
    else
        exchange_fail(exchange, &problem);
    model_list_free(&states);
    model_spec_unref(spec);
}
