/* roomctl show: one model, and what roomd has learnt from its chat template. */
#include <stdlib.h>
#include <string.h>

#include "ctl/query/query.h"

enum {
    VALUE_COLUMN = 12
};

static const char help[] =
    "usage: roomctl show MODEL [--json]\n"
    "\n"
    "Shows a model's kind, file and context, and whether its chat template takes tools,\n"
    "reasoning and efforts. It loads nothing.\n"
    "\n" QUERY_JSON_HELP;

static void start_row(struct screen *screen, const char *label)
{
    if (screen->column)
        screen_end_line(screen);
    screen_put(screen, STYLE_BOLD, "%s", label);
    screen_pad_to(screen, VALUE_COLUMN - 1);
    screen->indent = VALUE_COLUMN;
}

static void print_list(struct screen *screen, const char *label, const cJSON *list)
{
    if (!cJSON_GetArraySize(list))
        return;
    start_row(screen, label);
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, list)
        if (cJSON_IsString(item))
            screen_words(screen, STYLE_PLAIN, "%s%s", item->valuestring, item->next ? "," : "");
}

static void print_abilities(struct screen *screen, const cJSON *chat)
{
    start_row(screen, "tools");
    if (cJSON_IsTrue(json_get(chat, "tools")))
        screen_words(screen, STYLE_GREEN, "yes: %s a turn, with %s arguments",
                     cJSON_IsTrue(json_get(chat, "parallel_tool_calls")) ? "several calls"
                                                                         : "one call",
                     json_get_text(chat, "tool_syntax"));
    else
        screen_words(screen, STYLE_PLAIN, "no: %s", json_get_text(chat, "why_no_tools"));
    start_row(screen, "reasoning");
    const char *switch_name = json_get_string(chat, "thinking_switch");
    if (switch_name)
        screen_words(screen, STYLE_GREEN, "yes, switched by %s", switch_name);
    else if (cJSON_IsTrue(json_get(chat, "reasoning")))
        screen_words(screen, STYLE_GREEN, "yes, with no switch");
    else
        screen_words(screen, STYLE_PLAIN, "no");
    print_list(screen, "efforts", json_get(chat, "efforts"));
}

static void print_chat(struct screen *screen, const cJSON *chat)
{
    const char *origin = json_get_text(chat, "template");
    start_row(screen, "template");
    if (strcmp(origin, "chatml") == 0)
        screen_words(screen, STYLE_YELLOW, "none, so ChatML is used");
    else
        screen_words(screen, STYLE_PLAIN, "%s",
                     strcmp(origin, "file") == 0 ? "from `chat_template`" : "the model's own");
    if (json_get(chat, "error")) {
        start_row(screen, "error");
        screen_words(screen, STYLE_RED, "%s", json_get_text(chat, "error"));
    } else {
        print_abilities(screen, chat);
    }
}

static void print_text(struct screen *screen, const char *label, const char *text)
{
    if (!*text)
        return;
    start_row(screen, label);
    screen_put(screen, STYLE_PLAIN, " %s", text);
}

static void print_model(struct screen *screen, const cJSON *model)
{
    start_row(screen, "model");
    screen_words(screen, STYLE_PLAIN, "%s", json_get_text(model, "id"));
    print_list(screen, "aliases", json_get(model, "aliases"));
    print_text(screen, "kind", json_get_text(model, "kind"));
    print_text(screen, "path", json_get_text(model, "path"));
    print_text(screen, "size", size_of(model, "size_bytes").text);
    print_text(screen, "quant", json_get_text(model, "quantization"));
    if (json_get(model, "context_length")) {
        start_row(screen, "context");
        screen_words(screen, STYLE_PLAIN, "%s tokens", count_of(model, "context_length").text);
        if (number_of(model, "trained_context_length"))
            screen_words(screen, STYLE_DIM, "(trained on %s)",
                         count_of(model, "trained_context_length").text);
    }
    print_list(screen, "reads", json_get(model, "input_modalities"));
    if (json_get(model, "chat"))
        print_chat(screen, json_get(model, "chat"));
    screen_end_line(screen);
}

static int act(struct query *query)
{
    struct buf path = query_model_path("/v1/models/", query->model);
    cJSON *model = NULL;
    int code = path.failed ? EXIT_FAILURE : query_get(query, path.data, "id", &model);
    if (path.failed)
        ctl_say("out of memory");
    else if (!code && query->json)
        code = query_print_json(model);
    else if (!code)
        print_model(&query->screen, model);
    cJSON_Delete(model);
    buf_free(&path);
    return code;
}

static int show(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){.help = help, .takes_model = true, .act = act}, settings,
                     argc, argv);
}

const struct command show_command = {"show", "show what a model takes: tools, reasoning, efforts",
                                     show};
