#include "admission/catalog/catalog.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "admission/catalog/spelling.h"
#include "base/account.h"
#include "base/log.h"
#include "base/thread.h"

enum {
    SCAN_LATE_AFTER_S = 1
};

struct catalog {
    atomic_int references; /* its owner's, and one for each thread that scans */
    /* The first counts the refreshes that have ended, from 1. While they are equal, one is late. */
    atomic_uint_least64_t round, late_round;
    struct config *config;
    struct engine_device device;

    /* Held for a whole scan, and to change anything below. */
    struct disk_lock scan_lock;
    struct file_stamps folders;
    struct buf warnings; /* of the last scan */

    /* Never held across a disk access. Either lock is enough to read the index. */
    pthread_mutex_t index_lock;
    struct index index;
};

static void log_new_warnings(const char *lines, const char *old_lines)
{
    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
        if (!memmem(old_lines, strlen(old_lines), lines, (size_t)(end + 1 - lines)))
            log_warn("%.*s", (int)(end - lines), lines);
}

static void swap_buffers(struct buf *one, struct buf *other)
{
    struct buf kept = *one;
    *one = *other;
    *other = kept;
}

static int rescan(struct catalog *catalog, struct fault *fault)
{
    struct scan scan = {0};
    struct index index = {0};
    int result = scan_folders(&scan, &catalog->config->models, fault);
    if (result == 0)
        result = index_build(&index, &scan, catalog->config, &catalog->index, fault);
    if (result == 0) {
        pthread_mutex_lock(&catalog->index_lock);
        struct index old_index = catalog->index;
        catalog->index = index;
        pthread_mutex_unlock(&catalog->index_lock);
        index = old_index;

        if (!kept_ids_equal(&catalog->index.kept, &old_index.kept))
            kept_ids_write(&catalog->index.kept, catalog->config->state_dir);
        log_new_warnings(buf_text(&scan.warnings), buf_text(&catalog->warnings));
        swap_buffers(&catalog->warnings, &scan.warnings);
        swap_buffers(&catalog->folders.records, &scan.folders.records);
    }
    index_free(&index);
    scan_free(&scan);
    return result;
}

static int refresh(struct catalog *catalog, struct fault *fault)
{
    if (disk_lock_take(&catalog->scan_lock, catalog->config, fault) < 0)
        return -1;
    int result = file_stamps_unchanged(&catalog->folders) ? 0 : rescan(catalog, fault);
    catalog->round++;
    disk_lock_release(&catalog->scan_lock);
    return result;
}

static void *refresh_apart(void *catalog)
{
    struct fault fault;
    (void)refresh(catalog, &fault);
    catalog_free(catalog);
    return NULL;
}

/* For a caller that can do with the last scan, and so need not hang with another model's disk. */
static void refresh_unless_late(struct catalog *catalog)
{
    uint64_t round = catalog->round;
    if (catalog->late_round == round)
        return;
    pthread_t thread;
    catalog->references++;
    if (thread_start(&thread, "scan", 0, refresh_apart, catalog) != 0) {
        catalog->references--;
        return;
    }
    if (!thread_join_within(thread, SCAN_LATE_AFTER_S))
        catalog->late_round = round;
}

void catalog_always_wait(void)
{
    disk_lock_exempt_thread();
}

struct catalog *catalog_create(struct config *config, const struct engine_device *device,
                               struct fault *fault)
{
    struct catalog *catalog = malloc(sizeof *catalog);
    if (!catalog) {
        fault_no_memory(fault);
        return NULL;
    }
    *catalog = (struct catalog){.references = 1,
                                .round = 1,
                                .config = config_ref(config),
                                .device = *device,
                                .scan_lock.mutex = PTHREAD_MUTEX_INITIALIZER,
                                .index_lock = PTHREAD_MUTEX_INITIALIZER};
    kept_ids_read(&catalog->index.kept, config->state_dir);
    if (refresh(catalog, fault) == 0)
        return catalog;
    catalog_free(catalog);
    return NULL;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog || --catalog->references > 0)
        return;
    index_free(&catalog->index);
    file_stamps_clear(&catalog->folders);
    buf_free(&catalog->warnings);
    config_unref(catalog->config);
    free(catalog);
}

