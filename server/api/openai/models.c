/* /v1/models, from the catalog and what admission last published, so that it never waits. */
#include "server/api/openai/openai.h"
#include "server/inference/live_config.h"
#include "server/inference/model_template.h"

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
    cJSON *chat = model_template_describe(spec);
    if (chat)
        json_attach(model, "chat", chat);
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
