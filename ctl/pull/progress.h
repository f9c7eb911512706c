/* How far one file has come, on stderr: a line that is redrawn on a terminal, and otherwise a new
 * line now and then. */
#ifndef CTL_PULL_PROGRESS_H
#define CTL_PULL_PROGRESS_H

#include "ctl/cli/screen.h"

struct progress {
    struct screen screen;
    int64_t first_bytes, total_bytes;
    int64_t started_ms, due_ms;
};

void progress_begin(struct progress *progress, int64_t done_bytes, int64_t total_bytes);
void progress_show(struct progress *progress, int64_t done_bytes);
/* Clears the line. */
void progress_end(struct progress *progress);

#endif
