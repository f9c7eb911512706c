#include "base/argv.h"

#include <string.h>

#define BLANKS " \t"

/* Returns where the word ends, or NULL. */
static const char *read_word(const char *at, struct buf *out, struct fault *fault)
{
    char quote = 0;
    for (; *at && (quote || !strchr(BLANKS, *at)); at++) {
        if (*at == '\\' && !at[1]) {
            fault_set(fault, FAULT_INVALID, "it ends with a backslash: write it on one line");
            return NULL;
        }
        if (!quote && strchr("|&<>`", *at)) {
            fault_set(fault, FAULT_INVALID,
                      "no shell runs it, so '%c' has no meaning: quote it, or use sh -c '...'",
                      *at);
            return NULL;
        }
        if (*at == '\\' && (!quote || (quote == '"' && strchr("\"\\$`", at[1]))))
            buf_putc(out, *++at);
        else if (*at == quote)
            quote = 0;
        else if (!quote && strchr("\"'", *at))
            quote = *at;
        else
            buf_putc(out, *at);
    }
    if (quote)
        fault_set(fault, FAULT_INVALID, "a %c is not closed", quote);
    return quote ? NULL : at;
}

static bool is_end(const char *at)
{
    return !*at || (strchr("#;", at[0]) && strchr(BLANKS, at[1]));
}

int argv_split(const char *line, struct buf *out, struct fault *fault)
{
    while (!is_end(line += strspn(line, BLANKS))) {
        line = read_word(line, out, fault);
        if (!line)
            return -1;
        buf_putc(out, '\0');
    }
    return out->failed ? fault_no_memory(fault) : 0;
}
