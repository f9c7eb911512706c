#include "server/proxy/model_field.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"

#define JSON_BLANKS " \t\r\n"

/* Past the string that starts at `at`, or NULL. */
static const char *skip_string(const char *at)
{
    for (at++; *(at += strcspn(at, "\"\\")) == '\\'; at += 2)
        if (!at[1])
            return NULL;
    return *at ? at + 1 : NULL;
}

/* To the comma or brace after the value, or NULL. */
static const char *skip_value(const char *at)
{
    for (size_t depth = 0; at && *(at += strcspn(at, "\"{}[],"));) {
        if (depth == 0 && strchr(",}]", *at))
            return at;
        depth += strchr("{[", *at) != NULL;
        depth -= strchr("}]", *at) != NULL;
        at = *at == '"' ? skip_string(at) : at + 1;
    }
    return NULL;
}

static void read_json_name(const struct buf *body, const char *value, struct model_field *out)
{
    const char *end = skip_string(value);
    /* An escape takes at most six bytes for one. */
    if (!end || end - value > 6 * (ptrdiff_t)sizeof out->model)
        return;
    cJSON *name = cJSON_ParseWithLength(value, (size_t)(end - value));
    if (name && strlen(name->valuestring) < sizeof out->model)
        COPY_TEXT(out->model, name->valuestring);
    cJSON_Delete(name);
    out->start_bytes = (size_t)(value - body->data);
    out->end_bytes = (size_t)(end - body->data);
}

static bool read_json(const struct buf *body, const char *at, struct model_field *out)
{
    do {
        const char *key = at + 1 + strspn(at + 1, JSON_BLANKS);
        const char *value = *key == '"' ? skip_string(key) : NULL;
        if (!value)
            return false;
        value += strspn(value, JSON_BLANKS ":");
        if (text_starts_with(key, "\"model\"") && *value == '"' && !out->end_bytes)
            read_json_name(body, value, out);
        else if (text_starts_with(key, "\"stream\""))
            out->stream = text_starts_with(value, "true");
        at = skip_value(value);
    } while (at && *at == ',');
    return at && *at == '}';
}

static bool is_field(const char *head, const char *content, const char *parameter)
{
    return memmem(head, (size_t)(content - head), parameter, strlen(parameter)) != NULL;
}

static bool read_form(const struct buf *body, struct model_field *out)
{
    const char *end = body->data + body->size_bytes;
    char boundary[80]; /* the standard allows 70 characters */
    int line_bytes = (int)MIN(strcspn(body->data, "\r"), sizeof boundary);
    (void)snprintf(boundary, sizeof boundary, "\r\n%.*s", line_bytes, body->data);
    out->is_form = true;
    for (const char *head = body->data, *next; head; head = next) {
        const char *content = memmem(head, (size_t)(end - head), "\r\n\r\n", 4);
        if (!content)
            break;
        content += 4;
        next = memmem(content, (size_t)(end - content), boundary, strlen(boundary));
        if (next && is_field(head, content, "; name=\"stream\""))
            out->stream = text_starts_with(content, "true");
        if (next && is_field(head, content, "; name=\"model\"") &&
            next - content < (ptrdiff_t)sizeof out->model) {
            (void)snprintf(out->model, sizeof out->model, "%.*s", (int)(next - content), content);
            out->start_bytes = (size_t)(content - body->data);
            out->end_bytes = (size_t)(next - body->data);
        }
    }
    return true;
}

bool model_field_find(const struct buf *body, struct model_field *out)
{
    *out = (struct model_field){0};
    const char *text = buf_text(body);
    if (text_starts_with(text, "--"))
        return read_form(body, out) && *out->model;
    text += text_bom_bytes(text);
    text += strspn(text, JSON_BLANKS);
    return *text == '{' && read_json(body, text, out) && *out->model;
}

void model_field_replace(struct buf *body, const struct model_field *field, const char *name)
{
    if (strcmp(field->model, name) == 0)
        return;
    struct buf text = {0};
    if (field->is_form)
        buf_puts(&text, name);
    else
        json_print(cJSON_CreateString(name), &text);
    size_t rest_bytes = body->size_bytes - field->end_bytes;
    body->failed |= text.failed;
    if (buf_reserve(body, text.size_bytes)) {
        char *place = body->data + field->start_bytes;
        memmove(place + text.size_bytes, body->data + field->end_bytes, rest_bytes);
        memcpy(place, buf_text(&text), text.size_bytes);
        body->size_bytes = field->start_bytes;
        buf_commit(body, text.size_bytes + rest_bytes);
    }
    buf_free(&text);
}
