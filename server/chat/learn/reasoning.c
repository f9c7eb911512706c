/* The markers around reasoning, and around an answer of text. */
#include <string.h>
#include <strings.h>

#include "server/chat/learn/learner.h"

/* What the templates write around a thought, when text follows it and when a call does. */
struct thought_frame {
    const char *before;
    const char *to_answer, *to_call; /* NULL where the thought is left out */
};

static const char *after_thought(struct learner *learner, const struct probe *probe,
                                 const char *next, struct thought_frame *frame)
{
    const char *text = probe_render(learner, probe, CUE_NONE);
    const char *after = piece_after(text, PROBE_THOUGHT);
    if (!strstr(after, next))
        return NULL;
    frame->before = piece_before(learner->pool, text, PROBE_THOUGHT);
    return piece_trim_start(piece_before(learner->pool, after, next));
}

/* The longest end of the prompt that `text` starts with, if that is more than punctuation. */
static const char *repeated_header(struct learner *learner, const char *text)
{
    for (const char *at = learner->prompts[0]; *at; at += piece_unit_bytes(at))
        if (piece_tag_bytes(at) && piece_without(text, at) != text)
            return piece_trim(learner->pool, at);
    return "";
}

static const char *closing_marker(struct learner *learner, const struct thought_frame *frame,
                                  const char *open)
{
    struct pieces *pool = learner->pool;
    const char *after = frame->to_answer ? frame->to_answer : frame->to_call;
    if (frame->to_answer && frame->to_call)
        after = piece_span(pool, after, after + piece_shared_start(after, frame->to_call));
    size_t tag_bytes = piece_tag_bytes(after);
    if (tag_bytes == 0)
        return piece_trim(pool, piece_before(pool, after, "\n"));
    /* A marker of several units ends as its opening one does. */
    const char *last = piece_last_unit(open);
    const char *end =
        last != open && piece_tag_bytes(last) ? strstr(after + tag_bytes, last) : NULL;
    if (end && !*repeated_header(learner, after + tag_bytes))
        return piece_span(pool, after, end + strlen(last));
    return piece_span(pool, after, after + tag_bytes);
}

static bool take_markers(struct learner *learner, const struct thought_frame *frame,
                         const char *open)
{
    struct reasoning_format *format = &learner->syntax->reasoning;
    const char *close = closing_marker(learner, frame, open);
    if (!*open || !*close || strlen(open) + strlen(close) > MARKER_WINDOW_BYTES / 2)
        return false;
    format->open = learner_keep(learner, open);
    format->close = learner_keep(learner, close);
    const char *after = frame->to_answer ? frame->to_answer : frame->to_call;
    format->next_message =
        learner_keep(learner, repeated_header(learner, piece_without(after, close)));
    return true;
}

/* What stands before a thought and is missing from a prompt or from an answer without one. */
static const char *own_opening(struct learner *learner, const char *before, const char *plain)
{
    const char *others[] = {learner->prompts[0], learner->prompts[1], plain};
    const char *open = before + strlen(before);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (*others[i])
            open = MIN(open, piece_beyond(before, others[i]));
    return piece_trim(learner->pool, open);
}

/* Where everything opens reasoning: the last tag, or else the last line. */
static const char *constant_opening(struct learner *learner, const char *before)
{
    before = piece_trim(learner->pool, before);
    const char *last = piece_last_unit(before), *line = strrchr(before, '\n');
    return piece_tag_bytes(last) ? last : line ? line + 1 : "";
}

