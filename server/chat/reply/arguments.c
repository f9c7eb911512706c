/* Turning arguments that are not written as JSON into JSON. */
#include <string.h>

#include "base/text.h"
#include "server/chat/reply/parser.h"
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

static void emit_string(struct reply_parser *parser, const char *text, size_t size_bytes)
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
        else if (*text == '\\' && text[1])
            buf_putc(out, *text++);
        else if (*text == '"')
            buf_putc(out, '\\');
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

/* cJSON also reads 007, 1. and -.5, which JSON does not have. */
static bool numbers_are_json(const char *text)
{
    struct json_scan scan = {0};
    for (const char *at = text; *at; at++) {
        json_scan_byte(&scan, *at);
        if (scan.in_string)
            continue;
        bool digit_next = at[1] >= '0' && at[1] <= '9';
        const char *before = at > text && at[-1] == '-' ? at - 1 : at;
        bool leads = before == text || strchr("[,:" MARKER_SPACE, before[-1]);
        if ((*at == '.' && (leads || !digit_next)) || (*at == '0' && leads && digit_next))
            return false;
    }
    return true;
}

/* Empties `held`: as JSON if it reads as one of `types` (a Python literal will do), else as a
 * string. */
static void emit_held_value(struct reply_parser *parser, unsigned types)
{
    struct buf json = {0};
    struct fault fault = {0};
    respell_python(buf_text(&parser->held), &json);
    cJSON *value = json_parse(buf_text(&json), json.size_bytes, &fault);
    parser->failed |= json.failed || fault.kind == FAULT_NO_MEMORY;
    if (value && (schema_type_of(value) & types) && numbers_are_json(buf_text(&json)))
        emit_arguments(parser, buf_text(&json));
    else
        emit_string(parser, buf_text(&parser->held), parser->held.size_bytes);
    cJSON_Delete(value);
    buf_free(&json);
    buf_truncate(&parser->held, 0);
}

static void begin_value(struct reply_parser *parser, const struct marker_found *tag, bool is_json)
{
    char name[MARKER_WINDOW_BYTES];
    (void)snprintf(name, sizeof name, "%.*s", (int)tag->name_bytes, tag->name);
    if (parser->rules->calls->tags.open_json)
        parser->value_types = is_json ? SCHEMA_ANY : SCHEMA_STRING;
    else
        parser->value_types = schema_member_types(parser->parameters, name);
    if (parser->has_arguments)
        emit_arguments(parser, ", ");
    emit_string(parser, tag->name, tag->name_bytes);
    emit_arguments(parser, parser->value_types == SCHEMA_STRING ? ": \"" : ": ");
    parser_skip(parser, tag->size_bytes);
    parser->has_arguments = true;
    parser->value_begun = false;
    parser->state = STATE_TAGGED_VALUE;
}

void step_between_tags(struct reply_parser *parser)
{
    const struct parameter_tags *tags = &parser->rules->calls->tags;
    struct marker_found found;
    if (marker_is_space(*parser->rest.data)) {
        parser_skip(parser, 1);
    } else if (parser_sees(parser, tags->open, 0, &found)) {
        begin_value(parser, &found, false);
    } else if (parser_sees(parser, tags->open_json, 0, &found)) {
        begin_value(parser, &found, true);
    } else if (!parser->waiting) {
        emit_arguments(parser, "}");
        parser->state = STATE_BETWEEN_CALLS;
    }
}

/* A closing tag is part of the value unless the rest of a call follows it. */
static bool takes_value_end(struct reply_parser *parser)
{
    const struct parameter_tags *tags = &parser->rules->calls->tags;
    size_t padding_bytes = tags->padded && *parser->rest.data == '\n';
    struct marker_found found;
    if (!parser_sees(parser, tags->close, padding_bytes, &found) ||
        !tags_follow(parser, padding_bytes + found.size_bytes))
        return false;
    parser_skip(parser, padding_bytes + found.size_bytes);
    return true;
}

void step_tagged_value(struct reply_parser *parser)
{
    const struct parameter_tags *tags = &parser->rules->calls->tags;
    unsigned types = parser->value_types;
    if (takes_value_end(parser)) {
        if (types == SCHEMA_STRING)
            emit_arguments(parser, "\"");
        else if (tags->open_json || !(types & SCHEMA_STRING))
            emit_held_value(parser, SCHEMA_ANY);
        else
            emit_held_value(parser, types & ~(unsigned)SCHEMA_STRING);
        parser->state = STATE_BETWEEN_TAGS;
        return;
    }
    if (parser->waiting)
        return;
    if (parser->value_begun || !tags->padded || *parser->rest.data != '\n') {
        if (types == SCHEMA_STRING)
            emit_escaped(parser, parser->rest.data, 1);
        else
            buf_putc(&parser->held, *parser->rest.data);
    }
    parser->value_begun = true;
    parser_skip(parser, 1);
}

/* A quote is part of the string unless punctuation follows it. */
static void step_gemma_string(struct reply_parser *parser)
{
    struct marker_found quote;
    if (parser_sees(parser, GEMMA_QUOTE, 0, &quote) &&
        (call_follows(parser, quote.size_bytes, ",") ||
         call_follows(parser, quote.size_bytes, "}") ||
         call_follows(parser, quote.size_bytes, "]") ||
         call_follows(parser, quote.size_bytes, ":"))) {
        emit_arguments(parser, "\"");
        parser->scan.in_string = false;
        parser_skip(parser, quote.size_bytes);
    } else if (!parser->waiting) {
        emit_escaped(parser, parser->rest.data, 1);
        parser_skip(parser, 1);
    }
}

static void end_gemma_word(struct reply_parser *parser, bool is_key)
{
    struct buf *word = &parser->held;
    while (word->size_bytes > 0 && marker_is_space(word->data[word->size_bytes - 1]))
        buf_truncate(word, word->size_bytes - 1);
    if (word->size_bytes > 0)
        emit_held_value(parser, is_key ? SCHEMA_STRING : SCHEMA_ANY);
}

void step_gemma_arguments(struct reply_parser *parser)
{
    if (parser->scan.in_string) {
        step_gemma_string(parser);
        return;
    }
    char byte = *parser->rest.data;
    struct marker_found found;
    if (parser_takes(parser, GEMMA_QUOTE)) {
        end_gemma_word(parser, false);
        emit_arguments(parser, "\"");
        parser->scan.in_string = true;
    } else if (parser_sees(parser, parser->rules->calls->tail, 0, &found)) {
        end_gemma_word(parser, false);
        parser->state = STATE_BETWEEN_CALLS;
    } else if (!parser->waiting) {
        if (byte && strchr("{}[],:", byte)) {
            end_gemma_word(parser, byte == ':');
            parser_emit(parser, REPLY_CALL_ARGUMENTS, &byte, 1);
            json_scan_byte(&parser->scan, byte);
        } else if (parser->held.size_bytes > 0 || !marker_is_space(byte)) {
            buf_putc(&parser->held, byte);
        }
        parser_skip(parser, 1);
        if (parser->scan.depth == 0)
            parser->state = STATE_BETWEEN_CALLS;
    }
}
