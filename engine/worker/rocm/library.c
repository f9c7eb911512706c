#include "engine/worker/rocm/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "engine/worker/llama/backend.h"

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

/* `prefix` is NULL for the loader's own search. Sets `error` if the failure is about more than the
 * file's absence, such as a missing dependency. */
static void *open_under(const char *prefix, const char *soname, char error[ROCM_REASON_BYTES])
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s%s%s", prefix ? prefix : "", prefix ? "/lib/" : "",
                   soname);
    void *handle = dlopen(path, RTLD_NOW);
    if (handle)
        return handle;
    const char *why = dlerror();
    if (!text_starts_with(why, path) || !strstr(why, "No such file"))
        (void)snprintf(error, ROCM_REASON_BYTES, "cannot load %s: %s", soname, why);
    return NULL;
}

/* The newest version in any of the places. A broken one is reported, not replaced by another. */
static void *open_newest(const char *const *prefixes, size_t count, const char *const *sonames,
                         char error[ROCM_REASON_BYTES])
{
    for (; *sonames; sonames++)
        for (size_t i = 0; i < count; i++) {
            void *handle = open_under(prefixes[i], *sonames, error);
            if (handle || error[0])
                return handle;
        }
    return NULL;
}

static void *open_library(const char *const *sonames, const char *stem,
                          char out_reason[ROCM_REASON_BYTES])
{
    static const char *const usual_prefixes[] = {NULL, "/opt/rocm"};
    /* Two ROCm versions must not meet in one process, so the backend's own comes in first. */
    if (!library_loaded_path(stem))
        backend_link_hip();
    const char *loaded = library_loaded_path(stem);
    const char *rocm_path = getenv("ROCM_PATH");
    char error[ROCM_REASON_BYTES] = "";
    void *handle = loaded ? dlopen(loaded, RTLD_NOW | RTLD_NOLOAD) : NULL;
    if (!handle && rocm_path && rocm_path[0])
        handle = open_newest(&rocm_path, 1, sonames, error);
    if (!handle && !error[0])
        handle = open_newest(usual_prefixes, COUNT_OF(usual_prefixes), sonames, error);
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
