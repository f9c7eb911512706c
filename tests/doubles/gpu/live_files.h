/* The kernel's files whose text depends on what processes hold at the moment of reading. */
#ifndef TESTS_DOUBLES_GPU_LIVE_FILES_H
#define TESTS_DOUBLES_GPU_LIVE_FILES_H

/* A descriptor to read `path` from, or -1 if the file is to be opened as it is. */
int live_file_open(const char *path);

#endif
