/* What stands around a call, between two, and around them all. */
#include <string.h>

#include "server/chat/learn/learner.h"

static const char *with_names_marked(struct pieces *pool, const char *text)
{
    return piece_replace(pool, piece_replace(pool, text, PROBE_TOOL, MARKER_NAME), PROBE_OTHER_TOOL,
                         MARKER_NAME);
}

/* Of two calls, what comes both before the first and between them belongs to the head, and what
 * comes both between them and after the second belongs to the tail. `call` comes as all that
 * surrounds one call's arguments, and leaves as the head and the tail. */
static bool split_off_section(struct learner *learner, const char *arguments,
                              struct split_call *call)
{
    struct pieces *pool = learner->pool;
    struct call_format *format = &learner->syntax->calls;
    struct probe probe = {.calls = {{PROBE_TOOL, PROBE_PAIR}, {PROBE_OTHER_TOOL, PROBE_PAIR}}};
    const char *turn = probe_calls(learner, &probe);
    const char *after_first = piece_after(turn, arguments);
    if (!strstr(after_first, arguments))
        return false;
    const char *before = with_names_marked(pool, piece_before(pool, turn, arguments));
    const char *between = with_names_marked(pool, piece_before(pool, after_first, arguments));
    const char *after = with_names_marked(pool, piece_after(after_first, arguments));
    if (probe_ends_turn(learner, between))
        return false;
    const char *head = before + strlen(before) - piece_shared_end(before, between);
    head = head == before ? head : piece_past_closers(head);
    between = piece_shorten(pool, between, strlen(head));
    size_t tail_bytes = piece_shared_start(between, after);
    const char *tail = piece_trim_end(pool, piece_span(pool, between, between + tail_bytes));
    format->section_open = learner_keep(learner, piece_span(pool, before, head));
    format->separator = learner_keep(learner, between + strlen(tail));
    format->section_close = learner_keep(learner, after + strlen(tail));
    *call = (struct split_call){head, tail};
    return true;
}

/* The key in `"key": ` at the end of `text`, or "". */
static const char *last_key(struct pieces *pool, const char *text)
{
    const char *colon = piece_last_unit(piece_trim_end(pool, text));
    text = piece_trim_end(pool, piece_shorten(pool, piece_trim_end(pool, text), 1));
    if (*colon != ':' || *piece_last_unit(text) != '"')
        return "";
    text = piece_shorten(pool, text, 1);
    const char *quote = strrchr(text, '"');
    return quote ? quote + 1 : "";
}

static void find_envelope(struct learner *learner)
{
    struct pieces *pool = learner->pool;
    struct call_format *format = &learner->syntax->calls;
    const char *head = format->heads[0];
    const char *named = strchr(head, MARKER_NAME[0]) ? head : format->tail;
    const char *name_key = last_key(pool, piece_before(pool, named, "\"" MARKER_NAME "\""));
    const char *arguments_key = last_key(pool, head);
    if (format->style != ARGUMENTS_JSON || !strchr(head, '{') || !*name_key || !*arguments_key ||
        !strstr(named, "\"" MARKER_NAME "\""))
        return;
    format->name_key = learner_keep(learner, name_key);
    format->arguments_key = learner_keep(learner, arguments_key);
}

/* Whether nothing but JSON's or Python's own punctuation comes before the first name or key. */
static bool lacks_marker(const char *start)
{
    start += strspn(start, "[" MARKER_SPACE);
    return *start == '{' || *start == MARKER_NAME[0];
}

static bool take_call(struct learner *learner, struct split_call call)
{
    struct pieces *pool = learner->pool;
    struct syntax *syntax = learner->syntax;
    struct call_format *format = &syntax->calls;
    const char *head = with_names_marked(pool, call.before);
    format->tail = learner_keep(learner, with_names_marked(pool, call.after));
    if (*piece_last_unit(head) == MARKER_NAME[0] && format->style == ARGUMENTS_TAGGED)
        head = piece_format(
            pool, "%s" MARKER_UNTIL "%.1s%.1s", head, format->tags.open,
            piece_trim_start(piece_format(pool, "%s%s", format->tail, format->section_close)));
    else if (*piece_last_unit(head) == MARKER_NAME[0])
        head = piece_format(pool, "%s" MARKER_UNTIL "%c", head,
                            format->style == ARGUMENTS_PYTHON ? '(' : '{');
    format->heads[0] = learner_keep(learner, head);
    const char *start = piece_format(pool, "%s%s", format->section_open, head);
    format->unmarked = lacks_marker(start);
    find_envelope(learner);
    return (strchr(head, MARKER_NAME[0]) || *format->name_key) && *start != MARKER_SKIP[0] &&
           strlen(start) + strlen(format->tail) < MARKER_WINDOW_BYTES;
}

