/* Where calls start and end, and arguments that are JSON already. Until its name is known a call
 * can still turn out to be text; after that its arguments are passed on as they come. */
#include <string.h>

#include "server/chat/reply/parser.h"

void json_scan_byte(struct json_scan *scan, char byte)
{
    if (scan->escaped)
        scan->escaped = false;
    else if (byte == '"')
        scan->in_string = !scan->in_string;
    else if (scan->in_string)
        scan->escaped = byte == '\\';
    else if (byte == '{' || byte == '[')
        scan->depth++;
    else if ((byte == '}' || byte == ']') && scan->depth > 0)
        scan->depth--;
}

static void announce(struct reply_parser *parser, const char *name, size_t name_bytes)
{
    parser_emit(parser, REPLY_CALL_NAME, name, name_bytes);
    parser->parameters = json_get(rules_find_tool(parser->rules, name, name_bytes), "parameters");
    parser->answered = parser->after_marker = true;
    parser->has_arguments = false;
    parser->scan = (struct json_scan){0};
}

bool call_follows(struct reply_parser *parser, size_t offset_bytes, const char *marker)
{
    size_t end = MIN(parser->rest.size_bytes, offset_bytes + MARKER_WINDOW_BYTES);
    while (offset_bytes < end && marker_is_space(parser->rest.data[offset_bytes]))
        offset_bytes++;
    struct marker_found found;
    return parser_sees(parser, marker, offset_bytes, &found);
}

bool tags_follow(struct reply_parser *parser, size_t offset_bytes)
{
    const struct parameter_tags *tags = &parser->rules->calls->tags;
    return call_follows(parser, offset_bytes, tags->open) ||
           call_follows(parser, offset_bytes, tags->open_json) ||
           call_follows(parser, offset_bytes, parser->rules->tail_start);
}

/* Prose that only mentions a marker is not followed by arguments. */
static bool is_call(struct reply_parser *parser, const struct marker_found *head)
{
    const struct call_format *format = parser->rules->calls;
    bool known = rules_find_tool(parser->rules, head->name, head->name_bytes) != NULL;
    if (!known && (format->unmarked || memchr(head->name, ' ', head->name_bytes)))
        return false;
    if (format->style == ARGUMENTS_TAGGED)
        return tags_follow(parser, head->size_bytes);
    return format->style == ARGUMENTS_GEMMA || call_follows(parser, head->size_bytes, "{");
}

static void begin_arguments(struct reply_parser *parser)
{
    enum argument_style style = parser->rules->calls->style;
    if (style == ARGUMENTS_JSON) {
        parser->state = STATE_JSON_ARGUMENTS;
        return;
    }
    emit_arguments(parser, "{");
    parser->scan.depth = 1;
    parser->state = style == ARGUMENTS_TAGGED ? STATE_BETWEEN_TAGS : STATE_GEMMA_ARGUMENTS;
}

bool call_begins(struct reply_parser *parser, const struct call_starts *starts)
{
    struct marker_found found;
    for (size_t i = 0; i < FORMAT_HEADS_MAX; i++) {
        if (!parser_sees(parser, starts->heads[i], 0, &found) || !is_call(parser, &found))
            continue;
        announce(parser, found.name, found.name_bytes);
        parser_skip(parser, found.size_bytes);
        begin_arguments(parser);
        return true;
    }
    if (!parser_sees(parser, starts->envelope, 0, &found))
        return false;
    buf_add(&parser->held, parser->rest.data, found.size_bytes);
    parser->envelope_at_bytes = found.size_bytes - 1;
    parser_skip(parser, found.size_bytes);
    parser->scan = (struct json_scan){.depth = 1};
    parser->state = STATE_ENVELOPE;
    return true;
}

/* Also takes what is left of a tail after a slip, such as a missing or doubled brace. */
static bool takes_tail(struct reply_parser *parser)
{
    const struct call_format *format = parser->rules->calls;
    const char *last_tag = format->tail ? strrchr(format->tail, '<') : NULL;
    return parser_takes(parser, format->tail) || parser_takes(parser, parser->rules->tail_start) ||
           parser_takes(parser, last_tag) || (format->envelope && parser_takes(parser, "}"));
}

void step_between_calls(struct reply_parser *parser)
{
    const struct call_format *format = parser->rules->calls;
    if (marker_is_space(*parser->rest.data)) {
        if (parser->space.size_bytes == 0)
            buf_putc(&parser->space, *parser->rest.data);
        parser_skip(parser, 1);
    } else if (!call_begins(parser, &parser->rules->next_call) && !takes_tail(parser) &&
               !parser_takes(parser, format->separator)) {
        parser_takes(parser, format->section_close);
        if (!parser->waiting)
            parser->state = STATE_CONTENT;
    }
}

