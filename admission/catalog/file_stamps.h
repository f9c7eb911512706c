/* Tells, with one stat for each, whether files or folders have changed. */
#ifndef ADMISSION_CATALOG_FILE_STAMPS_H
#define ADMISSION_CATALOG_FILE_STAMPS_H

#include <stdint.h>
#include <sys/stat.h>

#include "base/buf.h"

/* Zero-initialise it. */
struct file_stamps {
    struct buf records; /* each a stamp, then a path and its NUL */
};

/* Changes whenever the file does. 0 for one that is missing, whose `*out` is then zeroed. */
uint64_t file_stamp(const char *path, struct stat *out);

/* Call it before reading the file. Fills `*out` as file_stamp does, and returns the stamp. */
uint64_t file_stamps_add(struct file_stamps *stamps, const char *path, struct stat *out);

/* False too for stamps that are empty or ran out of memory. */
bool file_stamps_unchanged(const struct file_stamps *stamps);

void file_stamps_clear(struct file_stamps *stamps);

#endif
