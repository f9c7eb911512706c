/* Arguments that each stand between a pair of markers. Strings stream; a value of any other type
 * is held, with its name, until it is whole. */
#include <string.h>

#include "server/chat/schema/schema.h"
#include "server/chat/syntax/values.h"

static bool is_current_key(const struct reply_parser *parser, const struct marker_found *tag)
{
    return !tag->name || (strlen(parser->key) == tag->name_bytes &&
                          memcmp(parser->key, tag->name, tag->name_bytes) == 0);
}

/* Where a tag is all name, a closing one would match too. */
static bool sees_open(struct reply_parser *parser, size_t at, struct marker_found *tag,
                      bool *is_json)
{
    const struct parameter_tags *tags = &parser->calls->tags;
    *is_json = false;
    if (parser_sees(parser, tags->open, at, tag))
        return *tag->name != '/';
    *is_json = true;
    return parser_sees(parser, tags->open_json, at, tag);
}

bool tags_follow(struct reply_parser *parser, size_t offset_bytes)
{
    struct marker_found found;
    bool is_json = false;
    size_t at = parser_past_space(parser, offset_bytes);
    if (call_ends_at(parser, at) || call_breaks_off_at(parser, at))
        return true;
    if (parser_sees(parser, parser->calls->tags.separator, at, &found))
        at = parser_past_space(parser, at + found.size_bytes);
    return sees_open(parser, at, &found, &is_json);
}

/* The first value of a key may already have streamed, so it is the one that stays. */
static bool emit_key(struct reply_parser *parser)
{
    parser->tagged.repeated = !key_is_new(parser, &parser->tagged_keys, parser->key);
    if (parser->tagged.repeated)
        return false;
    if (parser->tagged.has_arguments)
        emit_arguments(parser, ", ");
    emit_string(parser, parser->key, strlen(parser->key));
    emit_arguments(parser, ": ");
    parser->tagged.has_arguments = true;
    return true;
}

static uint64_t parameter_bit(const struct reply_parser *parser, const struct marker_found *tag)
{
    int position = parameter_position(parser, tag->name, tag->name_bytes);
    return position >= 0 && position < 64 ? UINT64_C(1) << position : 0;
}

static bool streams(const struct reply_parser *parser)
{
    return parser->value_types == SCHEMA_STRING && !parser->calls->tags.json_strings;
}

static unsigned types_of(const struct reply_parser *parser, const struct marker_found *tag,
                         bool is_json)
{
    if (*parser->calls->tags.open_json)
        return is_json ? SCHEMA_ANY & ~SCHEMA_STRING : SCHEMA_STRING;
    char key[MARKER_WINDOW_BYTES];
    (void)snprintf(key, sizeof key, "%.*s", (int)tag->name_bytes, tag->name);
    return schema_member_types(parser->parameters, key);
}

static void begin_value(struct reply_parser *parser, const struct marker_found *tag, bool is_json)
{
    struct tagged_scan *scan = &parser->tagged;
    (void)snprintf(parser->key, sizeof parser->key, "%.*s", (int)tag->name_bytes, tag->name);
    parser->value_types = types_of(parser, tag, is_json);
    *scan = (struct tagged_scan){.seen = scan->seen | parameter_bit(parser, tag),
                                 .has_arguments = scan->has_arguments,
                                 .is_json = is_json};
    if (streams(parser) && emit_key(parser))
        emit_arguments(parser, "\"");
    parser_skip(parser, tag->size_bytes);
    parser->state = STATE_TAGGED_VALUE;
}

void step_between_tags(struct reply_parser *parser)
{
    struct marker_found found;
    bool is_json = false;
    if (marker_is_space(*parser->rest.data)) {
        parser_skip(parser, 1);
        return;
    }
    bool ends = call_ends_at(parser, 0);
    if (!ends && sees_open(parser, 0, &found, &is_json)) {
        begin_value(parser, &found, is_json);
    } else if ((ends || !parser_takes(parser, parser->calls->tags.separator)) && !parser->waiting) {
        if (!parser->cut_off || ends)
            emit_arguments(parser, "}");
        parser->state = STATE_BETWEEN_CALLS;
    }
}

/* An empty tag whose type has no empty value says that the argument is not given. */
static void end_value(struct reply_parser *parser)
{
    const struct parameter_tags *tags = &parser->calls->tags;
    const char *text = buf_text(&parser->held);
    size_t size_bytes = parser->held.size_bytes;
    unsigned types = parser->value_types;
    bool may_nest = *tags->item && (types & (SCHEMA_ARRAY | SCHEMA_OBJECT));
    bool blank = strspn(text, MARKER_SPACE) == size_bytes;
    bool only_json = tags->json_strings || !(types & SCHEMA_STRING);
    if (streams(parser)) {
        if (!parser->tagged.repeated)
            emit_arguments(parser, "\"");
    } else if ((may_nest || !blank || (types & (SCHEMA_STRING | SCHEMA_NULL))) &&
               emit_key(parser)) {
        if (may_nest)
            emit_nested(parser, text, size_bytes);
        else if (!blank || (types & SCHEMA_STRING))
            emit_typed(parser, text, size_bytes,
                       only_json ? SCHEMA_ANY : types & ~(unsigned)SCHEMA_STRING);
        else
            emit_arguments(parser, "null");
    }
    buf_truncate(&parser->held, 0);
    parser->state = STATE_BETWEEN_TAGS;
}

/* The offset after `text` if exactly that is at `at`, else `at`. */
static size_t past_exactly(struct reply_parser *parser, size_t at, const char *text)
{
    size_t size_bytes = 0;
    while (text[size_bytes] && parser_peek(parser, at + size_bytes) == text[size_bytes])
        size_bytes++;
    return text[size_bytes] ? at : at + size_bytes;
}

