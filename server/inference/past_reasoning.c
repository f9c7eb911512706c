#include "server/inference/past_reasoning.h"

#include <string.h>

static bool has_reasoning_type(const cJSON *part)
{
    static const char *const TYPES[] = {"thinking", "redacted_thinking", "reasoning",
                                        "reasoning_text", "reasoning.text"};
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (strcmp(json_get_text(part, "type"), TYPES[i]) == 0)
            return true;
    return false;
}

bool part_is_reasoning(const struct fields *part)
{
    return has_reasoning_type(part->object) &&
           strcmp(json_get_text(part->parent->object, "role"), "assistant") == 0;
}

static void add_paragraph(struct buf *joined, const char *text)
{
    if (text && *text)
        buf_printf(joined, "%s%s", joined->size_bytes ? "\n\n" : "", text);
}

/* Mistral's clients nest text parts in it. */
static void add_part(struct buf *joined, const cJSON *part)
{
    static const char *const NAMES[] = {"thinking", "reasoning", "text"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        const cJSON *member = json_get(part, NAMES[i]);
        add_paragraph(joined, cJSON_GetStringValue(member));
        for (const cJSON *inner = member ? member->child : NULL; inner; inner = inner->next)
            add_paragraph(joined, json_get_string(inner, "text"));
    }
}

/* Clients repeat one reasoning in several of these places, so the first that has any counts. */
const char *inference_read_reasoning(struct inference *request, const struct fields *message)
{
    static const char *const LISTS[] = {"content", "thinking_blocks", "reasoning_details"};
    const char *texts[] = {field_string(message, "reasoning_content"),
                           cJSON_GetStringValue(field_item(message, "reasoning")),
                           cJSON_GetStringValue(field_item(message, "reasoning_text")),
                           cJSON_GetStringValue(field_item(message, "thinking"))};
    for (size_t i = 0; i < COUNT_OF(LISTS); i++)
        field_item(message, LISTS[i]);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (texts[i] && *texts[i])
            return texts[i];
    struct buf joined = {0};
    for (size_t i = 0; i < COUNT_OF(LISTS) && !joined.size_bytes; i++) {
        const cJSON *list = json_get(message->object, LISTS[i]);
        for (const cJSON *part = list ? list->child : NULL; part; part = part->next)
            if (has_reasoning_type(part))
                add_part(&joined, part);
    }
    char *kept =
        joined.size_bytes ? inference_alloc(request, message, joined.size_bytes + 1, 1) : NULL;
    if (kept)
        memcpy(kept, joined.data, joined.size_bytes);
    if (joined.failed)
        fields_no_memory(message);
    buf_free(&joined);
    return kept;
}
