/* The prompts of a request that is no conversation. */
#include <string.h>

#include "base/json_number.h"
#include "server/inference/request.h"

/* Token ids, with or without strings among them. */
static bool read_tokens(struct inference *request, const struct fields *fields, const cJSON *list,
                        struct engine_prompt *out)
{
    size_t count = 0;
    bool has_text = false;
    for (const cJSON *item = list->child; item; item = item->next) {
        has_text |= cJSON_IsString(item);
        count += !cJSON_IsString(item);
    }
    int32_t *tokens = inference_alloc(request, fields, count, sizeof *tokens);
    uint32_t *places = inference_alloc(request, fields, has_text ? count : 0, sizeof *places);
    struct buf text = {0};
    bool valid = tokens && places && list->child;
    for (const cJSON *item = list->child; valid && item; item = item->next) {
        int64_t token = 0;
        if (cJSON_IsString(item)) {
            buf_puts(&text, item->valuestring);
            continue;
        }
        valid = json_to_int(item, &token) && token >= 0 && token <= INT32_MAX;
        if (has_text)
            places[out->token_count] = (uint32_t)text.size_bytes;
        tokens[out->token_count++] = (int32_t)token;
    }
    out->tokens = tokens;
    if (has_text) {
        out->token_places = places;
        out->frame = cJSON_IsString(list->child) ? ENGINE_FRAME_OPENING : ENGINE_FRAME_NONE;
        out->text_bytes = text.size_bytes;
        out->text = inference_keep_text(request, fields, &text);
    }
    return valid;
}

/* llama-server's forms, which exist to hold media beside the text. Only text is taken. */
static const char *read_object(struct inference *request, const struct fields *fields,
                               const cJSON *object)
{
    const cJSON *media = json_get(object, "multimodal_data"), *parts = json_get(object, "content");
    if (media && (!cJSON_IsArray(media) || media->child))
        return NULL;
    if (!cJSON_IsArray(parts))
        return json_get_string(object, "prompt_string");
    for (const cJSON *part = parts->child; part; part = part->next)
        if (strcmp(json_get_text(part, "type"), "text") != 0 || !json_get_string(part, "text"))
            return NULL;
    struct buf text = {0};
    for (const cJSON *part = parts->child; part; part = part->next)
        buf_puts(&text, json_get_text(part, "text"));
    return inference_keep_text(request, fields, &text);
}

bool inference_read_prompt(struct inference *request, const struct fields *fields,
                           const cJSON *item, struct engine_prompt *out)
{
    if (cJSON_IsArray(item))
        return read_tokens(request, fields, item, out);
    out->text =
        cJSON_IsObject(item) ? read_object(request, fields, item) : cJSON_GetStringValue(item);
    out->text_bytes = out->text ? strlen(out->text) : 0;
    return out->text != NULL;
}

static bool is_list_of_prompts(const cJSON *list)
{
    if (!cJSON_IsArray(list) || !list->child)
        return false;
    for (const cJSON *item = list->child; item; item = item->next)
        if (cJSON_IsNumber(item))
            return false;
    return true;
}

static struct engine_prompt *read_all(struct inference *request, const struct fields *fields,
                                      const char *name)
{
    const cJSON *item = json_get(fields->object, field_required(fields, name));
    if (!item)
        return NULL;
    size_t count = 1;
    if (is_list_of_prompts(item)) {
        count = (size_t)cJSON_GetArraySize(item);
        item = item->child;
    }
    if (count > ENGINE_PROMPTS_MAX) {
        fields_refuse(fields, name, "holds %zu entries; at most %d are accepted", count,
                      ENGINE_PROMPTS_MAX);
        return NULL;
    }
    struct engine_prompt *prompts = inference_alloc(request, fields, count, sizeof *prompts);
    for (size_t i = 0; fields_ok(fields) && i < count; i++, item = item->next) {
        if (!inference_read_prompt(request, fields, item, &prompts[i]))
            fields_refuse(
                fields, name,
                "must be a string, a non-empty array of token ids, or an array of those%s",
                cJSON_IsObject(item) ? "; only a chat can hold media" : "");
    }
    request->job.prompts = prompts;
    request->job.prompt_count = count;
    return fields_ok(fields) ? prompts : NULL;
}

void inference_read_prompts(struct inference *request, const struct fields *fields,
                            const char *name)
{
    read_all(request, fields, name);
}

void inference_read_gaps(struct inference *request, const struct fields *fields, const char *name,
                         const char *suffix_name)
{
    struct engine_prompt *prompts = read_all(request, fields, name);
    const char *suffix = field_string(fields, suffix_name);
    if (!prompts || !suffix || !*suffix)
        return;
    for (size_t i = 0; i < request->job.prompt_count; i++) {
        if (prompts[i].token_count)
            fields_refuse(fields, suffix_name, "needs '%s' to be text, not token ids", name);
        prompts[i].suffix = suffix;
    }
}
