/* Arguments that are one value in brackets: JSON, a Python call's keywords, or bare keys with
 * marked strings. Only whole tokens in a valid order are sent, so the result is JSON whatever the
 * model wrote. JSON itself passes as it is. */
#include <ctype.h>
#include <string.h>

#include "server/chat/schema/schema.h"
#include "server/chat/syntax/values.h"

enum {
    GAP_MAX_BYTES = 256
};

static size_t depth(const struct reply_parser *parser)
{
    return parser->literal.closers.size_bytes;
}

static char innermost(const struct reply_parser *parser)
{
    return buf_text(&parser->literal.closers)[MAX(depth(parser), 1) - 1];
}

static bool is_one_of(char byte, const char *set)
{
    return byte && strchr(set, byte);
}

static bool is_closer(const struct reply_parser *parser, char byte)
{
    return byte == '}' || byte == ']' || (byte == ')' && parser->calls->style == ARGUMENTS_PYTHON);
}

static void emit_gap(struct reply_parser *parser)
{
    emit_arguments(parser, buf_text(&parser->literal.gap));
    buf_truncate(&parser->literal.gap, 0);
}

/* Commas and colons are sent from here, and so are never missing or too many. */
static void begin_token(struct reply_parser *parser)
{
    struct literal_scan *scan = &parser->literal;
    if (scan->has_key)
        emit_arguments(parser, ":");
    else if (scan->has_items)
        emit_arguments(parser, ",");
    emit_gap(parser);
    scan->in_key = innermost(parser) != ']' && !scan->has_key;
    scan->has_key = scan->in_key;
    scan->has_items = true;
}

static void drop_value(struct reply_parser *parser)
{
    if (parser->literal.has_key)
        emit_arguments(parser, ": null");
    parser->literal.has_key = false;
}

static void open_bracket(struct reply_parser *parser, char closer)
{
    emit_arguments(parser, closer == ']' ? "[" : "{");
    buf_putc(&parser->literal.closers, closer);
    parser->literal.has_items = false;
    parser_skip(parser, 1);
}

static void close_bracket(struct reply_parser *parser)
{
    drop_value(parser);
    emit_gap(parser);
    emit_arguments(parser, innermost(parser) == ']' ? "]" : "}");
    buf_truncate(&parser->literal.closers, depth(parser) - 1);
    parser->literal.has_items = true;
    if (depth(parser) == 0)
        parser->state = STATE_BETWEEN_CALLS;
}

void literal_close(struct reply_parser *parser)
{
    if (parser->literal.quote)
        emit_arguments(parser, "\"");
    parser->literal.quote = NULL;
    buf_truncate(&parser->literal.gap, 0);
    while (depth(parser) > 0)
        close_bracket(parser);
    parser->state = STATE_BETWEEN_CALLS;
}

/* Whether a key and its colon or equals sign come next. */
static bool key_follows(struct reply_parser *parser, size_t at, bool declared_only)
{
    at = parser_past_space(parser, at);
    bool quoted = parser_peek(parser, at) == '"';
    size_t start = at + quoted, end = start;
    for (char byte; (byte = parser_peek(parser, end)) &&
                    (isalnum((unsigned char)byte) || strchr("_-.$", byte) || (byte & 0x80));)
        end++;
    if (end == start || (quoted && parser_peek(parser, end) != '"') ||
        (!quoted && parser->calls->style == ARGUMENTS_JSON))
        return false;
    char sign = parser_peek(parser, parser_past_space(parser, end + quoted));
    return sign == (innermost(parser) == ')' ? '=' : ':') &&
           (!declared_only || !cJSON_GetArraySize(json_get(parser->parameters, "properties")) ||
            parameter_position(parser, parser->rest.data + start, end - start) >= 0);
}

/* A marker that cannot be JSON means that the call ends here, with brackets missing. */
static bool call_breaks_at(struct reply_parser *parser, size_t at)
{
    const char *rest = parser->syntax->ending + strspn(parser->syntax->ending, "}])" MARKER_SPACE);
    struct marker_found found;
    if (parser_sees(parser, parser->calls->raw_quote, at, &found))
        return false;
    return is_one_of(parser_peek(parser, at), "<`") ||
           (strlen(rest) > 2 && !strchr(",\"", *rest) && parser_sees(parser, rest, at, &found));
}

/* A quote belongs to the string unless what follows it can follow a value. */
static bool value_may_end(struct reply_parser *parser, size_t after_bytes)
{
    const struct literal_scan *scan = &parser->literal;
    size_t at = parser_past_space(parser, after_bytes);
    char next = parser_peek(parser, at);
    /* An ordinary quote around text without escapes says little, so more must speak for it. */
    if (scan->raw && !scan->quote[1])
        return !next || (next == ',' && key_follows(parser, at + 1, true)) ||
               (next == innermost(parser) && call_ends_at(parser, at + 1));
    return !next || next == ',' || is_closer(parser, next) ||
           (innermost(parser) == ']'
                ? (scan->raw || at > after_bytes) && parser_follows(parser, at, scan->quote)
                : key_follows(parser, at, false)) ||
           parser_follows(parser, at, parser->syntax->tail_end);
}

