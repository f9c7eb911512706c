/* roomctl load and unload. */
#include <string.h>

#include "ctl/query/query.h"

static const char load_help[] =
    "usage: roomctl load MODEL [--json]\n"
    "\n"
    "Loads a model, and returns once it is ready. Idle models may be evicted.\n"
    "Exits 75 if there is no room.\n"
    "\n" QUERY_JSON_HELP;

static const struct option unload_options[] = {
    {"all", no_argument, NULL, OPTION_ALL},
    QUERY_OPTIONS,
};

static const char unload_help[] =
    "usage: roomctl unload MODEL [--json]\n"
    "       roomctl unload --all [--json]\n"
    "\n"
    "Unloads a model once its answers under way are finished.\n"
    "\n"
    "  --all                unload every model, pinned ones too\n" QUERY_JSON_HELP;

static int load_model(struct query *query)
{
    cJSON *model = NULL;
    int code = query_model(query, "POST", query->model, "load", &model);
    if (!code && query->json) {
        code = query_print_json(model);
    } else if (!code) {
        screen_words(&query->screen, STYLE_PLAIN, "'%s' is %s, on %s, with %s reserved",
                     json_get_text(model, "id"), json_get_text(model, "state"),
                     json_get_text(model, "backend"), size_of(model, "required_bytes").text);
        screen_end_line(&query->screen);
    }
    cJSON_Delete(model);
    return code;
}

static int unload_model(struct query *query, const char *id, cJSON *done)
{
    cJSON *model = NULL;
    int code = query_model(query, "POST", id, "unload", &model);
    if (code)
        return code;
    if (!query->json) {
        screen_words(&query->screen, STYLE_PLAIN, "'%s' is unloaded", json_get_text(model, "id"));
        screen_end_line(&query->screen);
    }
    json_attach(done, NULL, model);
    return 0;
}

static bool is_among(const cJSON *models, const char *id)
{
    const cJSON *model = NULL;
    cJSON_ArrayForEach (model, models)
        if (strcmp(json_get_text(model, "id"), id) == 0)
            return true;
    return false;
}

/* One engine that will not end does not keep the others loaded. */
static int unload_all(struct query *query, cJSON *done)
{
    cJSON *budget = NULL;
    int code = query_get(query, "/budget", "models", &budget);
    const cJSON *lists[] = {json_get(budget, "models"), json_get(budget, "vocabularies")};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const cJSON *model = NULL;
        cJSON_ArrayForEach (model, lists[i]) {
            const char *id = json_get_text(model, "id");
            if (!json_get(model, "host_bytes") || is_among(done, id))
                continue;
            int result = unload_model(query, id, done);
            code = code ? code : result;
        }
    }
    cJSON_Delete(budget);
    if (!code && !query->json && !cJSON_GetArraySize(done))
        puts("No model is loaded.");
    return code;
}

static int unload_models(struct query *query)
{
    cJSON *answer = cJSON_CreateObject();
    cJSON *done = cJSON_AddArrayToObject(answer, "models");
    int code = query->all ? unload_all(query, done) : unload_model(query, query->model, done);
    if (!code && query->json)
        code = query_print_json(answer);
    cJSON_Delete(answer);
    return code;
}

static int load(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){load_help, .takes_model = true, load_model}, settings,
                     argc, argv);
}

static int unload(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(
        &(struct query_form){unload_help, unload_options, .takes_model = true, unload_models},
        settings, argc, argv);
}

const struct command load_command = {"load", "load a model", load};
const struct command unload_command = {"unload", "unload a model, or all of them", unload};
