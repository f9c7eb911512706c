/* An answer that a grammar has made JSON. No grammar can stop a free-form object from repeating a
 * key, so later members with the same key are left out here. */
#include <string.h>

#include "server/chat/syntax/parser.h"

/* The number of the innermost open object; 0 in an array, or outside any. */
static size_t innermost(const struct json_answer *answer)
{
    size_t object = 0;
    if (answer->nesting.size_bytes >= sizeof object)
        memcpy(&object, answer->nesting.data + answer->nesting.size_bytes - sizeof object,
               sizeof object);
    return object;
}

/* `held` is the comma and white space before a key, and then the key. */
static bool key_is_new(struct reply_parser *parser)
{
    struct json_answer *answer = &parser->answer;
    const char *quoted = buf_text(&parser->held) + strcspn(buf_text(&parser->held), "\"");
    struct fault fault = {0};
    cJSON *key = json_parse(quoted, strlen(quoted), &fault);
    struct buf entry = {0};
    buf_printf(&entry, "%zu %s", innermost(answer), key ? key->valuestring : quoted);
    int known = answer->keys.count;
    parser->failed |= entry.failed || table_add(&answer->keys, entry.data, entry.size_bytes) < 0;
    cJSON_Delete(key);
    buf_free(&entry);
    return answer->keys.count > known;
}

void json_answer_release(struct reply_parser *parser)
{
    parser_emit_prose(parser, REPLY_CONTENT, parser->held.data, parser->held.size_bytes);
    buf_truncate(&parser->held, 0);
    parser->answer.before_key = false;
}

static void follow_structure(struct reply_parser *parser, char byte)
{
    struct json_answer *answer = &parser->answer;
    size_t object = byte == '{' ? ++answer->object_count : 0;
    if (byte == '{' || byte == '[')
        buf_add(&answer->nesting, &object, sizeof object);
    else if ((byte == '}' || byte == ']') && answer->nesting.size_bytes > 0)
        buf_truncate(&answer->nesting, answer->nesting.size_bytes - sizeof object);
    parser->failed |= answer->nesting.failed;
    if (byte == '{' || byte == ',' || byte == '}')
        answer->before_key = byte != '}' && innermost(answer) != 0;
}

void step_json_answer(struct reply_parser *parser)
{
    struct json_answer *answer = &parser->answer;
    bool quoted = parser->scan.in_string;
    if (!quoted && (parser_takes(parser, parser->reasoning->answer_close) || parser->waiting))
        return;
    char byte = *parser->rest.data;
    parser_skip(parser, 1);
    if (!quoted && parser->scan.depth == answer->dropping_depth && (byte == ',' || byte == '}'))
        answer->dropping_depth = 0;
    json_scan_byte(&parser->scan, byte);
    if (answer->dropping_depth > 0)
        return;
    buf_putc(&parser->held, byte);
    if (!quoted)
        follow_structure(parser, byte);
    bool key_ends = answer->before_key && quoted && !parser->scan.in_string;
    if (key_ends && !key_is_new(parser)) {
        buf_truncate(&parser->held, 0);
        answer->dropping_depth = parser->scan.depth;
    }
    if (key_ends || !answer->before_key)
        json_answer_release(parser);
}
