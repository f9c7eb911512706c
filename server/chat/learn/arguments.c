/* How a call's arguments are written: where they start and end, and each type of value. */
#include <string.h>

#include "base/text.h"
#include "server/chat/learn/learner.h"

/* A turn with one call of PROBE_PAIR, cut at the first of each key and value. */
struct pair_pieces {
    const char *lead, *to_value, *between, *rest;
};

/* Back over the `signs` that end text up to `end`. */
static const char *back_over(const char *text, const char *end, const char *signs)
{
    while (end > text && strchr(signs, end[-1]))
        end--;
    return end;
}

static bool learn_literal(struct learner *learner, const struct pair_pieces *pair,
                          struct split_call *out)
{
    struct pieces *pool = learner->pool;
    struct call_format *format = &learner->syntax->calls;
    const char *sign = pair->to_value + strcspn(pair->to_value, ":=");
    if (!*sign)
        return false;
    const char *key_quote = piece_trim(pool, piece_span(pool, pair->to_value, sign));
    const char *quote = piece_trim(pool, sign + 1);
    const char *lead = piece_trim_end(pool, piece_shorten(pool, pair->lead, strlen(key_quote)));
    const char *bracket = piece_last_unit(lead);
    bool python = *bracket == '(';
    const char *closing = piece_format(pool, "%s%c", quote, python ? ')' : '}');
    const char *after = piece_without(pair->rest, closing);
    if (!*quote || (!python && *bracket != '{') || *sign != (python ? '=' : ':') ||
        after == pair->rest ||
        !piece_same(pair->between, piece_format(pool, "%s,%s", quote, key_quote)))
        return false;
    *out = (struct split_call){piece_span(pool, lead, bracket), after};
    bool ordinary = strlen(quote) == 1 && strchr("\"'", *quote);
    format->arguments_in_string = strcmp(quote, "\\\"") == 0;
    if (format->arguments_in_string)
        *out = (struct split_call){piece_shorten(pool, out->before, 1), piece_without(after, "\"")};
    else if (!ordinary || (learner->guesses & GUESS_RAW_STRINGS))
        format->raw_quote = learner_keep(learner, quote);
    format->style = python                              ? ARGUMENTS_PYTHON
                    : *key_quote && !*format->raw_quote ? ARGUMENTS_JSON
                                                        : ARGUMENTS_QUOTED;
    return true;
}

/* The text of a call with the one argument `value`, between the call's head and its tail. */
static const char *lone_argument(struct learner *learner, const struct split_call *call,
                                 const char *value)
{
    struct pieces *pool = learner->pool;
    struct probe probe = {
        .calls = {{PROBE_TOOL, piece_format(pool, "{\"" PROBE_KEY "\": %s}", value)}}};
    const char *turn = probe_calls(learner, &probe);
    if (!text_starts_with(turn, call->before))
        return "";
    const char *argument = piece_shorten(pool, turn + strlen(call->before), strlen(call->after));
    return piece_replace(pool, argument, PROBE_KEY, MARKER_NAME);
}

/* One marker for both, which skips where they differ. */
static const char *merged(struct pieces *pool, const char *a, const char *b)
{
    if (!*a || !*b || strcmp(a, b) == 0)
        return a;
    a = piece_replace(pool, piece_replace(pool, a, "<", "< "), ">", " >");
    b = piece_replace(pool, piece_replace(pool, b, "<", "< "), ">", " >");
    size_t start_bytes = piece_shared_start(a, b);
    size_t end_bytes = piece_shared_end(a + start_bytes, b + start_bytes);
    const char *both =
        piece_format(pool, "%.*s" MARKER_SKIP "%s", (int)start_bytes, a, a + strlen(a) - end_bytes);
    return piece_replace(pool, piece_replace(pool, both, "< ", "<"), " >", ">");
}

/* Some templates mark what is not a string, or each type, and some quote strings as JSON does. */
static void learn_other_types(struct learner *learner, const struct split_call *call)
{
    struct pieces *pool = learner->pool;
    struct parameter_tags *tags = &learner->syntax->calls.tags;
    const char *number = lone_argument(learner, call, PROBE_NUMBER);
    const char *open = piece_trim(pool, piece_before(pool, number, PROBE_NUMBER));
    const char *close = piece_trim_start(piece_after(number, PROBE_NUMBER));
    if (!strstr(number, PROBE_NUMBER) || piece_same(open, tags->open))
        return;
    if (piece_same(piece_format(pool, "%s\"", open), tags->open) &&
        !(learner->guesses & GUESS_RAW_STRINGS)) {
        const char *before = piece_before(pool, number, PROBE_NUMBER);
        tags->pad_before =
            learner_keep(learner, back_over(before, before + strlen(before), MARKER_SPACE));
        tags->open = learner_keep(learner, open);
        tags->close = learner_keep(learner, piece_after(number, PROBE_NUMBER));
        tags->json_strings = true;
        return;
    }
    const char *list = lone_argument(learner, call, "[" PROBE_NUMBER "]");
    if (strstr(list, "[" PROBE_NUMBER "]")) {
        open = merged(pool, open, piece_trim(pool, piece_before(pool, list, "[" PROBE_NUMBER)));
        close = merged(pool, close, piece_trim_start(piece_after(list, PROBE_NUMBER "]")));
    }
    tags->open_json = learner_keep(learner, open);
    tags->close_json = learner_keep(learner, close);
}

