/* /v1/models, from the catalog and what admission last published, so that it never waits. */
#include <time.h>

#include "server/api/openai/openai.h"
#include "server/inference/live_config.h"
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

static cJSON *describe(const struct exchange *exchange, const struct model_spec *spec)
{
    cJSON *model = cJSON_CreateObject();
    json_add_text(model, "id", spec->id);
    json_add_text(model, "object", "model");
    json_add_int(model, "created", spec->created_s);
    json_add_text(model, "owned_by", "roomd");
    if (spec->options.context != CONTEXT_UNKNOWN)
        json_add_int(model, "context_length",
                     admission_context(exchange_setup(exchange)->admission, spec));
    json_add_int(model, "trained_context_length", spec->info.trained_context);
    cJSON *aliases = cJSON_AddArrayToObject(model, "aliases");
    for (char **alias = spec->settings->alias.items; *alias; alias++)
        json_add_text(aliases, NULL, *alias);
    if (!spec->command)
        add_modalities(model, spec->info.modalities);
    cJSON *chat = model_template_describe(spec);
    if (chat)
        json_attach(model, "chat", chat);
    if (asks_as_anthropic(exchange))
        add_anthropic_members(model, spec);
    return model;
}

void handle_model_list(struct exchange *exchange)
{
    struct problem problem = {0};
    struct catalog_entry *entries = NULL;
    size_t count = 0;
    if (catalog_list(exchange_setup(exchange)->catalog, &entries, &count, &problem.fault) < 0) {
        exchange_fail(exchange, &problem);
        return;
    }
    cJSON *list = cJSON_CreateObject();
    json_add_text(list, "object", "list");
    cJSON *data = cJSON_AddArrayToObject(list, "data");
    for (size_t i = 0; i < count; i++) {
        if (entries[i].spec)
            json_attach(data, NULL, describe(exchange, entries[i].spec));
    }
    catalog_list_free(entries, count);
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
    if (!spec) {
        exchange_fail(exchange, &problem);
        return;
    }
    exchange_send_json(exchange, 200, describe(exchange, spec));
    model_spec_unref(spec);
}
