/* Splitting a command line into its arguments, without a shell. */
#ifndef BASE_ARGV_H
#define BASE_ARGV_H

#include "base/buf.h"
#include "base/fault.h"

/* Appends each word and a NUL. Quotes and backslashes work as in sh, nothing is expanded, and a
 * lone # or ; starts a comment. Refuses what only a shell could do, such as a pipe. */
int argv_split(const char *line, struct buf *out, struct fault *fault);

#endif
