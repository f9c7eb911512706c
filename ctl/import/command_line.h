/* A server's command line, as llama-swap's files and people's scripts have it. */
#ifndef CTL_IMPORT_COMMAND_LINE_H
#define CTL_IMPORT_COMMAND_LINE_H

#include "base/fault.h"
#include "ctl/import/draft.h"

enum {
    COMMAND_WORDS_MAX = 1024
};

struct command_line {
    const char *words[COMMAND_WORDS_MAX + 1]; /* ends with NULL; the draft owns them */
    size_t count;
};

/* Splits text that may have several lines, comments and backslashes at the ends of lines. For
 * `sh -c '...'` around llama-server, it gives the words within. */
int command_line_split(struct conf_draft *draft, const char *text, struct command_line *out,
                       struct fault *fault);

/* Where llama-server's flags start, past the program and any container or wrapper around it. 0 if
 * it runs something else. */
size_t command_line_find_flags(const struct command_line *line);

/* A container's path as the host knows it, by the volumes among the first `count` words. */
const char *command_line_host_path(struct conf_draft *draft, const struct command_line *line,
                                   size_t count, const char *path);

/* The words from `first` on, quoted for the `command` setting. */
const char *command_line_join(struct conf_draft *draft, const struct command_line *line,
                              size_t first);

/* Whether a word has the form NAME=value. */
bool word_is_variable(const char *word);

#endif
