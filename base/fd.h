#ifndef BASE_FD_H
#define BASE_FD_H

#include <unistd.h>

/* Closes a descriptor unless it is -1, and makes it -1. */
static inline void fd_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

#endif
