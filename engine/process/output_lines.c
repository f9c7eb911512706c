#include "engine/process/output_lines.h"

#include "base/fd.h"

enum {
    TURN_BYTES = 64 * 1024
};

void output_lines_flush(struct output_lines *lines)
{
    if (!lines->line_bytes)
        return;
    lines->line[lines->line_bytes] = '\0';
    lines->line_bytes = 0;
    lines->take(lines->owner, lines->line);
}

void output_lines_read(struct output_lines *lines, int *fd)
{
    char chunk[4096];
    for (size_t turn_bytes = 0; *fd >= 0 && turn_bytes < TURN_BYTES;) {
        ssize_t got_bytes = read(*fd, chunk, sizeof chunk);
        if (got_bytes < 0)
            return;
        if (got_bytes == 0) {
            output_lines_flush(lines);
            fd_close(fd);
        }
        for (ssize_t i = 0; i < got_bytes; i++) {
            if (chunk[i] == '\n' || chunk[i] == '\r') /* progress bars end with the second */
                output_lines_flush(lines);
            else if (chunk[i] && lines->line_bytes < sizeof lines->line - 1)
                lines->line[lines->line_bytes++] = chunk[i];
        }
        turn_bytes += (size_t)got_bytes;
    }
}
