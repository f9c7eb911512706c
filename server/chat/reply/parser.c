/* Reasoning and content. Every decision rests on a bounded look ahead and waits until that is
 * settled, so the result does not depend on how the text arrives. */
#include "server/chat/reply/parser.h"

#include <stdlib.h>
#include <string.h>

static void flush(struct reply_parser *parser)
{
    if (parser->output.size_bytes > 0 && !parser->output.failed)
        parser->sink(parser->owner, parser->part, parser->output.data, parser->output.size_bytes);
    buf_truncate(&parser->output, 0);
}

void parser_emit(struct reply_parser *parser, enum reply_part part, const char *text,
                 size_t size_bytes)
{
    if (part != parser->part || part == REPLY_CALL_NAME)
        flush(parser);
    parser->part = part;
    buf_add(&parser->output, text, size_bytes);
}

static void release_space(struct reply_parser *parser, enum reply_part part)
{
    /* Content on both sides of a marker keeps the space that parts it. */
    bool wanted = !parser->after_marker || (part == REPLY_CONTENT && parser->has_content);
    if (wanted && parser->space.size_bytes > 0)
        parser_emit(parser, part, parser->space.data, parser->space.size_bytes);
    buf_truncate(&parser->space, 0);
}

void parser_emit_prose(struct reply_parser *parser, enum reply_part part, const char *text,
                       size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i++) {
        if (marker_is_space(text[i])) {
            buf_putc(&parser->space, text[i]);
            continue;
        }
        release_space(parser, part);
        parser_emit(parser, part, text + i, 1);
        parser->after_marker = false;
        if (part == REPLY_CONTENT)
            parser->answered = parser->has_content = true;
    }
}

void parser_skip(struct reply_parser *parser, size_t size_bytes)
{
    parser->rest.data += size_bytes;
    parser->rest.size_bytes -= size_bytes;
}

bool parser_sees(struct reply_parser *parser, const char *marker, size_t offset_bytes,
                 struct marker_found *out)
{
    if (parser->waiting)
        return false;
    struct marker_text text = parser->rest;
    text.data += offset_bytes;
    text.size_bytes -= offset_bytes;
    enum match match = marker_match(marker, text, out);
    parser->waiting = match == MATCH_UNDECIDED;
    return match == MATCH_YES;
}

bool parser_takes(struct reply_parser *parser, const char *marker)
{
    struct marker_found found;
    if (!parser_sees(parser, marker, 0, &found))
        return false;
    parser_skip(parser, found.size_bytes);
    return true;
}

static bool takes_control(struct reply_parser *parser)
{
    for (size_t i = 0; i < parser->rules->control_count; i++)
        if (parser_takes(parser, parser->rules->controls[i]))
            return true;
    return false;
}

static bool takes_framing(struct reply_parser *parser)
{
    const struct reasoning_format *format = parser->rules->reasoning;
    if (parser_takes(parser, format->next_message) || parser_takes(parser, format->answer_open) ||
        parser_takes(parser, format->answer_close))
        return true;
    for (size_t i = 0; i < FORMAT_NOISE_MAX; i++)
        if (parser_takes(parser, format->noise[i]))
            return true;
    /* Some models close reasoning that their prompt has closed already. */
    return !parser->answered && parser_takes(parser, format->close);
}

static void pass_byte(struct reply_parser *parser, enum reply_part part)
{
    if (parser->waiting)
        return;
    parser_emit_prose(parser, part, parser->rest.data, 1);
    parser_skip(parser, 1);
}

static bool may_start_marker(const struct reply_parser *parser)
{
    return parser->rules->starts_marker[(unsigned char)*parser->rest.data];
}

