/* The conversation in a request to /v1/messages or /v1/messages/count_tokens. */
#include <math.h>
#include <string.h>

#include "server/api/anthropic/messages.h"
#include "server/inference/message_builder.h"
#include "server/inference/thinking.h"

/* Claude Code opens its system prompt with a line for Anthropic's billing, which can differ on
 * every request. In the prompt, it would leave no prefix to reuse. */
static const char *skip_attribution(const char *text)
{
    static const char START[] = "x-anthropic-billing-header:";
    if (strncmp(text, START, sizeof START - 1) != 0)
        return text;
    text += strcspn(text, "\n");
    return text + strspn(text, "\n");
}

static void add_text(struct message_builder *builder, const char *role, const char *text)
{
    bool system = strcmp(role, "system") == 0;
    text = system ? skip_attribution(text) : text;
    if (!system || text[0])
        message_builder_add_text(builder, role, text);
}

/* Returns false for a type that an assistant does not write. */
static bool read_assistant_block(struct message_builder *builder, const struct fields *block,
                                 const char *type)
{
    if (strcmp(type, "thinking") == 0) {
        message_builder_add_reasoning(builder, field_string(block, "thinking"));
    } else if (strcmp(type, "tool_use") == 0) {
        inference_add_call(message_builder_enter(builder, "assistant"), field_name(block, "id"),
                           field_name(block, "name"), fields_child(block, "input").object);
    } else {
        /* What only Anthropic's servers can read or run, in a session that began there. */
        return strcmp(type, "redacted_thinking") == 0 || strstr(type, "_tool_use") ||
               strstr(type, "_tool_result");
    }
    return true;
}

static void read_block(struct message_builder *builder, const struct fields *block,
                       const char *role)
{
    const char *type = field_name(block, "type");
    const char *text = message_builder_block_text(block);
    if (text) {
        add_text(builder, role, text);
    } else if (strcmp(role, "user") == 0 && strcmp(type, "tool_result") == 0) {
        message_builder_add_result(builder, field_name(block, "tool_use_id"),
                                   field_bool(block, "is_error", false), block, "content");
    } else if (attachments_has_type(type)) {
        message_builder_add_attachment(builder, role, block);
    } else if (strcmp(role, "assistant") != 0 || !read_assistant_block(builder, block, type)) {
        fields_refuse(block, NULL, "is of type '%.64s', which is not supported for the role '%s'",
                      type, role);
    }
}

static void read_content(struct message_builder *builder, const struct fields *owner,
                         const char *name, const char *role)
{
    const char *text = cJSON_GetStringValue(field_item(owner, name));
    if (text) {
        add_text(builder, role, text);
        return;
    }
    for (struct fields block = fields_first(owner, name); block.object; fields_next(&block))
        read_block(builder, &block, role);
}

static void read_messages(const struct fields *body, struct inference *request)
{
    static const char *const ROLES[] = {"user", "assistant", "system", NULL};
    struct message_builder builder = {.request = request, .body = body};
    read_content(&builder, body, "system", "system");
    message_builder_close(&builder);
    const cJSON *system = builder.message;
    field_required(body, "messages");
    for (struct fields given = fields_first(body, "messages"); given.object; fields_next(&given)) {
        const char *role = ROLES[field_choice(&given, field_required(&given, "role"), ROLES, 0)];
        read_content(&builder, &given, field_required(&given, "content"), role);
    }
    if (builder.message == system)
        fields_refuse(body, "messages", "must hold at least one message with content");
    request->conversation.continue_last = builder.role && strcmp(builder.role, "assistant") == 0 &&
                                          !json_get(builder.message, "tool_calls");
    message_builder_close(&builder);
}

static void read_tools(const struct fields *body, struct inference *request)
{
    static const char *const MODES[] = {
        [TOOL_CHOICE_AUTO] = "auto",
        [TOOL_CHOICE_NONE] = "none",
        [TOOL_CHOICE_REQUIRED] = "any",
        [TOOL_CHOICE_NAMED] = "tool",
        NULL,
    };
    for (struct fields tool = fields_first(body, "tools"); tool.object; fields_next(&tool)) {
        /* The other types are Anthropic's own tools, which come without a schema. */
        const char *type = field_string(&tool, "type");
        if (!type || strcmp(type, "custom") == 0)
            inference_add_tool(request, field_name(&tool, "name"), &tool, "input_schema");
        else
            fields_skip(&tool, NULL);
    }
    struct fields choice = fields_child(body, "tool_choice");
    if (!choice.object)
        return;
    int mode = field_choice(&choice, field_required(&choice, "type"), MODES, TOOL_CHOICE_AUTO);
    inference_choose_tool(request, body, (enum tool_choice)mode,
                          mode == TOOL_CHOICE_NAMED ? field_name(&choice, "name") : NULL);
    request->conversation.parallel_tool_calls =
        !field_bool(&choice, "disable_parallel_tool_use", false);
}

static void read_format(const struct fields *format, struct conversation *conversation)
{
    static const char *const TYPES[] = {"json_schema", NULL};
    if (!format->object)
        return;
    field_choice(format, "type", TYPES, 0);
    conversation->format = ANSWER_JSON_SCHEMA;
    conversation->schema = fields_child(format, field_required(format, "schema")).object;
    conversation->schema_strict = true;
}

void messages_read_conversation(const struct fields *body, struct inference *request)
{
    struct conversation *conversation = &request->conversation;
    read_messages(body, request);
    read_tools(body, request);
    struct fields config = fields_child(body, "output_config");
    struct fields format = fields_child(&config, "format");
    if (!format.object)
        format = fields_child(body, "output_format"); /* its name in the beta */
    read_format(&format, conversation);
    /* In this API, thinking is off unless it is asked for. */
    request->effort_implied =
        !inference_read_thinking(request, body, field_string(&config, "effort"));
    if (request->effort_implied)
        conversation->reasoning_effort = "none";
    inference_refuse_option(body, "mcp_servers", NAN);
    inference_refuse_option(body, "container", NAN);
}
