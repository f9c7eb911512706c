/* The processes below one process. */
#ifndef BASE_DESCENDANTS_H
#define BASE_DESCENDANTS_H

#include <sys/types.h>

/* Lists them from `proc`, such as "/proc", parents first. The caller frees the array. NULL if the
 * folder cannot be read, or memory ran out. */
pid_t *descendants_list(const char *proc, pid_t ancestor, size_t *out_count);

#endif
