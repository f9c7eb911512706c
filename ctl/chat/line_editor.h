/* Reads messages from a terminal, with editing and the arrow keys' history. It stores nothing. */
#ifndef CTL_CHAT_LINE_EDITOR_H
#define CTL_CHAT_LINE_EDITOR_H

#include "base/buf.h"

struct line_editor;

/* NULL without memory. */
struct line_editor *line_editor_open(void);
void line_editor_close(struct line_editor *editor);

/* Replaces `out` with one line, or with all the lines between two """. Ctrl-C leaves it empty.
 * False at the end of the input. */
bool line_editor_read(struct line_editor *editor, struct buf *out);

#endif
