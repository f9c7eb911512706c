#include "engine/worker/rocm/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

struct loaded_search {
    const char *prefix;
    const char *path;
};

static int match_loaded(struct dl_phdr_info *info, size_t info_bytes, void *context)
{
    struct loaded_search *search = context;
    (void)info_bytes;
    if (text_starts_with(basename(info->dlpi_name), search->prefix))
        search->path = info->dlpi_name;
    return search->path != NULL;
}

const char *library_loaded_path(const char *prefix)
{
    struct loaded_search search = {.prefix = prefix};
    (void)dl_iterate_phdr(match_loaded, &search);
    return search.path;
}

/* `prefix` is NULL for the loader's own search. Keeps the first error that is about more than the
 * file's absence, such as a missing dependency. */
static void *open_under(const char *prefix, const char *const *sonames,
                        char error[ROCM_REASON_BYTES])
{
    for (; *sonames; sonames++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%s%s%s", prefix ? prefix : "", prefix ? "/lib/" : "",
                       *sonames);
        void *handle = dlopen(path, RTLD_NOW);
        if (handle)
            return handle;
        const char *why = dlerror();
        bool absent = text_starts_with(why, path) && strstr(why, "No such file");
        if (!absent && !error[0])
            (void)snprintf(error, ROCM_REASON_BYTES, "cannot load %s: %s", *sonames, why);
    }
    return NULL;
}

static void *open_library(const char *const *sonames, const char *stem,
                          char out_reason[ROCM_REASON_BYTES])
{
    /* Two ROCm versions must not meet in one process. */
    const char *loaded = library_loaded_path(stem);
    const char *rocm_path = getenv("ROCM_PATH");
    char error[ROCM_REASON_BYTES] = "";
    void *handle = loaded ? dlopen(loaded, RTLD_NOW | RTLD_NOLOAD) : NULL;
    if (!handle && rocm_path && rocm_path[0])
        handle = open_under(rocm_path, sonames, error);
    /* A broken installation is reported, not replaced by some other version. */
    if (!handle && !error[0])
        handle = open_under(NULL, sonames, error);
    if (!handle && !error[0])
        handle = open_under("/opt/rocm", sonames, error);
    if (!handle && error[0])
        memcpy(out_reason, error, sizeof error);
    else if (!handle)
        (void)snprintf(out_reason, ROCM_REASON_BYTES,
                       "%s is not installed (looked in $ROCM_PATH/lib, the library path and "
                       "/opt/rocm/lib)",
                       stem);
    return handle;
}

bool library_load(const char *const *sonames, const struct library_symbol *symbols, size_t count,
                  char out_reason[ROCM_REASON_BYTES])
{
    const char *const *stem = sonames;
    while (stem[1])
        stem++;
    void *handle = open_library(sonames, *stem, out_reason);
    if (!handle)
        return false;
    for (size_t i = 0; i < count; i++) {
        *symbols[i].out = dlsym(handle, symbols[i].name);
        if (!*symbols[i].out) {
            (void)snprintf(out_reason, ROCM_REASON_BYTES, "%s has no function %s", *stem,
                           symbols[i].name);
            return false;
        }
    }
    return true;
}

int64_t library_bytes(uint64_t reported_bytes)
{
    return reported_bytes > SIZE_MAX_BYTES ? -1 : (int64_t)reported_bytes;
}
