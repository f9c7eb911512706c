/* Why something failed, in words for the user. Functions that take a fault return 0, or fill it
 * and return -1. */
#ifndef BASE_FAULT_H
#define BASE_FAULT_H

#include "base/util.h"

enum fault_kind {
    FAULT_NONE,
    FAULT_INVALID,        /* the input is wrong */
    FAULT_TOO_LONG,       /* the input is well formed but passes the context */
    FAULT_TOO_LARGE,      /* the input passes a size limit */
    FAULT_NOT_FOUND,      /* nothing has that name */
    FAULT_BAD_FILE,       /* a file that the work needs is damaged or unreadable */
    FAULT_QUEUE_FULL,     /* a queue is at its limit */
    FAULT_NO_ROOM,        /* the work does not fit in the budget */
    FAULT_BUDGET_UNKNOWN, /* no usable counter covers the work */
    FAULT_NO_MEMORY,      /* a small allocation of our own failed */
    FAULT_ENGINE,         /* a child process failed */
    FAULT_TIMEOUT,        /* a child process stopped making progress */
    FAULT_STOPPING,       /* the program is shutting down */
    FAULT_CANCELLED,      /* the caller left */
    FAULT_SYSTEM,         /* a system call failed */
    FAULT_KIND_COUNT
};

struct fault {
    enum fault_kind kind;
    char param[96];     /* the field at fault, or "" */
    char message[1024]; /* always valid UTF-8 */
};

/* All return -1. Arguments may point into the fault itself, to add context to a message. */
int fault_set(struct fault *fault, enum fault_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);
/* FAULT_INVALID about the field `param`. */
int fault_invalid(struct fault *fault, const char *param, const char *format, ...)
    PRINTF_LIKE(3, 4);
int fault_no_memory(struct fault *fault);

#endif
