#include "server/inference/strict.h"

#include <string.h>

#include "server/chat/schema/check.h"

static int blame(const char *what, const char *name, struct fault *fault)
{
    if (fault->kind != FAULT_INVALID)
        return -1;
    struct fault own = *fault;
    return fault_invalid(fault, own.param, "the model's %s%.100s%s %s", what, name,
                         *name ? "`" : "", own.message);
}

int strict_check_call(const struct conversation *conversation, const struct segment *segment,
                      struct fault *fault)
{
    if (!segment || segment->kind != SEGMENT_CALL)
        return 0;
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, conversation->tools) {
        const cJSON *function = json_get(tool, "function");
        if (strcmp(json_get_text(function, "name"), segment->name) != 0)
            continue;
        if (cJSON_IsTrue(json_get(function, "strict")) &&
            schema_check(json_get(function, "parameters"), &segment->text, "tools", fault) < 0)
            return blame("call of `", segment->name, fault);
        break;
    }
    return 0;
}

int strict_check_end(const struct conversation *conversation, const struct choice *choice,
                     struct fault *fault)
{
    if (choice->finish != ENGINE_FINISH_END)
        return 0;
    if (choice->call_count > 0)
        return strict_check_call(conversation, choice->last, fault);
    if (conversation->format != ANSWER_JSON_SCHEMA || !conversation->schema_strict)
        return 0;
    struct buf text = {0};
    for (const struct segment *segment = choice->first; segment; segment = segment->next)
        if (segment->kind == SEGMENT_TEXT)
            buf_add(&text, segment->text.data, segment->text.size_bytes);
    int result = text.failed ? fault_no_memory(fault)
                             : schema_check(conversation->schema, &text, "response_format", fault);
    buf_free(&text);
    return result < 0 ? blame("answer", "", fault) : 0;
}