/* What stands between a value's markers and its text. */
static void learn_inner_markers(struct learner *learner, const struct split_call *call)
{
    struct pieces *pool = learner->pool;
    struct parameter_tags *tags = &learner->syntax->calls.tags;
    const char *list =
        piece_without(lone_argument(learner, call, "[" PROBE_NUMBER "]"), tags->open);
    struct marker_found item;
    list = piece_trim_start(list);
    if (marker_match(tags->open, (struct marker_text){list, strlen(list), true}, &item) ==
        MATCH_YES)
        tags->item = syntax_text(learner->syntax, "%.*s", (int)item.name_bytes, item.name);

    const char *text =
        lone_argument(learner, call, "\"" PROBE_VALUE "<&\\n" PROBE_OTHER_VALUE "\"");
    if (tags->json_strings || !strstr(text, PROBE_OTHER_VALUE))
        return;
    const char *after =
        piece_before(pool, piece_after(text, PROBE_OTHER_VALUE), piece_trim(pool, tags->close));
    tags->wrap_before = learner_keep(
        learner,
        piece_trim(pool, piece_without(piece_before(pool, text, PROBE_VALUE), tags->open)));
    tags->wrap_after = learner_keep(learner, piece_trim(pool, after));
}

/* What comes both before the first key and between two arguments opens one. What comes both
 * between them and after the last value closes one. */
static bool learn_tagged(struct learner *learner, const struct pair_pieces *pair,
                         struct split_call *out)
{
    struct pieces *pool = learner->pool;
    struct parameter_tags *tags = &learner->syntax->calls.tags;
    const char *between = piece_replace(pool, pair->between, PROBE_KEY, MARKER_NAME);
    const char *rest = piece_replace(pool, pair->rest, PROBE_OTHER_KEY, MARKER_NAME);
    const char *opening =
        piece_trim_start(between + strlen(between) - piece_shared_end(pair->lead, between));
    opening = piece_past_closers(opening);
    between = piece_shorten(pool, between, strlen(opening));
    size_t close_bytes = piece_shared_start(between, rest);
    const char *close = piece_span(pool, between, between + close_bytes);
    const char *to_value = piece_replace(pool, pair->to_value, PROBE_KEY, MARKER_NAME);
    const char *pad = back_over(to_value, to_value + strlen(to_value), MARKER_SPACE);
    if (!*piece_trim_start(close) || pad == to_value)
        return false;
    learner->syntax->calls.style = ARGUMENTS_TAGGED;
    tags->open = syntax_text(learner->syntax, "%s" MARKER_NAME "%s", opening,
                             piece_span(pool, to_value, pad));
    tags->pad_before = learner_keep(learner, pad);
    tags->close = learner_keep(learner, close);
    tags->separator = learner_keep(learner, between + close_bytes);
    *out =
        (struct split_call){piece_shorten(pool, pair->lead, strlen(opening)), rest + close_bytes};
    learn_other_types(learner, out);
    close = piece_trim_start(tags->close);
    tags->pad_after = learner_keep(learner, piece_span(pool, tags->close, close));
    tags->close = close;
    learn_inner_markers(learner, out);
    return true;
}

bool learn_arguments(struct learner *learner, const char *turn, struct split_call *out)
{
    struct pieces *pool = learner->pool;
    const char *after_key = piece_after(turn, PROBE_KEY);
    const char *after_value = piece_after(after_key, PROBE_VALUE);
    const char *after_other_key = piece_after(after_value, PROBE_OTHER_KEY);
    if (!strstr(after_other_key, PROBE_OTHER_VALUE))
        return false;
    struct pair_pieces pair = {
        .lead = piece_before(pool, turn, PROBE_KEY),
        .to_value = piece_before(pool, after_key, PROBE_VALUE),
        .between = piece_before(pool, after_value, PROBE_OTHER_KEY),
        .rest = piece_after(after_other_key, PROBE_OTHER_VALUE),
    };
    return learn_literal(learner, &pair, out) || learn_tagged(learner, &pair, out);
}