/* A reference to the model that a setting names by its id. */
static struct catalog_model *find_by_id(struct catalog *catalog, const char *name,
                                        struct fault *fault)
{
    pthread_mutex_lock(&catalog->index_lock);
    const struct index_entry *entry = spelling_resolve(&catalog->index, name, fault);
    struct catalog_model *model = NULL;
    if (entry && !*entry->model->path)
        fault_set(fault, FAULT_BAD_FILE, "'%s' is an external engine, not a GGUF file", name);
    else if (entry)
        model = catalog_model_ref(entry->model);
    pthread_mutex_unlock(&catalog->index_lock);
    return model;
}

/* The files that a model's settings name. A name that is not an absolute path is a model's id. */
static struct engine_files files_named(const struct catalog_model *model)
{
    const struct model_settings *settings = model->settings;
    struct engine_files list = {{{.role = ENGINE_FILE_WEIGHTS, .path = model->path}}, 1};
    if (*settings->draft_model && strcmp(settings->speculation, "off") != 0)
        list.items[list.count++] =
            (struct engine_file){.role = ENGINE_FILE_DRAFT, .path = settings->draft_model};
    if (*settings->mmproj == '/' && !settings->command.count)
        list.items[list.count++] =
            (struct engine_file){.role = ENGINE_FILE_PROJECTOR, .path = settings->mmproj};
    for (char **adapter = settings->lora.items; *adapter; adapter++) {
        char *rest = NULL;
        double scale = strtod(*adapter, &rest);
        list.items[list.count++] = (struct engine_file){ENGINE_FILE_ADAPTER, rest + 1, scale};
    }
    return list;
}

static struct model_spec *validate(struct catalog *catalog, struct catalog_model *model,
                                   struct fault *fault)
{
    struct engine_files list = files_named(model);
    struct catalog_model *owners[ENGINE_FILES_MAX] = {0}; /* of the paths that ids stand for */
    bool found = true;
    for (size_t i = 1; found && i < list.count; i++) {
        struct engine_file *file = &list.items[i];
        if (*file->path == '/')
            continue;
        owners[i] = find_by_id(catalog, file->path, fault);
        found = owners[i] != NULL;
        if (found)
            file->path = owners[i]->path;
        else
            fault_set(fault, FAULT_BAD_FILE, "%s: %s", engine_file_role_name(file->role),
                      fault->message);
    }
    struct model_spec *spec =
        found ? catalog_model_validate(model, &list, catalog->config, &catalog->device, fault)
              : NULL;
    for (size_t i = 1; i < list.count; i++)
        catalog_model_unref(owners[i]);
    return spec;
}

/* Why a new scan could give another answer. */
enum doubt {
    DOUBT_NONE,
    DOUBT_SPELLING, /* a new model may have the very name */
    DOUBT_FILES,
};

static struct model_spec *look_up(struct catalog *catalog, const char *name, enum doubt *out_doubt,
                                  struct fault *fault)
{
    pthread_mutex_lock(&catalog->index_lock);
    const struct index_entry *entry = spelling_resolve(&catalog->index, name, fault);
    struct catalog_model *model = entry ? catalog_model_ref(entry->model) : NULL;
    uint64_t revision_stamp = entry ? entry->revision_stamp : 0;
    bool is_exact = entry && strcasecmp(entry->name, name) == 0;
    pthread_mutex_unlock(&catalog->index_lock);
    *out_doubt = DOUBT_FILES;
    if (!model)
        return NULL;

    struct model_spec *spec = validate(catalog, model, fault);
    if (!spec && fault->kind == FAULT_QUEUE_FULL) {
        *out_doubt = DOUBT_NONE;
        catalog_model_unref(model);
        return NULL;
    }
    struct stat status;
    bool is_gone = !spec && (*model->settings->draft_model || !file_stamp(model->path, &status));
    bool is_revised =
        *model->revision_path && file_stamp(model->revision_path, &status) != revision_stamp;
    if (!is_gone && !is_revised)
        *out_doubt = is_exact ? DOUBT_NONE : DOUBT_SPELLING;
    catalog_model_unref(model);
    return spec;
}

