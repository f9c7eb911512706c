/* Where calls start and end. Until its name is known a call can still turn out to be text; after
 * that its arguments are passed on as they come. */
#include <string.h>

#include "server/chat/syntax/values.h"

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

/* The "function" object of the tool with this name, or NULL. */
static const cJSON *find_tool(const struct reply_parser *parser, const char *name,
                              size_t name_bytes)
{
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, parser->reading->tools) {
        const cJSON *function = json_get(tool, "function");
        const char *known = json_get_text(function, "name");
        if (name && strlen(known) == name_bytes && memcmp(known, name, name_bytes) == 0)
            return function;
    }
    return NULL;
}

static void announce(struct reply_parser *parser, const char *name, size_t name_bytes)
{
    parser_emit(parser, REPLY_CALL_NAME, name, name_bytes);
    parser->parameters = json_get(find_tool(parser, name, name_bytes), "parameters");
    parser->answered = parser->after_marker = true;
    parser->tagged = (struct tagged_scan){0};
    table_free(&parser->tagged_keys);
}

static bool turn_ends_at(struct reply_parser *parser, size_t offset_bytes)
{
    size_t at = parser_past_space(parser, offset_bytes);
    return at == parser->rest.size_bytes && at < MARKER_WINDOW_BYTES && parser->rest.complete &&
           !parser->cut_off;
}

bool call_ends_at(struct reply_parser *parser, size_t offset_bytes)
{
    const struct syntax *syntax = parser->syntax;
    size_t at = parser_past_space(parser, offset_bytes);
    struct marker_found found;
    if (turn_ends_at(parser, at))
        return true;
    if (*syntax->tail_start)
        return parser_sees(parser, syntax->tail_start, at, &found) ||
               parser_sees(parser, syntax->tail_end, at, &found);
    return parser_sees(parser, syntax->ending, at, &found) ||
           (parser_sees(parser, syntax->section_stop, at, &found) &&
            turn_ends_at(parser, at + found.size_bytes)) ||
           (parser_sees(parser, syntax->continuing, at, &found) &&
            find_tool(parser, found.name, found.name_bytes));
}

/* The offset after `marker` if it is at `at`, else `at`. White space may precede all but the
 * marker at `start`. */
static size_t past_marker(struct reply_parser *parser, const char *marker, size_t start, size_t at)
{
    struct marker_found found;
    size_t from = at > start ? parser_past_space(parser, at) : at;
    return parser_sees(parser, marker, from, &found) ? from + found.size_bytes : at;
}

bool call_breaks_off_at(struct reply_parser *parser, size_t offset_bytes)
{
    const struct call_format *format = parser->calls;
    size_t at = past_marker(parser, parser->syntax->tail_start, offset_bytes, offset_bytes);
    at = past_marker(parser, parser->syntax->tail_end, offset_bytes, at);
    if (at > offset_bytes) {
        size_t next = past_marker(parser, format->separator, offset_bytes, at);
        if (past_marker(parser, format->heads[0], offset_bytes, next) > next)
            return true;
    }
    at = past_marker(parser, format->section_close, offset_bytes, at);
    return at > offset_bytes && turn_ends_at(parser, at) && !parser->waiting;
}

static bool may_be_called(const struct reply_parser *parser, const struct marker_found *head,
                          bool known_only)
{
    return find_tool(parser, head->name, head->name_bytes) ||
           (!known_only && head->name && !memchr(head->name, ' ', head->name_bytes));
}

/* Prose that only mentions a marker is not followed by arguments. */
static bool sees_head(struct reply_parser *parser, const struct call_starts *starts,
                      bool known_only, struct marker_found *head)
{
    enum argument_style style = parser->calls->style;
    for (size_t i = 0; i < FORMAT_HEADS_MAX; i++)
        if (parser_sees(parser, starts->heads[i], 0, head) &&
            may_be_called(parser, head, known_only) &&
            (style == ARGUMENTS_TAGGED
                 ? tags_follow(parser, head->size_bytes)
                 : parser_follows(parser, head->size_bytes, style == ARGUMENTS_PYTHON ? "(" : "{")))
            return true;
    return false;
}

static bool sees_bare(struct reply_parser *parser, const struct call_starts *starts,
                      bool known_only, struct marker_found *call)
{
    return parser_sees(parser, starts->bare, 0, call) && may_be_called(parser, call, known_only);
}

bool call_is_next(struct reply_parser *parser, const struct call_starts *starts)
{
    struct marker_found found;
    return sees_head(parser, starts, true, &found) || sees_bare(parser, starts, true, &found) ||
           (!starts->heads[0] && parser_sees(parser, starts->envelope, 0, &found));
}

