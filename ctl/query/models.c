/* roomctl models and ps: the catalog, joined with what admission knows of each model. */
#include <string.h>

#include "ctl/query/query.h"

static const char help[] =
    "usage: roomctl models [--json]\n"
    "\n"
    "Lists the models, with each one's state, kind, size, quantisation and path, and\n"
    "once it is planned, its need. `list` and `ls` are the same.\n"
    "\n" QUERY_JSON_HELP;

static const char ps_help[] = "usage: roomctl ps [--json]\n"
                              "\n"
                              "Lists the models that are loaded or loading.\n"
                              "\n" QUERY_JSON_HELP;

static cJSON *find(const cJSON *models, const char *id)
{
    cJSON *model = NULL;
    cJSON_ArrayForEach (model, models)
        if (strcmp(json_get_text(model, "id"), id) == 0)
            break;
    return model;
}

/* An entry for a model that the list leaves out. It is empty if the model's file is gone. */
static cJSON *describe_unlisted(const struct query *query, const char *id)
{
    struct buf path = query_model_path("/v1/models/", id);
    struct http_reply answer = {0};
    bool found = !path.failed &&
                 http_client_call(query->client, "GET", path.data, NULL, QUERY_TIMEOUT_MS, &answer);
    buf_free(&path);
    /* The id of a model that is gone may be a spelling of another. */
    if (found && strcmp(json_get_text(answer.body, "id"), id) == 0)
        return answer.body;
    cJSON_Delete(answer.body);
    return cJSON_CreateObject();
}

/* A model that is unlisted or has outlived its file is shown while it has an engine or an error. */
static void join(const struct query *query, cJSON *models, const cJSON *records)
{
    const cJSON *record = NULL;
    cJSON_ArrayForEach (record, records) {
        const char *id = json_get_text(record, "id");
        cJSON *model = find(models, id);
        if (!model && (json_get(record, "pid") || json_get(record, "error")))
            model = json_attach(models, NULL, describe_unlisted(query, id));
        for (const cJSON *member = record->child; model && member; member = member->next) {
            cJSON_DeleteItemFromObjectCaseSensitive(model, member->string);
            json_attach(model, member->string, cJSON_Duplicate(member, true));
        }
    }
    cJSON *model = NULL;
    cJSON_ArrayForEach (model, models)
        if (!json_get(model, "state"))
            json_add_text(model, "state", "unloaded");
}

/* The columns that both tables start with. */
static void start_row(struct columns *table, const cJSON *model)
{
    const char *state = json_get_text(model, "state");
    const char *context = json_get(model, "context") ? "context" : "context_length";
    columns_add(table, STYLE_PLAIN, "%s", json_get_text(model, "id"));
    columns_add(table, state_style(state), "%s", state);
    const char *sharer = query_charged_to(model);
    if (sharer)
        columns_add(table, STYLE_DIM, "with %s", sharer);
    else
        columns_add(table, STYLE_PLAIN, "%s", size_of(model, "required_bytes").text);
    columns_add(table, STYLE_PLAIN, "%s", count_of(model, context).text);
}

static void add_row(struct columns *table, const cJSON *model)
{
    start_row(table, model);
    struct buf names = {0};
    const cJSON *aliases = json_get(model, "aliases");
    const cJSON *alias = NULL;
    cJSON_ArrayForEach (alias, aliases)
        if (cJSON_IsString(alias))
            buf_printf(&names, "%s%s", names.size_bytes ? ", " : "", alias->valuestring);
    columns_add(table, STYLE_PLAIN, "%s", buf_text(&names));
    columns_add(table, STYLE_PLAIN, "%s", size_of(model, "size_bytes").text);
    columns_add(table, STYLE_PLAIN, "%s", json_get_text(model, "quantization"));
    columns_add(table, STYLE_PLAIN, "%s", json_get_text(model, "kind"));
    columns_add(table, STYLE_DIM, "%s", json_get_text(model, "path"));
    table->cells.failed |= names.failed;
    buf_free(&names);
}

static int print_models(struct query *query, const cJSON *models)
{
    /* Scripts read these by position, so a new one goes last. */
    static const struct column columns[] = {{"MODEL", false},  {"STATE", false},   {"NEED", true},
                                            {"CONTEXT", true}, {"ALIASES", false}, {"SIZE", true},
                                            {"QUANT", false},  {"KIND", false},    {"PATH", false}};
    struct columns table = {.columns = columns, .column_count = COUNT_OF(columns)};
    const cJSON *model = NULL;
    cJSON_ArrayForEach (model, models)
        add_row(&table, model);
    if (!table.cell_count)
        ctl_say("there are no models; `roomctl pull OWNER/REPO` fetches one");
    return query_print_table(query, &table);
}

static int print_loaded(struct query *query, const cJSON *models)
{
    static const struct column columns[] = {
        {"MODEL", false},   {"STATE", false},   {"NEED", true}, {"CONTEXT", true},
        {"REQUESTS", true}, {"BACKEND", false}, {"PID", true}};
    struct columns table = {.columns = columns, .column_count = COUNT_OF(columns)};
    const cJSON *model = NULL;
    cJSON_ArrayForEach (model, models) {
        start_row(&table, model);
        columns_add(&table, STYLE_PLAIN, "%s", count_of(model, "requests").text);
        columns_add(&table, STYLE_PLAIN, "%s", json_get_text(model, "backend"));
        columns_add(&table, STYLE_PLAIN, "%s", count_of(model, "pid").text);
    }
    if (!table.cell_count)
        ctl_say("no model is loaded");
    return query_print_table(query, &table);
}

static void drop_unloaded(cJSON *models)
{
    for (cJSON *model = models ? models->child : NULL, *next; model; model = next) {
        next = model->next;
        const char *state = json_get_text(model, "state");
        if (strcmp(state, "unloaded") == 0 || strcmp(state, "failed") == 0)
            cJSON_Delete(cJSON_DetachItemViaPointer(models, model));
    }
}

static int list_models(struct query *query, bool only_loaded)
{
    cJSON *list = NULL;
    cJSON *budget = NULL;
    int code = query_get(query, "/v1/models", "data", &list);
    if (!code)
        code = query_get(query, "/budget", "models", &budget);
    if (!code) {
        cJSON *answer = cJSON_CreateObject();
        cJSON *models = json_attach(answer, "models", cJSON_DetachItemFromObject(list, "data"));
        join(query, models, json_get(budget, "models"));
        if (only_loaded)
            drop_unloaded(models);
        code = query->json ? query_print_json(answer)
                           : (only_loaded ? print_loaded : print_models)(query, models);
        cJSON_Delete(answer);
    }
    cJSON_Delete(list);
    cJSON_Delete(budget);
    return code;
}

static int list_all(struct query *query)
{
    return list_models(query, false);
}

static int list_loaded(struct query *query)
{
    return list_models(query, true);
}

static int ps(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){.help = ps_help, .act = list_loaded}, settings, argc,
                     argv);
}

static int models(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){.help = help, .act = list_all}, settings, argc, argv);
}

const struct command models_command = {"models", "list the models and their states", models};
const struct command list_command = {"list", "the same as models", models};
const struct command ls_command = {"ls", "the same as models", models};
const struct command ps_command = {"ps", "list the models that are loaded", ps};