static bool hex_follows(struct reply_parser *parser, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isxdigit((unsigned char)parser_peek(parser, 2 + i)))
            return false;
    return true;
}

/* A backslash that starts no escape, as in a pattern's \d, stands for itself. */
static void step_escape(struct reply_parser *parser)
{
    char next = parser_peek(parser, 1);
    bool valid = is_one_of(next, "\"\\/bfnrt") || (next == 'u' && hex_follows(parser, 4));
    bool python_hex = next == 'x' && *parser->literal.quote == '\'' && hex_follows(parser, 2);
    if (parser->waiting)
        return;
    if (valid)
        parser_emit(parser, REPLY_CALL_ARGUMENTS, parser->rest.data, 2);
    else
        emit_arguments(parser, python_hex ? "\\u00" : next == '\'' ? "'" : "\\\\");
    parser_skip(parser, valid || python_hex || next == '\'' ? 2 : 1);
}

static void step_string(struct reply_parser *parser)
{
    struct literal_scan *scan = &parser->literal;
    struct marker_found quote;
    if (*parser->rest.data == '\\' && !scan->raw) {
        step_escape(parser);
    } else if (parser_sees(parser, scan->quote, 0, &quote) &&
               (scan->in_key || value_may_end(parser, quote.size_bytes)) && !parser->waiting) {
        emit_arguments(parser, "\"");
        scan->quote = NULL;
        parser_skip(parser, quote.size_bytes);
    } else if (!parser->waiting) {
        emit_escaped(parser, parser->rest.data, 1);
        parser_skip(parser, 1);
    }
}

static void begin_string(struct reply_parser *parser, const char *quote, bool raw)
{
    begin_token(parser);
    emit_arguments(parser, "\"");
    parser->literal.quote = quote;
    parser->literal.raw = raw;
    parser->value_types = SCHEMA_ANY;
}

static size_t past_digits(struct reply_parser *parser, size_t at)
{
    while (isdigit((unsigned char)parser_peek(parser, at)))
        at++;
    return at;
}

/* The size of the JSON number that comes next, or 0. */
static size_t number_size(struct reply_parser *parser)
{
    size_t start = parser_peek(parser, 0) == '-';
    size_t end = parser_peek(parser, start) == '0' ? start + 1 : past_digits(parser, start);
    if (end == start)
        return 0;
    if (parser_peek(parser, end) == '.' && past_digits(parser, end + 1) > end + 1)
        end = past_digits(parser, end + 1);
    if (!is_one_of(parser_peek(parser, end), "eE"))
        return end;
    size_t exponent = end + 1 + is_one_of(parser_peek(parser, end + 1), "+-");
    return past_digits(parser, exponent) > exponent ? past_digits(parser, exponent) : end;
}

/* The size of the number, truth value or null that comes next as a whole value, or 0. */
static size_t scalar_size(struct reply_parser *parser)
{
    static const char *const words[] = {"true", "false", "null", "True", "False", "None"};
    size_t end = number_size(parser);
    for (size_t i = 0; i < COUNT_OF(words) && end == 0; i++) {
        while (words[i][end] && parser_peek(parser, end) == words[i][end])
            end++;
        end = words[i][end] ? 0 : end;
    }
    if (end == 0 || isdigit((unsigned char)parser_peek(parser, end)))
        return 0;
    size_t at = parser_past_space(parser, end);
    char next = parser_peek(parser, at);
    bool whole =
        !next || next == ',' || is_closer(parser, next) || call_breaks_at(parser, at) ||
        (innermost(parser) == ']' ? at > end && (isdigit((unsigned char)next) || next == '-')
                                  : key_follows(parser, at, at == end));
    return whole ? end : 0;
}

/* Whether the next `quote` closes a string, whose opening one the model then left out. */
static bool lacks_opening(struct reply_parser *parser, const char *quote)
{
    char before = 0;
    struct marker_found found;
    for (size_t at = 0; at < MARKER_WINDOW_BYTES; at++) {
        char byte = parser_peek(parser, at);
        if (!byte || parser_sees(parser, parser->syntax->tail_end, at, &found))
            return false;
        if (parser_sees(parser, quote, at, &found)) {
            char next = parser_peek(parser, parser_past_space(parser, at + found.size_bytes));
            return !is_one_of(before, ":=,[{") && (next == ',' || is_closer(parser, next));
        }
        if (!marker_is_space(byte))
            before = byte;
    }
    return true;
}