/* Many templates never write reasoning, but name its closing tag to cut it from the history. */
static bool take_mentioned(struct learner *learner)
{
    static const char *const words[] = {"think", "thought", "reason"};
    struct reasoning_format *format = &learner->syntax->reasoning;
    const char *source = learner->subject->source;
    if (strstr(source, format->open) || strstr(source, format->close))
        return true;
    for (const char *at = strchr(source, '/'); at; at = strchr(at + 1, '/')) {
        int tag_bytes = at > source ? (int)piece_tag_bytes(at - 1) : 0;
        for (size_t i = 0; i < COUNT_OF(words) && tag_bytes > 0; i++)
            for (int k = 1; k < tag_bytes - 2; k++) {
                if (strncasecmp(at + k, words[i], strlen(words[i])) != 0)
                    continue;
                format->close = syntax_text(learner->syntax, "%.*s", tag_bytes, at - 1);
                format->open =
                    syntax_text(learner->syntax, "%c%.*s", at[-1], tag_bytes - 2, at + 1);
                return true;
            }
    }
    return false;
}

/* Tells a turn's end from the next one's start, where a template always adds its prompt. */
static bool says_end(struct learner *learner, const char *text)
{
    return strcasestr(piece_span(learner->pool, text, text + piece_tag_bytes(text)), "end") != NULL;
}

static void learn_answer_frame(struct learner *learner, const char *answered)
{
    struct pieces *pool = learner->pool;
    struct reasoning_format *format = &learner->syntax->reasoning;
    const char *turn = probe_turn(learner, answered);
    if (!strstr(turn, PROBE_ANSWER) || !*piece_trim_start(learner->prompts[0]))
        return;
    const char *open =
        piece_trim_start(piece_without(piece_before(pool, turn, PROBE_ANSWER), format->open));
    /* A prompt that differs from the history before its end says nothing about the answer. */
    const char *unmatched = piece_beyond(learner->prompts[0], answered);
    unmatched = piece_without(piece_without(unmatched, format->open), format->close);
    if (!*open || *piece_trim_start(unmatched) || strlen(open) > MARKER_WINDOW_BYTES / 4)
        return;
    format->answer_open = learner_keep(learner, open);
    /* One tag after the answer is the turn's end. Of two, the first may close the answer. */
    const char *after = piece_trim_start(learner->after_answer);
    const char *first = piece_span(pool, after, after + piece_tag_bytes(after));
    const char *rest = piece_trim_start(after + strlen(first));
    bool own = !strstr(learner->prompts[0], first) || says_end(learner, rest);
    if (!*first || !*rest || !own || strcmp(first, PROBE_END) == 0 ||
        (*repeated_header(learner, rest) && !says_end(learner, rest)) ||
        (*format->next_message && piece_without(rest, format->next_message) != rest))
        return;
    format->answer_close = learner_keep(learner, first);
    /* And of three, the second closes the message. */
    const char *second = piece_span(pool, rest, rest + piece_tag_bytes(rest));
    if (!says_end(learner, second) && says_end(learner, piece_trim_start(rest + strlen(second))))
        format->noise[0] = learner_keep(learner, second);
}

void learn_reasoning(struct learner *learner)
{
    const char *answered =
        probe_render(learner, &(struct probe){.content = PROBE_ANSWER}, CUE_NONE);
    learner->after_answer = piece_after(answered, PROBE_ANSWER);
    const char *plain = piece_before(learner->pool, answered, PROBE_ANSWER);
    struct thought_frame frame = {0};
    frame.to_call = after_thought(
        learner, &(struct probe){.thought = PROBE_THOUGHT, .calls = {{PROBE_TOOL, PROBE_PAIR}}},
        PROBE_TOOL, &frame);
    frame.to_answer =
        after_thought(learner, &(struct probe){.thought = PROBE_THOUGHT, .content = PROBE_ANSWER},
                      PROBE_ANSWER, &frame);
    learner->syntax->reasoning.known =
        (frame.before &&
         take_markers(learner, &frame, own_opening(learner, frame.before, plain))) ||
        convention_reasoning(learner) ||
        (frame.before && take_markers(learner, &frame, constant_opening(learner, frame.before))) ||
        take_mentioned(learner);
    learn_answer_frame(learner, answered);
}
