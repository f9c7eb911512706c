#include "ctl/chat/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define FENCE "\"\"\""

enum {
    HISTORY_LINES = 1000,
    FENCE_BYTES = sizeof FENCE - 1,
};

struct line_editor {
    EditLine *line;
    History *history;
    bool fenced;
};

static char *prompt(EditLine *line)
{
    struct line_editor *editor = NULL;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor->fenced ? "... " : ">>> ";
}

struct line_editor *line_editor_open(void)
{
    /* In the user's locale, which may be C, libedit would drop what is not ASCII. */
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    struct line_editor *editor = calloc(1, sizeof *editor);
    if (!editor)
        return NULL;
    editor->line = el_init("roomctl", stdin, stdout, stderr);
    editor->history = history_init();
    if (!editor->line || !editor->history) {
        line_editor_close(editor);
        return NULL;
    }
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_PROMPT, prompt);
    el_set(editor->line, EL_EDITOR, "emacs");
    el_set(editor->line, EL_SIGNAL, 1);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_BIND, "^I", "ed-insert", NULL); /* pasted code has tabs */
    return editor;
}

void line_editor_close(struct line_editor *editor)
{
    if (editor->line)
        el_end(editor->line);
    if (editor->history)
        history_end(editor->history);
    free(editor);
}

static void only_wake(int signal_number)
{
    (void)signal_number;
}

/* Returns false, with errno at EINTR after Ctrl-C, if there is no line. */
static bool add_line(struct line_editor *editor, struct buf *out)
{
    int count = 0;
    errno = 0;
    const char *text = el_gets(editor->line, &count);
    if (!text || count <= 0)
        return false;
    size_t start_bytes = out->size_bytes;
    buf_add(out, text, strcspn(text, "\n"));
    HistEvent event;
    if (out->size_bytes > start_bytes)
        history(editor->history, &event, H_ENTER, out->data + start_bytes);
    return true;
}

static bool add_message(struct line_editor *editor, struct buf *out)
{
    editor->fenced = false;
    if (!add_line(editor, out))
        return false;
    editor->fenced = text_starts_with(buf_text(out), FENCE);
    if (!editor->fenced)
        return true;
    buf_consume(out, FENCE_BYTES);
    while (out->size_bytes < FENCE_BYTES ||
           strcmp(out->data + out->size_bytes - FENCE_BYTES, FENCE) != 0) {
        buf_puts(out, out->size_bytes ? "\n" : "");
        if (!add_line(editor, out))
            return false;
    }
    buf_truncate(out, out->size_bytes - FENCE_BYTES);
    return true;
}

bool line_editor_read(struct line_editor *editor, struct buf *out)
{
    struct sigaction before;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = only_wake}, &before);
    buf_free(out);
    bool whole = add_message(editor, out);
    bool given_up = !whole && errno == EINTR;
    sigaction(SIGINT, &before, NULL);
    if (!whole) {
        buf_free(out);
        putchar('\n');
    }
    return whole || given_up;
}