static void envelope_as_text(struct reply_parser *parser)
{
    parser_emit_prose(parser, REPLY_CONTENT, parser->held.data, parser->held.size_bytes);
    buf_truncate(&parser->held, 0);
    parser->state = STATE_CONTENT;
}

/* The text of an object-valued member of a valid JSON object. Printing the parsed member instead
 * would round long numbers. */
static void emit_member_text(struct reply_parser *parser, const char *object, const cJSON *parsed,
                             const cJSON *member)
{
    size_t index = 0;
    for (const cJSON *item = parsed->child; item != member; item = item->next)
        index++;
    struct json_scan scan = {0};
    size_t colons = 0;
    for (; *object && colons <= index; object++) {
        json_scan_byte(&scan, *object);
        colons += *object == ':' && scan.depth == 1 && !scan.in_string;
    }
    object += strspn(object, MARKER_SPACE);
    size_t size_bytes = 0;
    do
        json_scan_byte(&scan, object[size_bytes++]);
    while (scan.depth > 1);
    parser_emit(parser, REPLY_CALL_ARGUMENTS, object, size_bytes);
}

static void close_envelope(struct reply_parser *parser)
{
    if (parser->held.failed) {
        parser->state = STATE_CONTENT;
        return;
    }
    struct fault fault = {0};
    const char *text = parser->held.data + parser->envelope_at_bytes;
    cJSON *call = json_parse(text, parser->held.size_bytes - parser->envelope_at_bytes, &fault);
    parser->failed |= fault.kind == FAULT_NO_MEMORY;
    const char *name = json_get_string(call, "name");
    const cJSON *arguments = json_get(call, "arguments");
    if (!arguments)
        arguments = json_get(call, "parameters");
    bool usable = arguments
                      ? cJSON_IsObject(arguments) || cJSON_IsString(arguments)
                      : cJSON_GetArraySize(call) == 1 + cJSON_HasObjectItem(call, "id") +
                                                        cJSON_HasObjectItem(call, "arguments");
    if (name && *name && usable) {
        announce(parser, name, strlen(name));
        if (arguments && cJSON_IsObject(arguments))
            emit_member_text(parser, text, call, arguments);
        else
            emit_arguments(parser,
                           arguments && *arguments->valuestring ? arguments->valuestring : "{}");
        buf_truncate(&parser->held, 0);
        parser->state = STATE_BETWEEN_CALLS;
    } else {
        envelope_as_text(parser);
    }
    cJSON_Delete(call);
}

void step_envelope(struct reply_parser *parser)
{
    char byte = *parser->rest.data;
    if (byte == '<' && !parser->scan.in_string) {
        envelope_as_text(parser);
        return;
    }
    json_scan_byte(&parser->scan, byte);
    buf_putc(&parser->held, byte);
    parser_skip(parser, 1);
    if (parser->scan.depth == 0)
        close_envelope(parser);
}

void step_json_arguments(struct reply_parser *parser)
{
    struct json_scan *scan = &parser->scan;
    char byte = *parser->rest.data;
    if (scan->depth == 0 && marker_is_space(byte)) {
        parser_skip(parser, 1);
        return;
    }
    /* JSON has these only in strings: the call ends here, with a bracket missing. */
    if (!scan->in_string && (byte == '<' || byte == '`')) {
        parser->state = STATE_BETWEEN_CALLS;
        return;
    }
    /* Models write raw newlines and tabs in strings, which no client would parse. */
    if (scan->in_string && !scan->escaped && (unsigned char)byte < ' ')
        emit_escaped(parser, &byte, 1);
    else
        parser_emit(parser, REPLY_CALL_ARGUMENTS, &byte, 1);
    json_scan_byte(scan, byte);
    parser_skip(parser, 1);
    if (scan->depth == 0)
        parser->state = STATE_BETWEEN_CALLS;
}

/* The arguments stay unclosed, so that no client runs half a call. */
void call_cut_off(struct reply_parser *parser)
{
    if (parser->state == STATE_ENVELOPE) {
        envelope_as_text(parser);
    } else if (parser->held.size_bytes > 0) {
        emit_arguments(parser, "\"");
        emit_escaped(parser, parser->held.data, parser->held.size_bytes);
        buf_truncate(&parser->held, 0);
    }
}
