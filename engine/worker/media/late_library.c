#include "engine/worker/media/late_library.h"

#include <dlfcn.h>

int late_library_open(const char *soname, const struct late_symbol *symbols, size_t count,
                      struct fault *fault)
{
    void *library = dlopen(soname, RTLD_NOW);
    for (size_t i = 0; library && i < count; i++) {
        *symbols[i].out = dlsym(library, symbols[i].name);
        if (!*symbols[i].out)
            library = NULL;
    }
    return library ? 0 : fault_set(fault, FAULT_BAD_FILE, "a library is missing: %s", dlerror());
}
