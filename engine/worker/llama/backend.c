#include "engine/worker/llama/backend.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <llama.h>
#include <stdlib.h>
#include <string.h>

#include "engine/process/log_clues.h"
#include "engine/process/pci.h"
#include "engine/worker/llama/guard.h"
#include "engine/worker/llama/pool_level.h"
#include "engine/worker/process/driver_watch.h"

static const struct backend_names {
    const char *registry, *title, *library;
} names[ENGINE_BACKEND_COUNT] = {
    [ENGINE_BACKEND_AUTO] = {"", "auto", "auto"},
    [ENGINE_BACKEND_HIP] = {"ROCm", "HIP", "hip"},
    [ENGINE_BACKEND_VULKAN] = {"Vulkan", "Vulkan", "vulkan"},
    [ENGINE_BACKEND_CUDA] = {"CUDA", "CUDA", "cuda"},
    [ENGINE_BACKEND_CPU] = {"CPU", "CPU", "cpu"},
};

struct library_search {
    char best_path[PATH_MAX];
    int best_score;
    struct fault obstacle; /* why a library of the right name could not be opened */
};

/* A library that has variants scores each for this machine, with 0 for one that cannot run. */
static void consider(const char *path, struct library_search *search)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        const char *error = dlerror();
        if (search->obstacle.kind != FAULT_NO_ROOM)
            fault_set(&search->obstacle,
                      log_clues_say_no_room(error) ? FAULT_NO_ROOM : FAULT_ENGINE, "%s", error);
        return;
    }
    int (*score_of)(void) = (int (*)(void))dlsym(library, "ggml_backend_score");
    int score = score_of ? score_of() : 1;
    if (score > search->best_score) {
        search->best_score = score;
        COPY_TEXT(search->best_path, path);
    }
    /* A GPU's library has no score, and its runtime is slow to load and unsafe to unload. */
    if (score_of)
        dlclose(library);
}

static void search_folder(const char *folder, const struct backend_names *backend,
                          struct library_search *search)
{
    char pattern[32];
    (void)snprintf(pattern, sizeof pattern, "libggml-%s*.so", backend->library);
    DIR *entries = opendir(folder);
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        char path[PATH_MAX];
        if (!fnmatch(pattern, entry->d_name, 0) &&
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) < (int)sizeof path)
            consider(path, search);
    }
    closedir(entries);
}

/* ggml's own search loads every backend that it finds, so its usual places are tried first. */
static void search_beside_ggml(const struct backend_names *backend, struct library_search *search)
{
    char versioned[32];
    const char *version = ggml_version();
    (void)snprintf(versioned, sizeof versioned, "ggml/backends%.*s", (int)strcspn(version, "."),
                   version);
    const char *const places[] = {versioned, "ggml", ".", "../bin"};
    Dl_info ggml;
    char library[PATH_MAX];
    if (!dladdr((void *)ggml_backend_load, &ggml) || !realpath(ggml.dli_fname, library))
        return;
    const char *parent = dirname(library);
    for (size_t i = 0; i < COUNT_OF(places) && !search->best_score; i++) {
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof folder, "%s/%s", parent, places[i]) < (int)sizeof folder)
            search_folder(folder, backend, search);
    }
}

/* Loads the library at `path`, or with "" whatever ggml finds. */
static void load_library(void *path)
{
    if (*(const char *)path)
        ggml_backend_load(path);
    else
        ggml_backend_load_all();
}

static const char *named_folder(void)
{
    const char *folder = getenv("ROOMD_BACKEND_DIR");
    return folder && *folder ? folder : NULL;
}

static void find_library(const struct backend_names *backend, struct library_search *search)
{
    const char *folder = named_folder();
    const char *added = getenv("GGML_BACKEND_PATH"); /* ggml's own name for one more backend */
    char name[32];
    (void)snprintf(name, sizeof name, "libggml-%s.so", backend->library);
    if (added && strstr(added, name))
        consider(added, search);
    else if (folder)
        search_folder(folder, backend, search);
    else
        search_beside_ggml(backend, search);
}

void backend_link_hip(void)
{
    struct library_search search = {0};
    find_library(&names[ENGINE_BACKEND_HIP], &search);
}

