#include "server/chat/syntax/values.h"

#include <string.h>

#include "base/text.h"
#include "server/chat/schema/schema.h"

void emit_arguments(struct reply_parser *parser, const char *json)
{
    parser_emit(parser, REPLY_CALL_ARGUMENTS, json, strlen(json));
}

void emit_escaped(struct reply_parser *parser, const char *text, size_t size_bytes)
{
    parser_emit(parser, REPLY_CALL_ARGUMENTS, "", 0);
    schema_escape(&parser->output, text, size_bytes);
}

void emit_string(struct reply_parser *parser, const char *text, size_t size_bytes)
{
    emit_arguments(parser, "\"");
    emit_escaped(parser, text, size_bytes);
    emit_arguments(parser, "\"");
}

/* Copies a quoted string in JSON's quotes, and returns what follows it. */
static const char *respell_string(const char *text, struct buf *out)
{
    char quote = *text++;
    buf_putc(out, '"');
    for (; *text && *text != quote; text++) {
        if (*text == '\\' && text[1] == '\'')
            text++;
        else if (*text == '\\' && text[1] == 'x' && text[2]) {
            buf_puts(out, "\\u00");
            text += 2;
        } else if (*text == '\\' && text[1])
            buf_putc(out, *text++);
        else if (*text == '"')
            buf_putc(out, '\\');
        if ((unsigned char)*text < ' ')
            schema_escape(out, text, 1);
        else
            buf_putc(out, *text);
    }
    if (!*text)
        return text;
    buf_putc(out, '"');
    return text + 1;
}

/* Templates print values as Python does, and models copy them. JSON passes unchanged. */
static void respell_python(const char *text, struct buf *out)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    while (*text) {
        size_t i = 0;
        while (i < COUNT_OF(words) && !text_starts_with(text, words[i][0]))
            i++;
        if (i < COUNT_OF(words)) {
            buf_puts(out, words[i][1]);
            text += strlen(words[i][0]);
        } else if (*text == '"' || *text == '\'') {
            text = respell_string(text, out);
        } else {
            buf_putc(out, *text++);
        }
    }
}

/* cJSON also reads 007, 1., -.5 and control characters, which JSON does not have. */
static bool is_strict_json(const char *text)
{
    struct json_scan scan = {0};
    for (const char *at = text; *at; at++) {
        json_scan_byte(&scan, *at);
        if (scan.in_string)
            continue;
        if ((unsigned char)*at < ' ' && !marker_is_space(*at))
            return false;
        bool digit_next = at[1] >= '0' && at[1] <= '9';
        const char *before = at > text && at[-1] == '-' ? at - 1 : at;
        bool leads = before == text || strchr("[,:" MARKER_SPACE, before[-1]);
        if ((*at == '.' && (leads || !digit_next)) || (*at == '0' && leads && digit_next))
            return false;
    }
    return true;
}

void emit_typed(struct reply_parser *parser, const char *text, size_t size_bytes, unsigned types)
{
    struct buf written = {0}, json = {0};
    struct fault fault = {0};
    buf_add(&written, text, size_bytes);
    respell_python(buf_text(&written), &json);
    const char *start = buf_text(&json) + strspn(buf_text(&json), MARKER_SPACE);
    cJSON *value = text_bom_bytes(start) ? NULL : json_parse(start, strlen(start), &fault);
    parser->failed |= written.failed || json.failed || fault.kind == FAULT_NO_MEMORY;
    if (value && (schema_type_of(value) & types) && is_strict_json(start))
        emit_arguments(parser, start);
    else
        emit_string(parser, text, size_bytes);
    cJSON_Delete(value);
    buf_free(&written);
    buf_free(&json);
}

int parameter_position(const struct reply_parser *parser, const char *name, size_t name_bytes)
{
    int position = 0;
    const cJSON *property = NULL;
    cJSON_ArrayForEach (property, json_get(parser->parameters, "properties")) {
        const char *known = property->string;
        if (known && strlen(known) == name_bytes && memcmp(known, name, name_bytes) == 0)
            return position;
        position++;
    }
    return -1;
}

bool key_is_new(struct reply_parser *parser, struct table *keys, const char *key)
{
    int count = keys->count;
    int entry = table_add(keys, key, strlen(key));
    parser->failed |= entry < 0;
    return entry == count;
}
