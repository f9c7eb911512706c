/* Whole-file reads and writes. Those that return an int return 0 or a negative errno. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include <stddef.h>
#include <sys/stat.h>

#include "base/buf.h"

/* Appends the file to `out`. -EFBIG if it holds more than `max_bytes`. Works on /proc and /sys. */
int file_read(const char *path, size_t max_bytes, struct buf *out);

int file_read_all(int fd, size_t max_bytes, struct buf *out);
int file_write_all(int fd, const void *data, size_t size_bytes);

/* Replaces `path` atomically and durably with a file that only its owner can read. */
int file_replace(const char *path, const void *data, size_t size_bytes);

/* Creates a folder and its missing parents, for the owner only. */
int file_make_folders(const char *path);

struct file_version {
    char text[96];
};

/* Differs for another file of the same path, as on another machine, and once the file changes. */
struct file_version file_version(const struct stat *status);

#endif
