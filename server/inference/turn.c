#include "server/inference/turn.h"

#include <string.h>

cJSON *turn_enter(struct turn *turn, const char *role)
{
    if (!turn->role || strcmp(turn->role, role) != 0) {
        turn_close(turn);
        turn->role = role;
        turn->message = inference_add_message(turn->request, role, "");
    }
    return turn->message;
}

static void move_text(struct turn *turn, const char *name, struct buf *text)
{
    if (text->failed) {
        fields_no_memory(turn->body);
    } else if (text->size_bytes > 0) {
        cJSON_DeleteItemFromObjectCaseSensitive(turn->message, name);
        json_add_text(turn->message, name, text->data);
    }
    buf_free(text);
}

void turn_close(struct turn *turn)
{
    move_text(turn, "content", &turn->text);
    move_text(turn, "reasoning_content", &turn->reasoning);
    turn->role = NULL;
}

static void add_paragraph(struct buf *joined, const char *text)
{
    if (!text || !text[0])
        return;
    if (joined->size_bytes > 0)
        buf_puts(joined, "\n\n");
    buf_puts(joined, text);
}

void turn_add_text(struct turn *turn, const char *role, const char *text)
{
    turn_enter(turn, role);
    add_paragraph(&turn->text, text);
}

void turn_add_reasoning(struct turn *turn, const char *text)
{
    turn_enter(turn, "assistant");
    add_paragraph(&turn->reasoning, text);
}

const char *turn_block_text(const struct fields *block)
{
    const char *type = field_name(block, "type");
    if (strcmp(type, "text") == 0 || strcmp(type, "input_text") == 0 ||
        strcmp(type, "output_text") == 0)
        return field_string(block, field_required(block, "text"));
    const cJSON *source = json_get(block->object, "source");
    const char *encoding = json_get_string(source, "type");
    if (strcmp(type, "document") == 0 && encoding && strcmp(encoding, "text") == 0)
        return json_get_string(source, "data");
    return NULL;
}

static void add_result_block(struct turn *turn, const struct fields *block)
{
    const char *text = turn_block_text(block);
    const char *type = field_name(block, "type");
    char note[256];
    if (!text && strcmp(type, "tool_reference") == 0)
        text = field_name(block, "tool_name");
    if (!text)
        (void)snprintf(note, sizeof note, "[%s left out: this model reads only text]",
                       strstr(type, "image") ? "Image" : "Attachment");
    add_paragraph(&turn->text, text ? text : note);
}

void turn_add_result(struct turn *turn, const char *call_id, bool failed,
                     const struct fields *result, const char *name)
{
    turn_close(turn);
    json_add_text(turn_enter(turn, "tool"), "tool_call_id", call_id);
    if (failed)
        add_paragraph(&turn->text, "The call failed.");
    const char *text = json_get_string(result->object, name);
    if (text) {
        add_paragraph(&turn->text, text);
    } else {
        for (struct fields block = fields_first(result, name); block.object; fields_next(&block))
            add_result_block(turn, &block);
    }
    turn_close(turn);
}
