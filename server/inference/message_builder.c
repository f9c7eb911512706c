#include "server/inference/message_builder.h"

#include <string.h>

cJSON *message_builder_enter(struct message_builder *builder, const char *role)
{
    if (!builder->role || strcmp(builder->role, role) != 0) {
        message_builder_close(builder);
        builder->role = role;
        builder->message = inference_add_message(builder->request, role, "");
    }
    return builder->message;
}

static void move_text(struct message_builder *builder, const char *name, struct buf *text)
{
    if (text->failed) {
        fields_no_memory(builder->body);
    } else if (text->size_bytes > 0) {
        cJSON_DeleteItemFromObjectCaseSensitive(builder->message, name);
        json_add_text(builder->message, name, text->data);
    }
    buf_free(text);
}

void message_builder_close(struct message_builder *builder)
{
    move_text(builder, "content", &builder->text);
    move_text(builder, "reasoning_content", &builder->reasoning);
    builder->role = NULL;
}

static void add_paragraph(struct buf *joined, const char *text)
{
    if (!text || !text[0])
        return;
    if (joined->size_bytes > 0)
        buf_puts(joined, "\n\n");
    buf_puts(joined, text);
}

void message_builder_add_text(struct message_builder *builder, const char *role, const char *text)
{
    message_builder_enter(builder, role);
    add_paragraph(&builder->text, text);
}

void message_builder_add_attachment(struct message_builder *builder, const char *role,
                                    const struct fields *block)
{
    message_builder_add_text(
        builder, role, attachments_add(&builder->request->attachments, block, strlen("\n\n")));
}

void message_builder_add_reasoning(struct message_builder *builder, const char *text)
{
    message_builder_enter(builder, "assistant");
    add_paragraph(&builder->reasoning, text);
}

const char *message_builder_block_text(const struct fields *block)
{
    const char *type = field_name(block, "type");
    if (strcmp(type, "text") == 0 || strcmp(type, "input_text") == 0 ||
        strcmp(type, "output_text") == 0)
        return field_string(block, field_required(block, "text"));
    const cJSON *source = json_get(block->object, "source");
    const char *encoding = json_get_string(source, "type");
    if (strcmp(type, "document") == 0 && encoding && strcmp(encoding, "text") == 0)
        return json_get_string(field_item(block, "source"), "data");
    return NULL;
}

static void add_result_block(struct message_builder *builder, const struct fields *block)
{
    const char *text = message_builder_block_text(block);
    const char *type = field_name(block, "type");
    if (!text && strcmp(type, "tool_reference") == 0)
        text = field_name(block, "tool_name");
    if (text)
        add_paragraph(&builder->text, text);
    else
        message_builder_add_attachment(builder, "tool", block);
}

void message_builder_add_result(struct message_builder *builder, const char *call_id, bool failed,
                                const struct fields *result, const char *name)
{
    message_builder_close(builder);
    json_add_text(message_builder_enter(builder, "tool"), "tool_call_id", call_id);
    if (failed)
        add_paragraph(&builder->text, "The call failed.");
    const char *text = cJSON_GetStringValue(field_item(result, name));
    if (text) {
        add_paragraph(&builder->text, text);
    } else {
        for (struct fields block = fields_first(result, name); block.object; fields_next(&block))
            add_result_block(builder, &block);
    }
    message_builder_close(builder);
}
