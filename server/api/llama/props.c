/* GET /props, from the catalog: it loads nothing. */
#include "base/text.h"
#include "base/version.h"
#include "server/api/llama/llama.h"
#include "server/api/llama/settings.h"
#include "server/inference/live_config.h"
#include "server/inference/model_template.h"

/* For texts from files and file names, which need not be UTF-8. */
static void add_scrubbed(cJSON *object, const char *name, const char *text)
{
    cJSON *item = json_attach(object, name, cJSON_CreateString(text ? text : ""));
    if (item)
        text_scrub(item->valuestring);
}

static cJSON *create_props(const char *alias, const char *path, int32_t context, cJSON *params)
{
    cJSON *props = cJSON_CreateObject();
    cJSON *defaults = cJSON_AddObjectToObject(props, "default_generation_settings");
    json_add_int(defaults, "n_ctx", context);
    json_attach(defaults, "params", params);
    json_add_text(props, "model_alias", alias);
    add_scrubbed(props, "model_path", path);
    json_add_text(props, "build_info", "roomd " ROOMD_VERSION);
    return props;
}

static void add_template(cJSON *props, const char *source, const struct template_facts *facts)
{
    add_scrubbed(props, "chat_template", source);
    cJSON *abilities = cJSON_AddObjectToObject(props, "chat_template_caps");
    cJSON_AddBoolToObject(abilities, "supports_tools", *facts->calls != '\0');
    cJSON_AddBoolToObject(abilities, "supports_tool_calls", *facts->calls != '\0');
    cJSON_AddBoolToObject(abilities, "supports_parallel_tool_calls", facts->parallel_calls);
}

static cJSON *describe_model(const struct exchange *exchange, const struct model_spec *spec)
{
    struct buf source = {0};
    struct template_facts facts = {0};
    struct fault fault;
    /* A model with a flawed template still completes text, and its chats name the flaw. */
    if (!spec->command && model_template_read(spec, false, &source, &facts, &fault) < 0) {
        buf_truncate(&source, 0);
        facts = (struct template_facts){0};
    }
    const struct model_settings *settings = spec->settings;
    int32_t context = admission_context(exchange_setup(exchange)->admission, spec);
    cJSON *props =
        create_props(spec->id, engine_file_path(&spec->options.files, ENGINE_FILE_WEIGHTS),
                     context == CONTEXT_UNKNOWN ? 0 : context,
                     llama_describe_settings(
                         settings->sampling, settings->max_tokens ? settings->max_tokens : -1,
                         settings->seed < 0 ? LLAMA_RANDOM_SEED : (uint64_t)settings->seed));
    add_template(props, buf_text(&source), &facts);
    buf_free(&source);
    if (!spec->command)
        json_add_int(props, "total_slots", spec->options.parallel);
    cJSON *modalities = cJSON_AddObjectToObject(props, "modalities");
    cJSON_AddBoolToObject(modalities, "vision", (spec->info.modalities & MODALITY_IMAGE) != 0);
    cJSON_AddBoolToObject(modalities, "audio", (spec->info.modalities & MODALITY_AUDIO) != 0);
    add_scrubbed(props, "bos_token", spec->info.bos_text);
    add_scrubbed(props, "eos_token", spec->info.eos_text);
    cJSON_AddFalseToObject(props, "endpoint_slots");
    cJSON_AddFalseToObject(props, "endpoint_props");
    cJSON_AddTrueToObject(props, "endpoint_metrics");
    return props;
}

/* What llama-server says of itself when it has many models, upon which a client names one. */
static cJSON *describe_router(void)
{
    cJSON *props = create_props("roomd", "none", 0, cJSON_CreateObject());
    json_add_text(props, "role", "router");
    cJSON_AddTrueToObject(props, "models_autoload");
    return props;
}

void handle_llama_props(struct exchange *exchange)
{
    const char *name = exchange_query(exchange, "model");
    struct problem problem = {0};
    struct model_spec *spec =
        find_model_for(exchange, name, ENGINE_TASK_COUNT_TOKENS, &problem.fault);
    if (spec)
        exchange_send_json(exchange, 200, describe_model(exchange, spec));
    else if ((name && *name) || problem.fault.kind == FAULT_NO_MEMORY)
        exchange_fail(exchange, &problem);
    else
        exchange_send_json(exchange, 200, describe_router());
    model_spec_unref(spec);
}
