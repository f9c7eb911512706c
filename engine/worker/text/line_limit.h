/* Ends an editor's completion at a line: one that is indented too little, or one that comes late.
 */
#ifndef ENGINE_WORKER_TEXT_LINE_LIMIT_H
#define ENGINE_WORKER_TEXT_LINE_LIMIT_H

#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it ends nothing. */
struct line_limit {
    int32_t least_indent; /* in spaces and tabs, of each line after the first */
    int64_t deadline_ms;  /* 0 for none */

    bool in_indent;
    int32_t indent;
};

enum line_verdict {
    LINE_GOES_ON,
    LINE_ENDS_BEFORE, /* the text ends without this character */
    LINE_ENDS_AFTER,
};

/* Takes the first byte of each character. */
enum line_verdict line_limit_take(struct line_limit *limit, char byte);

#endif
