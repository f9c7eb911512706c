/* Tells, with one stat for each, whether files or folders have changed. */
#ifndef ADMISSION_CATALOG_FILE_STAMPS_H
#define ADMISSION_CATALOG_FILE_STAMPS_H

#include <stdint.h>
#include <sys/stat.h>

#include "base/buf.h"

/* Zero-initialise it. */
struct watch {
    struct buf records; /* each a stamp, then a path and its NUL */
};

/* Changes whenever the file does. 0 for one that is missing, whose `*out` is then zeroed. */
uint64_t watch_stamp(const char *path, struct stat *out);

/* Call it before reading the file. Fills `*out` as watch_stamp does, and returns the stamp. */
uint64_t watch_add(struct watch *watch, const char *path, struct stat *out);

/* False too for a watch that is empty or ran out of memory. */
bool watch_unchanged(const struct watch *watch);

void watch_clear(struct watch *watch);

#endif