/* Up to the punctuation that ends a key or a value, less white space. At least one byte. */
static size_t word_size(struct reply_parser *parser, bool is_key)
{
    const char *signs = !is_key ? "," : innermost(parser) == ')' ? ",=" : ",:";
    size_t end = 1;
    for (char byte; (byte = parser_peek(parser, end)) && !strchr(signs, byte) &&
                    !is_closer(parser, byte) && !call_breaks_at(parser, end);)
        end++;
    if (end < MARKER_WINDOW_BYTES) {
        while (marker_is_space(parser->rest.data[end - 1]))
            end--;
        return end;
    }
    /* The window may end inside a character. */
    do
        end--;
    while (end > 1 && (parser->rest.data[end] & 0xC0) == 0x80);
    return end;
}

static void step_bare_key(struct reply_parser *parser)
{
    size_t size_bytes = word_size(parser, true);
    if (parser->waiting)
        return;
    begin_token(parser);
    emit_string(parser, parser->rest.data, size_bytes);
    (void)snprintf(parser->key, sizeof parser->key, "%.*s", (int)size_bytes, parser->rest.data);
    parser->value_types =
        depth(parser) == 1 ? schema_member_types(parser->parameters, parser->key) : SCHEMA_ANY;
    parser_skip(parser, size_bytes);
}

static void step_bare_value(struct reply_parser *parser)
{
    bool marked = *parser->calls->raw_quote;
    const char *quote = marked ? parser->calls->raw_quote : "\"";
    size_t scalar_bytes = scalar_size(parser);
    if ((scalar_bytes == 0 || parser->value_types == SCHEMA_STRING) &&
        lacks_opening(parser, quote) && !parser->waiting) {
        begin_string(parser, quote, marked);
        return;
    }
    size_t size_bytes = scalar_bytes > 0 ? scalar_bytes : word_size(parser, false);
    if (parser->waiting)
        return;
    begin_token(parser);
    if (scalar_bytes > 0 && !isalpha((unsigned char)*parser->rest.data))
        parser_emit(parser, REPLY_CALL_ARGUMENTS, parser->rest.data, size_bytes);
    else
        emit_typed(parser, parser->rest.data, size_bytes, scalar_bytes > 0 ? SCHEMA_ANY : 0);
    parser->value_types = SCHEMA_ANY;
    parser_skip(parser, size_bytes);
}

/* A brace also closes a list that was left open. A stray square bracket closes nothing. */
static void step_closer(struct reply_parser *parser, char byte)
{
    bool closes = byte == innermost(parser);
    if (closes || (byte != ']' && depth(parser) > 1)) {
        close_bracket(parser);
        if (!closes)
            return;
    }
    parser_skip(parser, 1);
}

static void step_token(struct reply_parser *parser, char byte)
{
    const char *raw_quote = parser->calls->raw_quote;
    bool is_key = innermost(parser) != ']' && !parser->literal.has_key;
    /* Inside a value, an ordinary quote is Python's own and has its escapes. */
    if (*raw_quote && (raw_quote[1] || depth(parser) == 1) && parser_takes(parser, raw_quote)) {
        begin_string(parser, raw_quote, true);
    } else if (parser->cut_off && parser_ends_inside(parser, raw_quote)) {
        parser_skip(parser, parser->rest.size_bytes);
    } else if (call_breaks_at(parser, 0) && !parser->waiting) {
        literal_close(parser);
    } else if (parser->waiting) {
        return;
    } else if (byte == '"' || byte == '\'') {
        begin_string(parser, byte == '"' ? "\"" : "'", false);
        parser_skip(parser, 1);
    } else if (is_closer(parser, byte)) {
        step_closer(parser, byte);
    } else if (is_key && (byte == '{' || byte == '[')) {
        parser_skip(parser, 1);
    } else if (is_key) {
        step_bare_key(parser);
    } else if (byte == '{' || byte == '[') {
        begin_token(parser);
        parser->value_types = SCHEMA_ANY;
        open_bracket(parser, byte == '{' ? '}' : ']');
    } else {
        step_bare_value(parser);
    }
}

void step_literal(struct reply_parser *parser)
{
    struct literal_scan *scan = &parser->literal;
    char byte = *parser->rest.data;
    if (scan->closers.failed) {
        parser_skip(parser, 1);
    } else if (scan->quote) {
        step_string(parser);
    } else if (marker_is_space(byte)) {
        if (depth(parser) > 0 && scan->gap.size_bytes < GAP_MAX_BYTES)
            buf_putc(&scan->gap, byte);
        parser_skip(parser, 1);
    } else if (depth(parser) == 0) {
        open_bracket(parser, byte == '(' ? ')' : '}');
    } else if (byte == ',' || byte == ':' || byte == '=') {
        if (byte == ',')
            drop_value(parser);
        buf_truncate(&scan->gap, 0);
        parser_skip(parser, 1);
    } else {
        step_token(parser, byte);
    }
}

void literal_read(struct reply_parser *parser, const char *text)
{
    struct marker_text rest = parser->rest;
    parser->rest = (struct marker_text){text, strlen(text), true};
    parser->state = STATE_LITERAL;
    while (parser->state == STATE_LITERAL && parser->rest.size_bytes > 0)
        step_literal(parser);
    literal_close(parser);
    parser->rest = rest;
}
