/* The memory of a tree of processes. */
#ifndef SERVER_CTL_TREE_H
#define SERVER_CTL_TREE_H

#include <sys/types.h>

#include "engine/client.h"

struct tree_usage {
    /* Host: anonymous and shared memory, each page once. Device: what DRM or KFD accounts for. */
    struct engine_need held;
    int64_t largest_file_bytes; /* the most file pages that any one process has resident */
    size_t process_count;
};

/* Measures the descendants of `ancestor`, from proc/ and sys/ under `root`. False if they cannot
 * be listed. */
bool tree_measure(const char *root, pid_t ancestor, struct tree_usage *out);

#endif
