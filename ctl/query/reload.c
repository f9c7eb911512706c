/* roomctl reload. */
#include "ctl/query/query.h"

static const char help[] =
    "usage: roomctl reload [--json]\n"
    "\n"
    "Makes the daemon read its settings, keys and model folders again. If there is a\n"
    "mistake, it prints that and exits 69, and the old settings stay.\n"
    "\n" QUERY_JSON_HELP;

static void print_outcome(struct screen *screen, const cJSON *keys)
{
    screen_words(screen, STYLE_PLAIN, "The settings and the models are reloaded.");
    if (cJSON_GetArraySize(keys))
        screen_words(screen, STYLE_YELLOW, "These keep their old values until a restart:");
    const cJSON *key = NULL;
    cJSON_ArrayForEach (key, keys)
        if (cJSON_IsString(key))
            screen_words(screen, STYLE_YELLOW, "%s%s", key->valuestring, key->next ? "," : ".");
    screen_end_line(screen);
}

static int act(struct query *query)
{
    struct http_reply answer;
    if (!http_client_call(query->client, "POST", "/reload", NULL, 0, &answer) ||
        !query_check(&answer, "reloaded"))
        return query_fail(query, &answer);
    int code = 0;
    if (query->json)
        code = query_print_json(answer.body);
    else
        print_outcome(&query->screen, json_get(answer.body, "needs_restart"));
    cJSON_Delete(answer.body);
    return code;
}

static int reload(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){.help = help, .act = act}, settings, argc, argv);
}

const struct command reload_command = {"reload", "make the daemon read its settings again", reload};
