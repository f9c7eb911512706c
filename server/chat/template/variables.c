#include "server/chat/template/variables.h"

#include <string.h>
#include <time.h>

#include "server/chat/template/messages.h"

/* A copy of `object` that can take more members. */
static cJSON *extend(struct tree *tree, cJSON *parent, const char *name, const cJSON *object)
{
    cJSON *copy = tree_put(tree, parent, name, cJSON_CreateObject());
    tree_borrow_members(tree, copy, object);
    return copy;
}

static void default_text(struct tree *tree, cJSON *object, const char *name, const char *text)
{
    if (!json_get(object, name))
        tree_borrow_text(tree, object, name, text);
}

static void add_full_tool(struct tree *tree, cJSON *list, const cJSON *tool, unsigned quirks)
{
    const cJSON *given = json_get(tool, "function");
    cJSON *function = extend(tree, extend(tree, list, NULL, tool), "function", given);
    default_text(tree, function, "description", "");
    given = json_get(given, "parameters");
    cJSON *parameters = extend(tree, function, "parameters", given);
    default_text(tree, parameters, "type", "object");
    given = json_get(given, "properties");
    cJSON *properties = extend(tree, parameters, "properties", given);
    if (!(quirks & QUIRK_FULL_PARAMETERS) || !cJSON_IsObject(given))
        return;
    for (const cJSON *property = given->child; property; property = property->next)
        default_text(tree, extend(tree, properties, property->string, property), "description", "");
}

static void add_tools(struct tree *tree, cJSON *variables, const cJSON *tools, unsigned quirks)
{
    if (!tools) {
        tree_put(tree, variables, "tools",
                 quirks & QUIRK_EMPTY_TOOLS ? cJSON_CreateArray() : cJSON_CreateNull());
    } else if (quirks & (QUIRK_FULL_TOOLS | QUIRK_FULL_PARAMETERS)) {
        cJSON *list = tree_put(tree, variables, "tools", cJSON_CreateArray());
        for (const cJSON *tool = tools->child; tool; tool = tool->next)
            add_full_tool(tree, list, tool, quirks);
    } else {
        tree_borrow(tree, variables, "tools", tools);
    }
}

static void add_functions_text(struct tree *tree, cJSON *variables, const cJSON *tools)
{
    struct buf text = {0};
    if (tools)
        tree_print(tools, &text);
    tree_put_buf(tree, variables, "functions", &text);
}

/* Only the day: a time would change the prompt's start with every request. */
static void add_dates(struct tree *tree, cJSON *variables, bool with_datetime)
{
    char date[32] = "";
    time_t now = time(NULL);
    struct tm local;
    if (!localtime_r(&now, &local))
        return;
    /* Without it, Llama 3's templates say that today is a day in 2024. */
    if (!json_get(variables, "date_string") && strftime(date, sizeof date, "%d %b %Y", &local))
        tree_put(tree, variables, "date_string", cJSON_CreateString(date));
    if (with_datetime && !json_get(variables, "datetime") &&
        strftime(date, sizeof date, "%b %d %Y", &local))
        tree_put(tree, variables, "datetime", cJSON_CreateString(date));
}

cJSON *variables_build(const struct prompt_template *template,
                       const struct conversation *conversation, unsigned quirks, bool cue)
{
    struct tree tree = {0};
    cJSON *variables = cJSON_CreateObject();
    tree_put(&tree, variables, "documents", cJSON_CreateNull());
    tree_borrow_members(&tree, variables, conversation->template_kwargs);

    const cJSON *tools = conversation->tool_choice == TOOL_CHOICE_NONE ? NULL : conversation->tools;
    bool as_text = quirks & QUIRK_TOOLS_AS_TEXT;
    add_tools(&tree, variables, as_text ? NULL : tools, quirks);
    if (quirks & QUIRK_FUNCTIONS_TEXT)
        add_functions_text(&tree, variables, as_text ? NULL : tools);
    add_dates(&tree, variables, quirks & QUIRK_FUNCTIONS_TEXT);
    messages_build(&tree, tree_put(&tree, variables, "messages", cJSON_CreateArray()), conversation,
                   tools, quirks);
    tree_borrow_word(&tree, variables, "bos_token", template->bos_token ? template->bos_token : "");
    tree_borrow_word(&tree, variables, "eos_token", template->eos_token ? template->eos_token : "");
    tree_put(&tree, variables, "add_generation_prompt", cJSON_CreateBool(cue));
    if (!tree.failed)
        return variables;
    cJSON_Delete(variables);
    return NULL;
}
