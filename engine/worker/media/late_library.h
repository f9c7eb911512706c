/* The libraries that decode media are opened only with a projector. They bring 50 others along,
 * which would add 20 ms to the start of every engine. */
#ifndef ENGINE_WORKER_MEDIA_LATE_LIBRARY_H
#define ENGINE_WORKER_MEDIA_LATE_LIBRARY_H

#include <stddef.h>

#include "base/fault.h"

/* A member with the name and the type that the library's header gives a function. */
#define LATE_FUNCTION(name) __typeof__ (&(name))(name)

struct late_symbol {
    const char *name;
    void **out;
};

#define LATE_SYMBOL(api, name) ((struct late_symbol){#name, (void **)&(api).name})

/* FAULT_BAD_FILE unless every symbol is found. */
int late_library_open(const char *soname, const struct late_symbol *symbols, size_t count,
                      struct fault *fault);

#endif
