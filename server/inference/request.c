#include "server/inference/request.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_number.h"
#include "base/text.h"
#include "server/inference/past_reasoning.h"

void inference_init(struct inference *request, const cJSON *body)
{
    *request = (struct inference){
        .body = body,
        .conversation = {.parallel_tool_calls = true},
        .job = {.task = ENGINE_TASK_GENERATE,
                .choices = 1,
                .max_tokens = -1,
                .top_logprobs = -1,
                .sampling = sampling_unset()},
    };
}

void inference_free(struct inference *request)
{
    cJSON_Delete(request->messages);
    cJSON_Delete(request->tools);
    attachments_free(&request->attachments);
    arena_free(&request->arena);
}

void *inference_alloc(struct inference *request, const struct fields *fields, size_t count,
                      size_t each_bytes)
{
    void *memory = arena_take(&request->arena, count * each_bytes);
    if (!memory)
        fields_no_memory(fields);
    return memory;
}

void call_id_create(char out[CALL_ID_BYTES])
{
    text_random_hex(stpcpy(out, "call_"), 25);
}

cJSON *inference_add_message(struct inference *request, const char *role, const char *content)
{
    if (!request->messages)
        request->conversation.messages = request->messages = cJSON_CreateArray();
    cJSON *message = json_append_object(request->messages);
    json_attach(message, "role", cJSON_CreateStringReference(role));
    json_attach(message, "content", cJSON_CreateStringReference(content));
    return message;
}

/* Returns the "function" member of a new {"type": "function", "function": {"name": name}}. */
static cJSON *add_function(cJSON *entry, const char *name)
{
    json_add_text(entry, "type", "function");
    cJSON *function = cJSON_AddObjectToObject(entry, "function");
    json_add_text(function, "name", name);
    return function;
}

void inference_add_call(cJSON *message, const char *id, const char *name, const cJSON *arguments)
{
    cJSON *calls = cJSON_GetObjectItemCaseSensitive(message, "tool_calls");
    cJSON *call = json_append_object(calls ? calls : cJSON_AddArrayToObject(message, "tool_calls"));
    char fresh_id[CALL_ID_BYTES];
    if (!id)
        call_id_create(fresh_id);
    json_add_text(call, "id", id ? id : fresh_id);
    const char *text = arguments ? cJSON_GetStringValue(arguments) : "{}";
    cJSON *copy = text ? NULL : json_copy_to_print(arguments);
    char *printed = cJSON_PrintUnformatted(copy);
    cJSON_Delete(copy);
    json_add_text(add_function(call, name), "arguments", text ? text : printed);
    cJSON_free(printed);
}

void inference_add_tool(struct inference *request, const char *name, const struct fields *tool,
                        const char *schema_name)
{
    if (!request->tools)
        request->conversation.tools = request->tools = cJSON_CreateArray();
    cJSON *function = add_function(json_append_object(request->tools), name);
    const char *description = field_string(tool, "description");
    if (description)
        json_attach(function, "description", cJSON_CreateStringReference(description));
    const cJSON *schema = fields_child(tool, schema_name).object;
    if (schema)
        json_attach(function, "parameters", cJSON_CreateObjectReference(schema->child));
    if (field_bool(tool, "strict", false))
        cJSON_AddTrueToObject(function, "strict");
}

static bool has_tool(const struct inference *request, const char *name)
{
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, request->tools) {
        const char *offered = json_get_string(json_get(tool, "function"), "name");
        if (offered && strcmp(offered, name) == 0)
            return true;
    }
    return false;
}

void inference_choose_tool(struct inference *request, const struct fields *root,
                           enum tool_choice choice, const char *name)
{
    if (choice == TOOL_CHOICE_NAMED && !has_tool(request, name))
        fields_refuse(root, "tool_choice", "names '%.64s', which is not in 'tools'", name);
    if (choice == TOOL_CHOICE_REQUIRED && !request->tools)
        fields_refuse(root, "tool_choice", "asks for a call, but there are no 'tools'");
    request->conversation.tool_choice = choice;
    request->conversation.tool_name = name;
}

static const char *part_text(struct inference *request, const struct fields *part)
{
    const char *type = field_name(part, "type");
    if (attachments_has_type(type))
        return attachments_add(&request->attachments, part, strlen("\n"));
    bool refusal = strcmp(type, "refusal") == 0;
    if (!refusal && strcmp(type, "text") != 0 && strcmp(type, "input_text") != 0 &&
        strcmp(type, "output_text") != 0)
        fields_refuse(part, NULL, "is of type '%.64s', which is not supported", type);
    const char *text = field_string(part, field_required(part, refusal ? "refusal" : "text"));
    return text ? text : "";
}

const char *inference_keep_text(struct inference *request, const struct fields *fields,
                                struct buf *text)
{
    const char *kept = text->failed ? NULL : arena_text(&request->arena, buf_text(text));
    buf_free(text);
    if (!kept)
        fields_no_memory(fields);
    return kept;
}

const char *inference_read_text(struct inference *request, const struct fields *fields,
                                const char *name)
{
    const cJSON *content = field_item(fields, name);
    if (cJSON_IsString(content))
        return content->valuestring;
    if (content && !cJSON_IsArray(content))
        fields_refuse(fields, name, "must be a string or an array of parts");
    struct buf joined = {0};
    const char *separator = "";
    for (struct fields part = fields_first(fields, name); part.object; fields_next(&part)) {
        if (part_is_reasoning(&part)) {
            fields_take_whole(&part);
            continue;
        }
        buf_printf(&joined, "%s%s", separator, part_text(request, &part));
        separator = "\n";
    }
    const char *text = inference_keep_text(request, fields, &joined);
    return text ? text : "";
}
