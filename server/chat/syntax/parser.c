/* Reasoning and content. Every decision rests on a bounded look ahead and waits until that is
 * settled, so the result does not depend on how the text arrives. */
#include "server/chat/syntax/parser.h"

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

char parser_peek(struct reply_parser *parser, size_t offset_bytes)
{
    if (parser->waiting || offset_bytes >= MARKER_WINDOW_BYTES)
        return 0;
    if (offset_bytes < parser->rest.size_bytes)
        return parser->rest.data[offset_bytes];
    parser->waiting = !parser->rest.complete;
    return 0;
}

size_t parser_past_space(struct reply_parser *parser, size_t offset_bytes)
{
    while (marker_is_space(parser_peek(parser, offset_bytes)))
        offset_bytes++;
    return offset_bytes;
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

bool parser_follows(struct reply_parser *parser, size_t offset_bytes, const char *marker)
{
    struct marker_found found;
    return parser_sees(parser, marker, parser_past_space(parser, offset_bytes), &found);
}

bool parser_takes(struct reply_parser *parser, const char *marker)
{
    struct marker_found found;
    if (!parser_sees(parser, marker, 0, &found))
        return false;
    parser_skip(parser, found.size_bytes);
    return true;
}

bool parser_ends_inside(const struct reply_parser *parser, const char *marker)
{
    struct marker_text rest = {parser->rest.data, parser->rest.size_bytes, false};
    struct marker_found found;
    return parser->rest.complete && marker_match(marker, rest, &found) == MATCH_UNDECIDED;
}

/* A call's own markers stay, so that a broken call reaches the client whole, as text. */
static bool takes_control(struct reply_parser *parser)
{
    for (size_t i = 0; parser->reading->drops_controls && i < parser->syntax->control_count; i++) {
        const struct named_control *control = &parser->syntax->controls[i];
        if (!(control->in_calls && parser->calls) && parser_takes(parser, control->text))
            return true;
    }
    return false;
}

/* A marker of plain words is framing only before the answer. */
static bool takes_answer_open(struct reply_parser *parser)
{
    const char *open = parser->reasoning->answer_open;
    return (!parser->answered || strpbrk(open, "<[")) && parser_takes(parser, open);
}

static bool takes_framing(struct reply_parser *parser)
{
    const struct reasoning_format *format = parser->reasoning;
    if (parser_takes(parser, format->next_message) || takes_answer_open(parser) ||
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
    return parser->syntax->starts_marker[(unsigned char)*parser->rest.data];
}

static bool takes_call(struct reply_parser *parser)
{
    bool unmarked = parser->calls->unmarked;
    if (parser->answered && call_begins(parser, &parser->syntax->call_after_text, unmarked))
        return true;
    return !(unmarked && parser->answered) &&
           call_begins(parser, &parser->syntax->first_call, unmarked);
}

static bool takes_content_marker(struct reply_parser *parser)
{
    if ((!parser->answered || *parser->reasoning->next_message) &&
        parser_takes(parser, parser->reasoning->open)) {
        parser->state = STATE_REASONING;
        parser->after_marker = true;
        return true;
    }
    if (parser->calls && takes_call(parser))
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
    if (parser->reading->json_answer && !parser->waiting && !marker_is_space(*parser->rest.data)) {
        parser->state = STATE_JSON_ANSWER;
        parser->after_marker = true;
        return;
    }
    pass_byte(parser, REPLY_CONTENT);
}

static void ignore_part(void *owner, enum reply_part part, const char *text, size_t size_bytes)
{
    (void)owner;
    (void)part;
    (void)text;
    (void)size_bytes;
}

/* Some models go from reasoning to their calls without closing it. Only the turn's end tells that
 * from a call that is merely thought about, so it is held until then. */
static void begin_trial(struct reply_parser *parser)
{
    parser->trial_reading = (struct reading){.syntax = parser->syntax,
                                             .reasoning = parser->reasoning,
                                             .tools = parser->reading->tools,
                                             .drops_controls = parser->reading->drops_controls};
    parser->trial = reply_parser_open(&parser->trial_reading, ignore_part, NULL);
    parser->failed |= !parser->trial;
}

/* What is held was reasoning. */
static void end_trial(struct reply_parser *parser)
{
    parser_emit_prose(parser, REPLY_REASONING, parser->held.data, parser->held.size_bytes);
    buf_truncate(&parser->held, 0);
    reply_parser_free(parser->trial);
    parser->trial = NULL;
}

static void step_trial(struct reply_parser *parser)
{
    buf_putc(&parser->held, *parser->rest.data);
    parser->failed |= reply_parser_feed(parser->trial, parser->rest.data, 1) < 0;
    parser_skip(parser, 1);
    if (parser->trial->has_content || parser->trial->state == STATE_REASONING)
        end_trial(parser);
}

static void step_reasoning(struct reply_parser *parser)
{
    const struct reasoning_format *format = parser->reasoning;
    if (may_start_marker(parser) && parser_takes(parser, format->close)) {
        end_trial(parser);
        buf_truncate(&parser->space, 0);
        parser->state = STATE_CONTENT;
        parser->after_marker = true;
        return;
    }
    if (may_start_marker(parser) && !parser->trial) {
        if (parser->calls && !parser->calls->unmarked &&
            call_is_next(parser, &parser->syntax->first_call))
            begin_trial(parser);
        else if ((parser->after_marker && parser_takes(parser, format->open)) ||
                 takes_control(parser))
            return;
    }
    if (parser->trial && !parser->waiting)
        step_trial(parser);
    else
        pass_byte(parser, REPLY_REASONING);
}

static void run(struct reply_parser *parser, bool complete)
{
    static void (*const steps[])(struct reply_parser *) = {
        [STATE_CONTENT] = step_content,           [STATE_JSON_ANSWER] = step_json_answer,
        [STATE_REASONING] = step_reasoning,       [STATE_BETWEEN_CALLS] = step_between_calls,
        [STATE_ENVELOPE] = step_envelope,         [STATE_LITERAL] = step_literal,
        [STATE_BETWEEN_TAGS] = step_between_tags, [STATE_TAGGED_VALUE] = step_tagged_value,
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
        parser->held.failed || parser->literal.closers.failed)
        return -1;
    flush(parser);
    return 0;
}

struct reply_parser *reply_parser_open(const struct reading *reading, reply_sink *sink, void *owner)
{
    struct reply_parser *parser = calloc(1, sizeof *parser);
    if (!parser)
        return NULL;
    parser->reading = reading;
    parser->syntax = reading->syntax;
    parser->reasoning = reading->reasoning;
    parser->calls = reading->tools ? &reading->syntax->calls : NULL;
    parser->sink = sink;
    parser->owner = owner;
    parser->state = reading->reasoning_open ? STATE_REASONING : STATE_CONTENT;
    parser->after_marker = reading->reasoning_open && !reading->continues;
    return parser;
}

int reply_parser_feed(struct reply_parser *parser, const char *text, size_t size_bytes)
{
    buf_add(&parser->input, text, size_bytes);
    run(parser, false);
    return deliver(parser);
}

/* Reads what is held again, as the answer, if it is whole calls. */
static void settle_trial(struct reply_parser *parser)
{
    struct reply_parser *trial = parser->trial;
    run(trial, true);
    bool whole = trial->answered && !trial->has_content &&
                 (trial->state == STATE_BETWEEN_CALLS || trial->state == STATE_CONTENT);
    if (parser->cut_off || !whole) {
        end_trial(parser);
        return;
    }
    buf_add(&parser->input, parser->held.data, parser->held.size_bytes);
    buf_truncate(&parser->held, 0);
    end_trial(parser);
    buf_truncate(&parser->space, 0);
    parser->state = STATE_CONTENT;
    run(parser, true);
}

int reply_parser_finish(struct reply_parser *parser, bool cut_off)
{
    parser->cut_off = cut_off;
    run(parser, true);
    if (parser->trial)
        settle_trial(parser);
    if (parser->state == STATE_JSON_ANSWER)
        json_answer_release(parser);
    call_finish(parser);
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
    buf_free(&parser->literal.closers);
    buf_free(&parser->literal.gap);
    reply_parser_free(parser->trial);
    buf_free(&parser->answer.nesting);
    table_free(&parser->answer.keys);
    table_free(&parser->tagged_keys);
    free(parser);
}
