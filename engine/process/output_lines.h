/* Cuts what a child process prints into lines, and leaves NUL bytes out. */
#ifndef ENGINE_PROCESS_OUTPUT_LINES_H
#define ENGINE_PROCESS_OUTPUT_LINES_H

#include <stddef.h>

/* Zero all but `take` and `owner`. */
struct output_lines {
    /* Never given an empty line. It may change the text, which is valid only during the call. */
    void (*take)(void *owner, char *line);
    void *owner;
    char line[1024]; /* longer ones are cut */
    size_t line_bytes;
};

/* Reads what is there, up to a whole pipe, from a descriptor that does not block. At its end,
 * closes *fd and makes it -1. */
void output_lines_read(struct output_lines *lines, int *fd);
/* Takes the unfinished line as it is. */
void output_lines_flush(struct output_lines *lines);

#endif