static struct model_spec *find(struct catalog *catalog, const char *name, struct fault *fault)
{
    enum doubt doubt = DOUBT_NONE;
    struct model_spec *spec = look_up(catalog, name, &doubt, fault);
    if (doubt == DOUBT_SPELLING)
        refresh_unless_late(catalog);
    else if (doubt == DOUBT_NONE || refresh(catalog, fault) < 0)
        return spec;
    model_spec_unref(spec);
    return look_up(catalog, name, &doubt, fault);
}

struct model_spec *catalog_find(struct catalog *catalog, const char *name, struct fault *fault)
{
    struct account_share *share = account_enter(NULL);
    struct model_spec *spec = find(catalog, name, fault);
    account_enter(share);
    return spec;
}

/* A reference to each model, in an array to free. */
static struct catalog_model **take_models(struct catalog *catalog, size_t *out_count)
{
    pthread_mutex_lock(&catalog->index_lock);
    const struct index *index = &catalog->index;
    struct catalog_model **models =
        (struct catalog_model **)calloc(index->count + 1, sizeof(struct catalog_model *));
    *out_count = 0;
    for (size_t i = 0; models && i < index->count; i++)
        if (index->entries[i].name == index->entries[i].model->id)
            models[(*out_count)++] = catalog_model_ref(index->entries[i].model);
    pthread_mutex_unlock(&catalog->index_lock);
    return models;
}

static int list_all(struct catalog *catalog, struct catalog_entry **out, size_t *out_count,
                    struct fault *fault)
{
    if (refresh(catalog, fault) < 0)
        return -1;
    size_t count = 0;
    struct catalog_model **models = take_models(catalog, &count);
    if (!models)
        return fault_no_memory(fault);
    struct catalog_entry *entries = calloc(count + 1, sizeof *entries);
    int result = entries ? 0 : fault_no_memory(fault);
    for (size_t i = 0; i < count; i++) {
        if (!entries || result < 0) {
            catalog_model_unref(models[i]);
            continue;
        }
        struct fault damage;
        entries[i] = (struct catalog_entry){.spec = validate(catalog, models[i], &damage),
                                            .path = models[i]->path,
                                            .settings = models[i]->settings,
                                            .is_ollamas = models[i]->is_ollamas,
                                            .owner = models[i]};
        COPY_TEXT(entries[i].id, models[i]->id);
        if (!entries[i].spec && damage.kind == FAULT_QUEUE_FULL)
            result = fault_set(fault, damage.kind, "%s", damage.message);
    }
    free((void *)models);
    if (result < 0) {
        catalog_list_free(entries, entries ? count : 0);
        return -1;
    }
    *out = entries;
    *out_count = count;
    return 0;
}

int catalog_list(struct catalog *catalog, struct catalog_entry **out, size_t *out_count,
                 struct fault *fault)
{
    struct account_share *share = account_enter(NULL);
    int result = list_all(catalog, out, out_count, fault);
    account_enter(share);
    return result;
}

void catalog_entry_release(const struct catalog_entry *entry)
{
    model_spec_unref(entry->spec);
    catalog_model_unref(entry->owner);
}

void catalog_list_free(struct catalog_entry *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        catalog_entry_release(&entries[i]);
    free(entries);
}

int catalog_identify(struct catalog *catalog, const char *name, char out_id[MODEL_ID_BYTES],
                     bool *out_exact, struct fault *fault)
{
    pthread_mutex_lock(&catalog->index_lock);
    const struct index_entry *entry = spelling_resolve(&catalog->index, name, fault);
    if (entry) {
        (void)snprintf(out_id, MODEL_ID_BYTES, "%s", entry->model->id);
        *out_exact = strcasecmp(entry->name, name) == 0;
    }
    pthread_mutex_unlock(&catalog->index_lock);
    return entry ? 0 : -1;
}

void catalog_visit(struct catalog *catalog,
                   void (*visit)(void *owner, const char *id, const struct model_settings *),
                   void *owner)
{
    pthread_mutex_lock(&catalog->index_lock);
    for (size_t i = 0; i < catalog->index.count; i++) {
        const struct index_entry *entry = &catalog->index.entries[i];
        if (entry->name == entry->model->id)
            visit(owner, entry->name, entry->model->settings);
    }
    pthread_mutex_unlock(&catalog->index_lock);
}
