/* A description's life, and what follows from it for the reader. */
#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "base/text.h"
#include "server/chat/syntax/description.h"

enum {
    CONTROL_MAX_BYTES = 48
};

struct syntax_summary syntax_summarize(const struct syntax *syntax)
{
    static const char *const shapes[] = {[ARGUMENTS_JSON] = "json",
                                         [ARGUMENTS_QUOTED] = "quoted",
                                         [ARGUMENTS_PYTHON] = "python",
                                         [ARGUMENTS_TAGGED] = "tagged"};
    bool understood = !syntax->why_no_calls;
    return (struct syntax_summary){
        .calls = understood ? shapes[syntax->calls.style] : NULL,
        .why_no_calls = syntax->why_no_calls,
        .parallel_calls = understood && !syntax->calls.single,
        .reasons = syntax->reasoning.known,
        .reasoning_open = syntax->reasoning.open,
        .reasoning_close = syntax->reasoning.close,
    };
}

void syntax_clear_calls(struct syntax *syntax)
{
    syntax->why_no_calls = "its chat template writes no tool calls";
    syntax->calls = (struct call_format){.section_open = "",
                                         .separator = "",
                                         .section_close = "",
                                         .after_text = "",
                                         .empty_answer = "",
                                         .tail = "",
                                         .bare = "",
                                         .raw_quote = "",
                                         .name_key = "",
                                         .arguments_key = "",
                                         .tags = {.open = "",
                                                  .close = "",
                                                  .open_json = "",
                                                  .close_json = "",
                                                  .separator = "",
                                                  .pad_before = "",
                                                  .pad_after = "",
                                                  .wrap_before = "",
                                                  .wrap_after = "",
                                                  .item = ""}};
}

struct syntax *syntax_create(void)
{
    struct syntax *syntax = calloc(1, sizeof *syntax);
    if (!syntax)
        return NULL;
    syntax->reasoning = (struct reasoning_format){.open = "<think>",
                                                  .close = "</think>",
                                                  .next_message = "",
                                                  .answer_open = "",
                                                  .answer_close = ""};
    syntax_clear_calls(syntax);
    return syntax;
}

void syntax_free(struct syntax *syntax)
{
    if (syntax)
        arena_free(&syntax->arena);
    free(syntax);
}

const char *syntax_text(struct syntax *syntax, const char *format, ...)
{
    struct buf text = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    const char *kept = text.failed ? NULL : arena_text(&syntax->arena, buf_text(&text));
    buf_free(&text);
    syntax->out_of_memory |= !kept;
    return kept ? kept : "";
}

/* The size of the control token at `text`, or 0: <|name|>, <|name>, <name|>, <｜name｜>, or in
 * Mistral's templates [NAME]. */
static size_t control_size(const char *text, bool bracketed)
{
    if (*text == '[' && bracketed) {
        size_t inner = strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_/");
        return inner >= 4 && text[inner + 1] == ']' ? inner + 2 : 0;
    }
    if (*text != '<')
        return 0;
    size_t inner = strcspn(text + 1, "<>'\"\\" MARKER_SPACE);
    bool barred = text[1] == '|' || text[inner] == '|' || text_starts_with(text + 1, "｜");
    return inner >= 3 && barred && text[inner + 1] == '>' ? inner + 2 : 0;
}

static void add_control(struct syntax *syntax, const char *text, size_t size_bytes)
{
    if (size_bytes >= CONTROL_MAX_BYTES || syntax->control_count == SYNTAX_CONTROLS_MAX)
        return;
    for (size_t i = 0; i < syntax->control_count; i++)
        if (strncmp(syntax->controls[i].text, text, size_bytes) == 0)
            return;
    syntax->controls[syntax->control_count++].text =
        syntax_text(syntax, "%.*s", (int)size_bytes, text);
}