static bool takes_content_marker(struct reply_parser *parser)
{
    const struct reply_rules *rules = parser->rules;
    if ((!parser->answered || rules->reasoning->reopens) &&
        parser_takes(parser, rules->reasoning->open)) {
        parser->state = STATE_REASONING;
        parser->after_marker = true;
        return true;
    }
    if (rules->calls && !(rules->calls->unmarked && parser->answered) &&
        call_begins(parser, &rules->first_call))
        return true;
    if (takes_framing(parser)) {
        parser->after_marker = true;
        return true;
    }
    return takes_control(parser);
}

static void step_content(struct reply_parser *parser)
{
    if (may_start_marker(parser) && takes_content_marker(parser))
        return;
    if (parser->rules->conversation->format != ANSWER_TEXT && !parser->waiting &&
        !marker_is_space(*parser->rest.data)) {
        parser->state = STATE_JSON_ANSWER;
        parser->after_marker = true;
        return;
    }
    pass_byte(parser, REPLY_CONTENT);
}

static void step_reasoning(struct reply_parser *parser)
{
    if (may_start_marker(parser)) {
        const struct reasoning_format *format = parser->rules->reasoning;
        if (parser_takes(parser, format->close)) {
            buf_truncate(&parser->space, 0);
            parser->state = STATE_CONTENT;
            parser->after_marker = true;
            return;
        }
        if ((parser->after_marker && parser_takes(parser, format->open)) || takes_control(parser))
            return;
    }
    pass_byte(parser, REPLY_REASONING);
}

static void run(struct reply_parser *parser, bool complete)
{
    static void (*const steps[])(struct reply_parser *) = {
        [STATE_CONTENT] = step_content,
        [STATE_JSON_ANSWER] = step_json_answer,
        [STATE_REASONING] = step_reasoning,
        [STATE_BETWEEN_CALLS] = step_between_calls,
        [STATE_ENVELOPE] = step_envelope,
        [STATE_JSON_ARGUMENTS] = step_json_arguments,
        [STATE_GEMMA_ARGUMENTS] = step_gemma_arguments,
        [STATE_BETWEEN_TAGS] = step_between_tags,
        [STATE_TAGGED_VALUE] = step_tagged_value,
    };
    parser->rest =
        (struct marker_text){buf_text(&parser->input), parser->input.size_bytes, complete};
    parser->waiting = false;
    while (parser->rest.size_bytes > 0 && !parser->waiting)
        steps[parser->state](parser);
    buf_consume(&parser->input, parser->input.size_bytes - parser->rest.size_bytes);
}

static int deliver(struct reply_parser *parser)
{
    if (parser->failed || parser->input.failed || parser->output.failed || parser->space.failed ||
        parser->held.failed)
        return -1;
    flush(parser);
    return 0;
}

struct reply_parser *reply_parser_create(const struct reply_rules *rules, reply_sink *sink,
                                         void *owner)
{
    struct reply_parser *parser = calloc(1, sizeof *parser);
    if (!parser)
        return NULL;
    parser->rules = rules;
    parser->sink = sink;
    parser->owner = owner;
    parser->state = rules->reasoning_open ? STATE_REASONING : STATE_CONTENT;
    parser->after_marker = rules->reasoning_open && !rules->conversation->continue_last;
    return parser;
}

int reply_parser_feed(struct reply_parser *parser, const char *text, size_t size_bytes)
{
    buf_add(&parser->input, text, size_bytes);
    run(parser, false);
    return deliver(parser);
}

int reply_parser_finish(struct reply_parser *parser)
{
    run(parser, true);
    if (parser->state == STATE_JSON_ANSWER)
        json_answer_release(parser);
    call_cut_off(parser);
    if (parser->state == STATE_CONTENT && !parser->after_marker)
        release_space(parser, REPLY_CONTENT);
    return deliver(parser);
}

void reply_parser_free(struct reply_parser *parser)
{
    if (!parser)
        return;
    buf_free(&parser->input);
    buf_free(&parser->output);
    buf_free(&parser->space);
    buf_free(&parser->held);
    buf_free(&parser->answer.nesting);
    table_free(&parser->answer.keys);
    free(parser);
}
