#include "server/api/responses/tools.h"

#include <string.h>

#include "server/api/openai/openai.h"

struct tool_offer {
    struct inference *request;
    int count;
    const char **allowed; /* NULL for all, or names that end with NULL */
};

static const char *read_bounded(const struct fields *fields, const char *name)
{
    const char *text = field_name(fields, name);
    if (strlen(text) <= TOOL_NAME_MAX_BYTES)
        return text;
    fields_refuse(fields, name, "must be at most %d bytes long", TOOL_NAME_MAX_BYTES);
    return "";
}

static struct flat_name flatten(const char *namespace_name, const char *name)
{
    /* "functions" is the default namespace: instructions call its tools by their bare names. */
    const char *prefix =
        !namespace_name || strcmp(namespace_name, "functions") == 0 ? "" : namespace_name;
    bool separated = !prefix[0] || prefix[strlen(prefix) - 1] == '_';
    struct flat_name flat;
    (void)snprintf(flat.text, sizeof flat.text, "%s%s%s", prefix, separated ? "" : "__", name);
    return flat;
}

struct flat_name responses_read_tool_name(const struct fields *call)
{
    const char *given = field_string(call, "namespace");
    return flatten(given && given[0] ? read_bounded(call, "namespace") : NULL,
                   read_bounded(call, "name"));
}

const struct offered_tool *responses_find_tool(const struct inference *request, const char *flat)
{
    const struct offered_tool *tool = request->notes;
    while (tool && strcmp(tool->flat, flat) != 0)
        tool = tool->next;
    return tool;
}

static bool is_allowed(const struct tool_offer *offer, const char *namespace_name, const char *name)
{
    for (const char **allowed = offer->allowed; allowed && *allowed; allowed++) {
        if (strcmp(*allowed, name) == 0 ||
            (namespace_name && strcmp(*allowed, namespace_name) == 0))
            return true;
    }
    return !offer->allowed;
}

/* Gives the tool that was added last its one argument. A grammar is shown, not enforced. */
static void add_custom_schema(struct inference *request, const struct fields *tool)
{
    struct fields format = fields_child(tool, "format");
    const char *grammar = field_string(&format, "definition");
    fields_take_whole(&format);
    struct buf description = {0};
    buf_puts(&description, "The tool's whole input, as plain text.");
    if (grammar)
        buf_printf(&description, " It must match this grammar:\n%s", grammar);
    if (description.failed)
        fields_no_memory(tool);
    cJSON *last = request->tools && request->tools->child ? request->tools->child->prev : NULL;
    cJSON *function = cJSON_GetObjectItemCaseSensitive(last, "function");
    cJSON_DeleteItemFromObjectCaseSensitive(function, "parameters");
    cJSON *schema = cJSON_AddObjectToObject(function, "parameters");
    json_add_text(schema, "type", "object");
    cJSON *input = cJSON_AddObjectToObject(cJSON_AddObjectToObject(schema, "properties"), "input");
    json_add_text(input, "type", "string");
    json_add_text(input, "description", buf_text(&description));
    json_add_text(cJSON_AddArrayToObject(schema, "required"), NULL, "input");
    cJSON_AddFalseToObject(schema, "additionalProperties");
    buf_free(&description);
}

static void offer_tool(struct tool_offer *offer, const struct fields *tool,
                       const char *namespace_name, bool custom)
{
    struct inference *request = offer->request;
    const char *name = read_bounded(tool, "name");
    struct flat_name flat = flatten(namespace_name, name);
    if (++offer->count > TOOLS_MAX)
        fields_refuse(tool, NULL, "is past the limit of %d tools", TOOLS_MAX);
    const struct offered_tool *twin = responses_find_tool(request, flat.text);
    if (twin && strcmp(twin->name, name) != 0)
        fields_refuse(tool, "name", "clashes with another tool as '%.128s'", flat.text);
    if (twin || !is_allowed(offer, namespace_name, name)) {
        fields_take_whole(tool);
        return;
    }
    size_t flat_bytes = strlen(flat.text) + 1;
    struct offered_tool *entry = inference_alloc(request, tool, 1, sizeof *entry + flat_bytes);
    if (!entry)
        return;
    *entry = (struct offered_tool){request->notes, name, namespace_name, custom};
    memcpy(entry->flat, flat.text, flat_bytes);
    request->notes = entry;
    inference_add_tool(request, entry->flat, tool, "parameters");
    if (custom)
        add_custom_schema(request, tool);
}

/* Every other type is a tool that OpenAI hosts or defines, and is skipped. */
static void offer_tools(struct tool_offer *offer, const struct fields *owner,
                        const char *namespace_name)
{
    for (struct fields tool = fields_first(owner, "tools"); tool.object; fields_next(&tool)) {
        const char *type = field_name(&tool, "type");
        bool custom = strcmp(type, "custom") == 0;
        if (custom || strcmp(type, "function") == 0)
            offer_tool(offer, &tool, namespace_name, custom);
        else if (strcmp(type, "namespace") == 0)
            offer_tools(offer, &tool, read_bounded(&tool, "name"));
        else
            fields_skip(&tool, NULL);
    }
}

static const char **read_allowed(struct inference *request, const struct fields *choice)
{
    size_t count = (size_t)cJSON_GetArraySize(field_array(choice, field_required(choice, "tools")));
    if (count > TOOLS_MAX)
        fields_refuse(choice, "tools", "may hold at most %d tools", TOOLS_MAX);
    const char **names = inference_alloc(request, choice, count + 1, sizeof *names);
    const char **next = names;
    for (struct fields tool = fields_first(choice, "tools"); names && tool.object;
         fields_next(&tool)) {
        *next = field_string(&tool, "name");
        next += *next != NULL;
    }
    return names;
}

void responses_read_tools(const struct fields *body, struct inference *request)
{
    static const char *const TYPES[] = {"allowed_tools", "function", "custom", NULL};
    struct tool_offer offer = {.request = request};
    int mode = TOOL_CHOICE_NAMED;
    struct flat_name chosen = {""};
    if (cJSON_IsObject(json_get(body->object, "tool_choice"))) {
        struct fields choice = fields_child(body, "tool_choice");
        if (field_choice(&choice, field_required(&choice, "type"), TYPES, 0) > 0) {
            chosen = responses_read_tool_name(&choice);
        } else {
            mode = field_choice(&choice, "mode", OPENAI_TOOL_MODES, TOOL_CHOICE_AUTO);
            offer.allowed = read_allowed(request, &choice);
        }
    } else {
        mode = field_choice(body, "tool_choice", OPENAI_TOOL_MODES, TOOL_CHOICE_AUTO);
    }
    offer_tools(&offer, body, NULL);
    if (cJSON_IsArray(json_get(body->object, "input"))) {
        for (struct fields item = fields_first(body, "input"); item.object; fields_next(&item)) {
            const char *type = field_string(&item, "type");
            if (type && responses_brings_tools(type))
                offer_tools(&offer, &item, NULL);
        }
    }
    const struct offered_tool *named = responses_find_tool(request, chosen.text);
    /* An unknown name is refused, so `chosen` is not needed after this call. */
    inference_choose_tool(request, body, (enum tool_choice)mode, named ? named->flat : chosen.text);
    request->conversation.tool_name = named ? named->flat : NULL;
    request->conversation.parallel_tool_calls = field_bool(body, "parallel_tool_calls", true);
}

bool responses_brings_tools(const char *item_type)
{
    return strcmp(item_type, "additional_tools") == 0 ||
           strcmp(item_type, "tool_search_output") == 0;
}