void syntax_add_controls(struct syntax *syntax, const char *template_source)
{
    /* Models write these although their templates may not. */
    static const char *const unlisted[] = {"<|python_tag|>", "<|constrain|>"};
    for (size_t i = 0; i < COUNT_OF(unlisted); i++)
        add_control(syntax, unlisted[i], strlen(unlisted[i]));
    bool bracketed = strstr(template_source, "[INST]") != NULL;
    for (const char *at = strpbrk(template_source, "<["); at; at = strpbrk(at + 1, "<[")) {
        size_t size_bytes = control_size(at, bracketed);
        if (size_bytes > 0)
            add_control(syntax, at, size_bytes);
    }
}

static const char *after_space(const char *text)
{
    return text + strspn(text, MARKER_SPACE);
}

static void note_marker(struct syntax *syntax, const char *marker)
{
    unsigned char first = marker ? (unsigned char)*after_space(marker) : 0;
    if (first == MARKER_NAME[0])
        memset(syntax->starts_marker + '!', true, sizeof syntax->starts_marker - '!');
    else if (first)
        syntax->starts_marker[first] = true;
}

static struct call_starts spell_starts(struct syntax *syntax, const char *before)
{
    const struct call_format *format = &syntax->calls;
    struct call_starts starts = {0};
    for (size_t i = 0; i < FORMAT_HEADS_MAX && format->heads[i]; i++) {
        const char *head = syntax_text(syntax, "%s%s", before, format->heads[i]);
        note_marker(syntax, head);
        if (strchr(head, MARKER_NAME[0]))
            starts.heads[i] = head;
        const char *brace = strrchr(head, '{');
        if (i == 0 && *format->name_key && brace)
            starts.envelope = syntax_text(syntax, "%.*s", (int)(brace + 1 - head), head);
    }
    if (*format->bare)
        starts.bare = syntax_text(syntax, "%s%s", before, format->bare);
    return starts;
}

static void prepare_calls(struct syntax *syntax)
{
    const struct call_format *format = &syntax->calls;
    syntax->first_call = spell_starts(syntax, format->section_open);
    syntax->next_call = spell_starts(syntax, "");
    syntax->call_after_text = (struct call_starts){0};
    if (*format->after_text)
        syntax->call_after_text = spell_starts(
            syntax, syntax_text(syntax, "%s%s", format->after_text, format->section_open));
    const char *tail = after_space(format->tail);
    const char *last_tag = strrchr(tail, '<');
    const char *brace = strchr(tail, '}');
    syntax->tail_start = syntax_text(syntax, "%.*s", (int)strcspn(tail, "\n"), tail);
    syntax->tail_end = last_tag ? last_tag : "";
    syntax->envelope_rest = *format->name_key && brace ? brace + 1 : "";
    const char *close = format->section_close;
    syntax->section_stop =
        syntax_text(syntax, "%.*s", (int)(marker_last_tag(close) - close), close);
    syntax->ending = syntax_text(syntax, "%s%s", tail, format->section_close);
    syntax->continuing = syntax_text(syntax, "%s%s%s", tail, format->separator, format->heads[0]);
}

void syntax_prepare(struct syntax *syntax)
{
    const struct reasoning_format *reasoning = &syntax->reasoning;
    const struct call_format *calls = &syntax->calls;
    memset(syntax->starts_marker, false, sizeof syntax->starts_marker);
    const char *markers[] = {reasoning->open,         reasoning->close,
                             reasoning->next_message, reasoning->answer_open,
                             reasoning->answer_close, reasoning->noise[0],
                             reasoning->noise[1]};
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        note_marker(syntax, markers[i]);
    if (calls->heads[0])
        prepare_calls(syntax);
    for (size_t i = 0; i < syntax->control_count; i++) {
        struct named_control *control = &syntax->controls[i];
        note_marker(syntax, control->text);
        /* Where calls are messages, their markers frame everything else too. */
        control->in_calls =
            calls->heads[0] && !*reasoning->next_message &&
            (strstr(calls->section_open, control->text) || strstr(calls->heads[0], control->text) ||
             strstr(syntax->ending, control->text));
    }
}