static bool sees_close(struct reply_parser *parser, size_t at, struct marker_found *tag)
{
    const struct parameter_tags *tags = &parser->calls->tags;
    return parser_sees(parser, tags->close, at, tag) ||
           parser_sees(parser, tags->close_json, at, tag);
}

/* By its look alone: a value that is no text has brackets, or is at most one word. */
static bool may_be_value(struct reply_parser *parser, size_t at, unsigned types)
{
    at = parser_past_space(parser, at);
    char first = parser_peek(parser, at);
    if ((types & SCHEMA_STRING) || (first == '[' && (types & SCHEMA_ARRAY)) ||
        (first == '{' && (types & SCHEMA_OBJECT)))
        return true;
    struct marker_found found;
    while (parser_peek(parser, at) && !marker_is_space(parser_peek(parser, at)) &&
           !sees_close(parser, at, &found))
        at++;
    at = parser_past_space(parser, at);
    return sees_close(parser, at, &found) || tags_follow(parser, at);
}

/* Whether the call, as far as the window shows it, opens `tag` again after a closed value. */
static bool comes_again(struct reply_parser *parser, size_t at, const struct marker_found *tag)
{
    struct marker_found found;
    bool is_json = false;
    for (; parser_peek(parser, at) && !call_breaks_off_at(parser, at); at++) {
        if (!sees_close(parser, at, &found))
            continue;
        size_t next = parser_past_space(parser, at + found.size_bytes);
        if (call_ends_at(parser, next))
            return false;
        if (parser_sees(parser, parser->calls->tags.separator, next, &found))
            next = parser_past_space(parser, next + found.size_bytes);
        if (sees_open(parser, next, &found, &is_json) && found.name_bytes == tag->name_bytes &&
            memcmp(found.name, tag->name, tag->name_bytes) == 0)
            return true;
    }
    return false;
}

/* Where the closing marker was left out: the end of the call comes next, or on a line of its
 * own, or after a value that is no text, a parameter that the call still lacks. */
static bool value_breaks_at(struct reply_parser *parser, size_t at)
{
    struct marker_found found;
    bool is_json = false;
    bool may_be_text = parser->value_types & SCHEMA_STRING;
    bool new_line = parser_peek(parser, 0) == '\n';
    at = new_line ? MAX(at, 1) : at;
    if (parser->tagged.wrapped || (may_be_text && *parser->calls->tags.pad_after && !new_line))
        return false;
    if (parser_sees(parser, parser->syntax->ending, at, &found)) {
        size_t next = parser_past_space(parser, at + found.size_bytes);
        if (!parser_peek(parser, next))
            return !parser->cut_off;
    }
    if (parser_sees(parser, parser->syntax->continuing, at, &found) ||
        call_breaks_off_at(parser, at))
        return true;
    if (*parser->calls->tags.item || (may_be_text && !new_line) ||
        !sees_open(parser, at, &found, &is_json) ||
        !(parameter_bit(parser, &found) & ~parser->tagged.seen))
        return false;
    /* Text may quote the tag. */
    at += found.size_bytes;
    return !may_be_text || (may_be_value(parser, at, types_of(parser, &found, is_json)) &&
                            !comes_again(parser, at, &found));
}

/* A closing marker is part of the value unless the rest of a call follows it. */
static bool takes_value_end(struct reply_parser *parser)
{
    const struct parameter_tags *tags = &parser->calls->tags;
    struct tagged_scan *scan = &parser->tagged;
    size_t at = scan->wrapped ? past_exactly(parser, 0, tags->wrap_after) : 0;
    at = past_exactly(parser, at, tags->pad_after);
    struct marker_found found;
    if (parser_sees(parser, scan->is_json ? tags->close_json : tags->close, at, &found) &&
        is_current_key(parser, &found)) {
        if (scan->depth > 0 || !tags_follow(parser, at + found.size_bytes)) {
            scan->depth -= scan->depth > 0 && at == 0;
            return false;
        }
        parser_skip(parser, at + found.size_bytes);
        return true;
    }
    return value_breaks_at(parser, at) && !parser->waiting;
}

void step_tagged_value(struct reply_parser *parser)
{
    const struct parameter_tags *tags = &parser->calls->tags;
    struct tagged_scan *scan = &parser->tagged;
    if (!scan->begun) {
        size_t padded = past_exactly(parser, 0, tags->pad_before);
        size_t wrapped = past_exactly(parser, padded, tags->wrap_before);
        if (parser->waiting)
            return;
        scan->begun = true;
        scan->wrapped = wrapped > padded;
        parser_skip(parser, wrapped);
        return;
    }
    struct marker_found found;
    bool nests = *tags->item && !streams(parser) && parser_sees(parser, tags->open, 0, &found) &&
                 is_current_key(parser, &found);
    if (takes_value_end(parser)) {
        end_value(parser);
    } else if (!parser->waiting) {
        scan->depth += nests;
        if (!streams(parser))
            buf_putc(&parser->held, *parser->rest.data);
        else if (!scan->repeated)
            emit_escaped(parser, parser->rest.data, 1);
        parser_skip(parser, 1);
    }
}

void tags_finish(struct reply_parser *parser)
{
    if (parser->cut_off) {
        if (parser->held.size_bytes > 0 && emit_key(parser)) {
            emit_arguments(parser, "\"");
            emit_escaped(parser, parser->held.data, parser->held.size_bytes);
        }
        return;
    }
    if (parser->state == STATE_TAGGED_VALUE)
        end_value(parser);
    emit_arguments(parser, "}");
}
