/* The request of POST /v1/responses. */
#include <string.h>

#include "server/api/openai/openai.h"
#include "server/api/responses/responses.h"
#include "server/api/responses/tools.h"
#include "server/inference/message_builder.h"
#include "server/inference/past_reasoning.h"
#include "server/inference/thinking.h"

static const char NO_STATE[] = "roomd stores no responses, so send the whole history in 'input'";

/* An assistant's message stays open: its reasoning, text and calls are separate items. */
static void read_message(struct message_builder *builder, const struct fields *item)
{
    static const char *const ROLES[] = {"assistant", "user", "system", "developer", NULL};
    int role = field_choice(item, field_required(item, "role"), ROLES, 0);
    const char *text = inference_read_text(builder->request, item, field_required(item, "content"));
    if (role == 0) {
        message_builder_add_reasoning(builder, inference_read_reasoning(builder->request, item));
        message_builder_add_text(builder, ROLES[role], text);
        return;
    }
    message_builder_close(builder);
    inference_add_message(builder->request, ROLES[role], text);
}

/* A summary stands in where another server kept the reasoning to itself. */
static void read_reasoning(struct message_builder *builder, const struct fields *item)
{
    field_item(item, "summary");
    const char *name = cJSON_GetArraySize(field_array(item, "content")) ? "content" : "summary";
    for (struct fields part = fields_first(item, name); part.object; fields_next(&part))
        message_builder_add_reasoning(builder, field_string(&part, "text"));
}

static void add_call(struct message_builder *builder, const struct fields *item,
                     const cJSON *arguments)
{
    struct flat_name name = responses_read_tool_name(item);
    inference_add_call(message_builder_enter(builder, "assistant"), field_name(item, "call_id"),
                       name.text, arguments);
}

static void read_function_call(struct message_builder *builder, const struct fields *item)
{
    add_call(builder, item, field_item(item, "arguments"));
}

static void read_custom_call(struct message_builder *builder, const struct fields *item)
{
    cJSON *arguments = cJSON_CreateObject();
    json_add_text(arguments, "input", field_string(item, field_required(item, "input")));
    add_call(builder, item, arguments);
    cJSON_Delete(arguments);
}

static void read_output(struct message_builder *builder, const struct fields *item)
{
    message_builder_add_result(builder, field_name(item, "call_id"), false, item,
                               field_required(item, "output"));
}

static void read_item(struct message_builder *builder, const struct fields *item)
{
    static const struct {
        const char *type;
        void (*read)(struct message_builder *builder, const struct fields *item);
    } READERS[] = {
        {"message", read_message},
        {"reasoning", read_reasoning},
        {"function_call", read_function_call},
        {"function_call_output", read_output},
        {"custom_tool_call", read_custom_call},
        {"custom_tool_call_output", read_output},
    };
    const char *type = field_string(item, "type");
    if (!type)
        type = json_get(item->object, "id") && !json_get(item->object, "role") ? "item_reference"
                                                                               : "message";
    for (size_t i = 0; i < COUNT_OF(READERS); i++) {
        if (strcmp(type, READERS[i].type) == 0) {
            READERS[i].read(builder, item);
            return;
        }
    }
    /* The calls of hosted tools are skipped, as those tools are. */
    bool hosted = strstr(type, "_call") || strncmp(type, "mcp_", 4) == 0;
    if (strcmp(type, "item_reference") == 0)
        fields_refuse(item, NULL, "is an 'item_reference', which is not supported: %s", NO_STATE);
    else if (!hosted && !responses_brings_tools(type))
        fields_refuse(item, NULL, "is of type '%.64s', which is not supported", type);
}

static void read_input(const struct fields *body, struct inference *request)
{
    const char *instructions = field_string(body, "instructions");
    if (instructions && instructions[0])
        inference_add_message(request, "system", instructions);
    const char *text = json_get_string(body->object, field_required(body, "input"));
    if (text) {
        inference_add_message(request, "user", text);
        return;
    }
    struct message_builder builder = {.request = request, .body = body};
    for (struct fields item = fields_first(body, "input"); item.object; fields_next(&item))
        read_item(&builder, &item);
    message_builder_close(&builder);
    if (!request->messages)
        fields_refuse(body, "input", "must hold at least one message");
}

static void read_format(const struct fields *body, struct conversation *conversation)
{
    struct fields text = fields_child(body, "text");
    struct fields format = fields_child(&text, "format");
    if (format.object)
        conversation->format = (enum answer_format)field_choice(
            &format, field_required(&format, "type"), OPENAI_FORMATS, ANSWER_TEXT);
    if (conversation->format != ANSWER_JSON_SCHEMA)
        return;
    conversation->schema = fields_child(&format, field_required(&format, "schema")).object;
    conversation->schema_strict = field_bool(&format, "strict", false);
}

static void refuse_unsupported(const struct fields *body)
{
    static const char *const STATEFUL[] = {"previous_response_id", "conversation", "prompt"};
    for (size_t i = 0; i < COUNT_OF(STATEFUL); i++) {
        if (json_get(body->object, STATEFUL[i]))
            fields_refuse(body, STATEFUL[i], "is not supported: %s", NO_STATE);
    }
    if (field_bool(body, "background", false))
        fields_refuse(body, "background", "is not supported: roomd stores no responses");
    inference_refuse_option(body, "top_logprobs", 0);
    const cJSON *included = field_array(body, "include");
    const cJSON *entry = NULL;
    cJSON_ArrayForEach (entry, included) {
        if (cJSON_IsString(entry) &&
            strcmp(entry->valuestring, "message.output_text.logprobs") == 0)
            fields_refuse(body, "include",
                          "asks for log-probabilities, which only the completion routes give");
    }
}

void responses_parse(const struct fields *body, struct inference *request)
{
    struct conversation *conversation = &request->conversation;
    refuse_unsupported(body);
    /* No prompt is ever cut, so only another wish is named as ignored. */
    if (strcmp(json_get_text(body->object, "truncation"), "disabled") == 0)
        field_item(body, "truncation");
    read_input(body, request);
    responses_read_tools(body, request);
    read_format(body, conversation);
    inference_read_thinking(request, body, NULL);
    request->stream = field_bool(body, "stream", false);
    inference_read_max_tokens(request, body, "max_output_tokens");
    inference_read_stops(request, body, "stop");
    inference_read_sampling(request, body);
}