static ggml_backend_reg_t load_backend(const struct backend_names *backend, struct fault *fault)
{
    const char *title = backend->title;
    ggml_backend_reg_t registry = ggml_backend_reg_by_name(backend->registry);
    if (registry)
        return registry;
    struct library_search search = {0};
    find_library(backend, &search);
    if (search.obstacle.kind == FAULT_NO_ROOM || (search.obstacle.kind && !search.best_score)) {
        fault_set(fault, search.obstacle.kind, "the %s backend does not load: %s", title,
                  search.obstacle.message);
        return NULL;
    }
    bool ask_ggml = !named_folder() && backend == &names[ENGINE_BACKEND_CPU];
    if ((search.best_score || ask_ggml) && guard_run(load_library, search.best_path, fault) < 0)
        return NULL;
    registry = ggml_backend_reg_by_name(backend->registry);
    if (!registry && search.best_score)
        fault_set(fault, FAULT_ENGINE, "the %s backend finds no usable driver", title);
    else if (!registry)
        fault_set(fault, FAULT_ENGINE, "the runtime has no %s backend", title);
    return registry;
}

ggml_backend_reg_t backend_load_rpc(struct fault *fault)
{
    return load_backend(&(struct backend_names){"RPC", "RPC", "rpc"}, fault);
}

void backend_describe(ggml_backend_dev_t device, struct engine_device *out)
{
    struct ggml_backend_dev_props props = {0};
    ggml_backend_dev_get_props(device, &props);
    const char *id = props.device_id ? props.device_id : "";
    (void)snprintf(out->pci, sizeof out->pci, "%.*s", (int)strcspn(id, "-"), id);
    COPY_TEXT(out->name, props.description);
    struct pci_gpu gpu;
    bool strix_halo = pci_read_gpu(PCI_DEVICES_FOLDER, out->pci, &gpu) && gpu.strix_halo;
    COPY_TEXT(out->architecture, strix_halo || strcasestr(out->name, "gfx1151") ? "gfx1151" : "");
    out->integrated = *out->architecture || props.type == GGML_BACKEND_DEVICE_TYPE_IGPU;
}

/* 0 rules it out. A backend that gives no address can only be trusted with a single device. */
static int rank(const struct engine_device *device, const char *pci, size_t device_count)
{
    bool software = engine_device_is_software(device->name);
    if (*pci)
        return *device->pci ? !strcasecmp(device->pci, pci) : device_count == 1 && !software;
    if (software)
        return 1;
    if (*device->architecture)
        return 4;
    return device->integrated ? 2 : 3;
}

static ggml_backend_dev_t choose_device(ggml_backend_reg_t registry, const char *pci)
{
    ggml_backend_dev_t best = NULL;
    int best_rank = 0;
    size_t count = ggml_backend_reg_dev_count(registry);
    for (size_t i = 0; i < count; i++) {
        ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, i);
        struct engine_device about;
        backend_describe(device, &about);
        int device_rank = rank(&about, pci, count);
        if (device_rank > best_rank) {
            best = device;
            best_rank = device_rank;
        }
    }
    return best;
}

ggml_backend_dev_t backend_find(enum engine_backend backend, const char *pci, struct fault *fault)
{
    driver_watch_start();
    ggml_backend_reg_t registry = load_backend(&names[ENGINE_BACKEND_CPU], fault);
    if (registry)
        registry = load_backend(&names[backend], fault);
    if (!registry)
        return NULL;
    llama_backend_init();
    ggml_backend_dev_t device = choose_device(registry, backend == ENGINE_BACKEND_CPU ? "" : pci);
    if (!device) {
        fault_set(fault, FAULT_ENGINE, "the %s backend finds no GPU%s%s", names[backend].title,
                  *pci ? " at " : "", pci);
        return NULL;
    }
    if (backend != ENGINE_BACKEND_CPU)
        pool_level_tell_at_crash(device);
    return device;
}

/* HIP builds from b10040 to September 2026 let an APU read a batch's inputs in place, where the
 * next batch overwrites them. No version tells those builds apart, but this does. */
static bool mixes_up_answers(ggml_backend_dev_t device)
{
    ggml_backend_buffer_type_t host_buffers = ggml_backend_dev_host_buffer_type(device);
    return host_buffers && ggml_backend_dev_supports_buft(device, host_buffers);
}

int backend_check(enum engine_backend backend, ggml_backend_dev_t device, struct fault *fault)
{
    if (backend == ENGINE_BACKEND_HIP && mixes_up_answers(device))
        return fault_set(fault, FAULT_ENGINE,
                         "this build of the HIP backend can give one client another's answer: "
                         "update llama.cpp to one from after 8 September 2026");
    return 0;
}

ggml_backend_dev_t backend_open(enum engine_backend backend, const char *pci, struct fault *fault)
{
    ggml_backend_dev_t device = backend_find(backend, pci, fault);
    return device && backend_check(backend, device, fault) == 0 ? device : NULL;
}