/* Some templates leave out the arguments' brackets when there are none. */
static void learn_bare_call(struct learner *learner)
{
    struct pieces *pool = learner->pool;
    struct call_format *format = &learner->syntax->calls;
    static const char *const empty[] = {[ARGUMENTS_JSON] = "{}",
                                        [ARGUMENTS_QUOTED] = "{}",
                                        [ARGUMENTS_PYTHON] = "()",
                                        [ARGUMENTS_TAGGED] = ""};
    const char *turn = with_names_marked(
        pool, probe_calls(learner, &(struct probe){.calls = {{PROBE_TOOL, "{}"}}}));
    const char *call = piece_trim_start(piece_without(turn, format->section_open));
    call = piece_trim_end(pool,
                          piece_shorten(pool, call, piece_shared_end(call, format->section_close)));
    const char *usual = piece_format(
        pool, "%s%s", piece_before(pool, format->heads[0], MARKER_UNTIL), empty[format->style]);
    if (piece_without(call, usual) == call && strchr(call, MARKER_NAME[0]) &&
        !format->arguments_in_string)
        format->bare = learner_keep(learner, call);
}

static void learn_after_text(struct learner *learner)
{
    struct pieces *pool = learner->pool;
    struct call_format *format = &learner->syntax->calls;
    struct probe probe = {.content = PROBE_ANSWER, .calls = {{PROBE_TOOL, PROBE_PAIR}}};
    const char *after =
        with_names_marked(pool, piece_after(probe_calls(learner, &probe), PROBE_ANSWER));
    const char *start = piece_format(pool, "%s%s", format->section_open,
                                     piece_before(pool, format->heads[0], MARKER_UNTIL));
    const char *found = strstr(after, start);
    const char *lead = found ? piece_trim(pool, piece_span(pool, after, found)) : "";
    if (strlen(lead) < MARKER_WINDOW_BYTES / 4 && !strstr(lead, PROBE_END))
        format->after_text = learner_keep(learner, lead);
}

bool learn_calls(struct learner *learner)
{
    struct pieces *pool = learner->pool;
    struct call_format *format = &learner->syntax->calls;
    const char *turn = probe_calls(learner, &(struct probe){.calls = {{PROBE_TOOL, PROBE_PAIR}}});
    struct split_call call;
    if (!strstr(turn, PROBE_TOOL) || !learn_arguments(learner, turn, &call))
        return false;
    const char *arguments = piece_shorten(pool, turn + strlen(call.before), strlen(call.after));
    format->single =
        learner->subject->single_calls || !split_off_section(learner, arguments, &call);
    if (!take_call(learner, call))
        return false;
    const char *whole = probe_turn(
        learner,
        probe_render(learner, &(struct probe){.calls = {{PROBE_TOOL, PROBE_PAIR}}}, CUE_NONE));
    format->empty_answer =
        learner_keep(learner, piece_span(pool, whole, probe_past_empty_answer(learner, whole)));
    learn_bare_call(learner);
    learn_after_text(learner);
    return true;
}

/* The example is `<tag>{"name": ..., "arguments": ...}</tag>`, with its members in either order. */
static bool take_example(struct learner *learner, const char *text)
{
    struct pieces *pool = learner->pool;
    struct call_format *format = &learner->syntax->calls;
    for (const char *at = text; *at; at += piece_unit_bytes(at)) {
        int tag_bytes = (int)piece_tag_bytes(at);
        if (tag_bytes == 0 || *piece_trim_start(at + tag_bytes) != '{')
            continue;
        const char *close = piece_format(pool, "%c/%.*s", *at, tag_bytes - 1, at + 1);
        const char *end = memmem(at, strnlen(at, MARKER_WINDOW_BYTES), close, strlen(close));
        const char *example = end ? piece_span(pool, at, end) : "";
        if (!strstr(example, "\"name\":") || !strstr(example, "\"arguments\":"))
            continue;
        format->separator = "\n";
        return take_call(learner, (struct split_call){piece_format(pool,
                                                                   "%.*s\n{\"name\": \"" MARKER_NAME
                                                                   "\", \"arguments\": ",
                                                                   tag_bytes, at),
                                                      piece_format(pool, "}\n%s", close)});
    }
    return false;
}

/* Only a rendered example counts: one in the source may be in a branch that the model never sees.
 */
bool learn_calls_from_example(struct learner *learner)
{
    return take_example(learner, probe_preamble(learner));
}