bool call_begins(struct reply_parser *parser, const struct call_starts *starts, bool known_only)
{
    struct marker_found found;
    if (sees_head(parser, starts, known_only, &found)) {
        announce(parser, found.name, found.name_bytes);
        bool tagged = parser->calls->style == ARGUMENTS_TAGGED;
        emit_arguments(parser, tagged ? "{" : "");
        parser->state = tagged ? STATE_BETWEEN_TAGS : STATE_LITERAL;
    } else if (sees_bare(parser, starts, known_only, &found)) {
        announce(parser, found.name, found.name_bytes);
        emit_arguments(parser, "{}");
        parser->state = STATE_BETWEEN_CALLS;
    } else if ((!known_only || !starts->heads[0] || parser->calls->arguments_in_string) &&
               parser_sees(parser, starts->envelope, 0, &found)) {
        buf_add(&parser->held, parser->rest.data, found.size_bytes);
        parser->envelope_at_bytes = found.size_bytes - 1;
        parser->scan = (struct json_scan){.depth = 1};
        parser->state = STATE_ENVELOPE;
    } else {
        return false;
    }
    parser_skip(parser, found.size_bytes);
    return true;
}

/* Also takes what is left of a tail after a slip, such as a missing or doubled brace. */
static bool takes_tail(struct reply_parser *parser)
{
    const struct syntax *syntax = parser->syntax;
    return parser_takes(parser, syntax->calls.tail) || parser_takes(parser, syntax->tail_start) ||
           parser_takes(parser, syntax->envelope_rest) || parser_takes(parser, syntax->tail_end) ||
           (syntax->calls.style == ARGUMENTS_JSON && parser_takes(parser, "}"));
}

/* A separator may start as the section's end does, or the other way round. */
static bool takes_separator(struct reply_parser *parser)
{
    struct marker_found separator, close;
    if (!parser_sees(parser, parser->calls->separator, 0, &separator) ||
        (parser_sees(parser, parser->calls->section_close, 0, &close) &&
         close.size_bytes > separator.size_bytes) ||
        parser->waiting)
        return false;
    parser_skip(parser, separator.size_bytes);
    return true;
}

void step_between_calls(struct reply_parser *parser)
{
    const struct call_format *format = parser->calls;
    if (marker_is_space(*parser->rest.data)) {
        if (parser->space.size_bytes == 0)
            buf_putc(&parser->space, *parser->rest.data);
        parser_skip(parser, 1);
    } else if (!call_begins(parser, &parser->syntax->next_call, format->unmarked) &&
               !takes_tail(parser) && !takes_separator(parser)) {
        if (parser_ends_inside(parser, format->tail) ||
            parser_ends_inside(parser, format->section_close))
            parser_skip(parser, parser->rest.size_bytes);
        else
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
    literal_read(parser, object);
}

/* Whether `arguments` is an object, or a string that is empty or holds one. */
static bool holds_arguments(struct reply_parser *parser, const cJSON *arguments)
{
    const char *text = cJSON_GetStringValue(arguments);
    if (!text || !*text)
        return text || cJSON_IsObject(arguments);
    struct fault fault = {0};
    cJSON *inner = json_parse(text, strlen(text), &fault);
    parser->failed |= fault.kind == FAULT_NO_MEMORY;
    bool is_object = cJSON_IsObject(inner) && text[strspn(text, MARKER_SPACE)] == '{';
    cJSON_Delete(inner);
    return is_object;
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
    const char *name = json_get_text(call, parser->calls->name_key);
    const char *keys[] = {parser->calls->arguments_key, "arguments", "parameters"};
    const cJSON *arguments = NULL;
    for (size_t i = 0; i < COUNT_OF(keys) && !arguments; i++)
        arguments = json_get(call, keys[i]);
    bool usable = arguments ? holds_arguments(parser, arguments)
                            : cJSON_GetArraySize(call) == 1 + cJSON_HasObjectItem(call, "id") +
                                                              cJSON_HasObjectItem(call, keys[0]);
    if (*name && usable && (!parser->calls->unmarked || find_tool(parser, name, strlen(name)))) {
        announce(parser, name, strlen(name));
        const char *inner = cJSON_GetStringValue(arguments);
        if (arguments && !inner)
            emit_member_text(parser, text, call, arguments);
        else
            literal_read(parser, inner && *inner ? inner : "{}");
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

/* The arguments of a call that was cut off stay unclosed, so that no client runs half a call. */
void call_finish(struct reply_parser *parser)
{
    if (parser->state == STATE_ENVELOPE)
        envelope_as_text(parser);
    else if (parser->state == STATE_BETWEEN_TAGS || parser->state == STATE_TAGGED_VALUE)
        tags_finish(parser);
    else if (parser->state == STATE_LITERAL && !parser->cut_off)
        literal_close(parser);
}
