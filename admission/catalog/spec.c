#include "admission/catalog/spec.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

#include "admission/catalog/keys.h"
#include "admission/catalog/shapes.h"

enum {
    DRY_RUN_BYTES_PER_TOKEN = 512, /* of a vocabulary */
    DRY_RUN_BYTES_PER_CELL = 64,
    EXTRA_SLACK_BYTES = 256 << 20,
};

struct owned_spec {
    struct model_spec spec; /* first, so that its pointer is ours too */
    atomic_uint references;
    struct config *config;
    struct arena arena;
    struct model_spec *original; /* that a what-if borrows its texts and settings from */
    struct engine_command command;
    struct engine_options smaller[ENGINE_SMALLER_SHAPES_MAX];
    struct engine_options text_only;
    struct engine_device device;
    int64_t memory_bytes;
    char paths[]; /* one after another */
};

void model_files_add(struct model_files *files, size_t index, const char *path,
                     const struct stat *status, int64_t tensor_bytes)
{
    /* Not st_dev, which a reboot may change, nor st_ctim, which a chmod does. */
    const uint64_t facts[] = {status->st_ino, status->st_size, status->st_mtim.tv_sec,
                              status->st_mtim.tv_nsec};
    files->identities[index] = XXH3_64bits_withSeed(facts, sizeof facts, files->identities[index]);
    /* Files on two read-only images can agree in all of those. */
    struct statvfs system;
    if (statvfs(path, &system) == 0)
        files->file_systems =
            XXH3_64bits_withSeed(&system.f_fsid, sizeof system.f_fsid, files->file_systems);
    files->tensor_bytes += tensor_bytes;
    if (files->list.items[index].role == ENGINE_FILE_WEIGHTS) {
        files->file_bytes += status->st_size;
        files->modified_s = MAX(files->modified_s, status->st_mtim.tv_sec);
    }
}

/* The page cache makes a swap back quick. But on an APU, a large model's copy there only competes
 * with the GPU's for the same RAM. */
static bool reads_directly(const struct model_settings *settings, const struct model_files *files,
                           const struct engine_device *device)
{
    if (strcmp(settings->load_mode, "auto") != 0)
        return strcmp(settings->load_mode, "direct") == 0;
    return device->backend == ENGINE_BACKEND_HIP && device->integrated &&
           files->tensor_bytes > sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4;
}

/* Writes them unless `out` is NULL, and returns their size. */
static size_t list_private_paths(const struct config *config, char *out)
{
    char conversations[PATH_MAX + sizeof ENGINE_CONVERSATIONS_FOLDER];
    (void)snprintf(conversations, sizeof conversations, "%s/" ENGINE_CONVERSATIONS_FOLDER,
                   config->state_dir);
    const char *common[] = {conversations, config->api_key_file, config->file,
                            config->defaults.peer_key_file};
    size_t size_bytes = 0;
    for (size_t i = 0; i < COUNT_OF(common) + config->section_count; i++) {
        const char *path =
            i < COUNT_OF(common) ? common[i] : config->sections[i - COUNT_OF(common)].peer_key_file;
        if (*path && out)
            memcpy(out + size_bytes, path, strlen(path) + 1);
        size_bytes += *path ? strlen(path) + 1 : 0;
    }
    return size_bytes;
}

static void set_options(struct owned_spec *owned, const struct model_settings *settings,
                        const struct model_files *files, struct engine_shape shape)
{
    const struct engine_device *device = &owned->device;
    struct engine_options *options = &owned->spec.options;
#define OPTION(type, name, keys, value) options->name = (value);
#include "engine/protocol/options.def"

    /* The spec outlives `files`. */
    options->files = files->list;
    char *end = owned->paths;
    for (size_t i = 0; i < files->list.count; i++) {
        options->files.items[i].path = end;
        end = stpcpy(end, files->list.items[i].path) + 1;
    }
    if (owned->config->sandbox)
        options->sandbox = (struct engine_sandbox){end, list_private_paths(owned->config, end)};
}

static void set_shapes(struct model_spec *spec, const struct shapes *shapes)
{
    spec->options = engine_options_with(spec->options, shapes->items[0]);
    for (size_t i = 1; i < shapes->count; i++)
        spec->options.smaller[spec->options.smaller_count++] = shapes->items[i];
    spec->allowance = shapes->allowance;
    spec->drafts = shapes->drafts;
    /* The shapes were chosen on estimates. */
    spec->extra_limit_bytes = shapes->allowance.bytes / 4 * 5 + EXTRA_SLACK_BYTES;
}

/* A shape with another layout has saved conversations of its own. */
static void set_smaller_options(struct owned_spec *owned, const struct model_files *files)
{
    const struct engine_options *options = &owned->spec.options;
    struct model_spec shaped = owned->spec;
    for (size_t i = 0; i < options->smaller_count; i++) {
        shaped.options = engine_options_with(*options, options->smaller[i]);
        shaped.options.saving.key = key_of_state(&shaped, files, owned->device.runtime);
        owned->smaller[i] = shaped.options;
    }
    owned->spec.smaller = owned->smaller;
}

/* It really allocates the rollback states of two slots, and opens a head's file beside its model.
 */
static void add_drafting_to_dry_run(struct model_spec *spec, const struct engine_device *device)
{
    double state_bytes =
        (double)spec->info.state_values * sizeof(float) * 2 * spec->options.rollback_tokens;
    *(device->backend == ENGINE_BACKEND_CPU ? &spec->dry_run.host_bytes
                                            : &spec->dry_run.device_bytes) +=
        (int64_t)MIN(state_bytes, (double)spec->tensor_bytes);
    if (engine_file_path(&spec->options.files, ENGINE_FILE_HEAD))
        spec->dry_run.host_bytes += (int64_t)spec->info.token_count * DRY_RUN_BYTES_PER_TOKEN;
}

/* It keeps the key of saved conversations: a projector changes no cell of text. */
static void set_text_only_options(struct owned_spec *owned)
{
    struct model_spec *spec = &owned->spec;
    const struct engine_files *all = &spec->options.files;
    if (!engine_file_path(all, ENGINE_FILE_PROJECTOR))
        return;
    owned->text_only = *model_spec_options(spec, model_spec_basic_step(spec));
    struct engine_files *kept = &owned->text_only.files;
    kept->count = 0;
    for (size_t i = 0; i < all->count; i++)
        if (all->items[i].role != ENGINE_FILE_PROJECTOR)
            kept->items[kept->count++] = all->items[i];
    spec->text_only = &owned->text_only;
}

static void add_command(struct owned_spec *owned, const struct model_settings *settings)
{
    owned->command =
        (struct engine_command){.words = (const char *const *)settings->command.items,
                                .declared = {settings->device_bytes, settings->host_bytes},
                                .ready_path = settings->ready_path,
                                .ready_timeout_ms = settings->ready_timeout_ms};
    owned->spec.command = &owned->command;
    owned->spec.options.min_context = 0; /* its command fixes the context */
    if (!settings_declare_need(settings))
        return;
    owned->spec.dry_run = (struct need){0};
    if (settings->context <= 0)
        owned->spec.options.context = CONTEXT_UNKNOWN;
}

struct model_spec *spec_create(const char *id, const struct model_files *files,
                               struct config *config, const struct model_settings *settings,
                               const struct engine_device *device, struct fault *fault)
{
    size_t paths_bytes = list_private_paths(config, NULL);
    for (size_t i = 0; i < files->list.count; i++)
        paths_bytes += strlen(files->list.items[i].path) + 1;
    struct owned_spec *owned = calloc(1, sizeof *owned + paths_bytes);
    if (!owned) {
        fault_no_memory(fault);
        return NULL;
    }
    owned->references = 1;
    owned->config = config_ref(config);
    struct model_spec *spec = &owned->spec;
    COPY_TEXT(spec->id, id);
    spec->settings = settings;
    spec->generation = config->generation;
    owned->device = *device;
    int64_t limit_bytes = config->memory_limit_bytes;
    owned->memory_bytes = device->capacity_bytes;
    if (limit_bytes >= 0 && (!owned->memory_bytes || limit_bytes < owned->memory_bytes))
        owned->memory_bytes = limit_bytes;
    spec->info = files->info;
    struct shapes shapes = shapes_choose(settings, &spec->info, device, owned->memory_bytes);
    set_options(owned, settings, files, shapes.items[0]);
    set_shapes(spec, &shapes);
    if (settings->save_conversations && config->save_quota_bytes)
        spec->options.saving =
            (struct engine_saving){config->state_dir, key_of_state(spec, files, device->runtime),
                                   config->save_quota_bytes, config->save_timeout_ms};
    spec->tensor_bytes = files->tensor_bytes;
    spec->created_s = files->modified_s;
    spec->dry_run = device->dry_run;
    /* A dry run really allocates a record for each cell. The usual ceiling covers most contexts. */
    int64_t cells = engine_shape_cells(shapes.items[0]);
    spec->dry_run.host_bytes += MAX(cells - DRY_RUN_COVERED_CELLS, 0) * DRY_RUN_BYTES_PER_CELL;
    add_drafting_to_dry_run(spec, device);
    if (settings->command.count)
        add_command(owned, settings);
    set_smaller_options(owned, files);
    set_text_only_options(owned);
    spec->key = key_of_load(spec, files, device->runtime);
    return spec;
}

void spec_adopt(struct model_spec *spec, struct arena *arena)
{
    ((struct owned_spec *)spec)->arena = *arena;
    *arena = (struct arena){0};
}

struct model_spec *model_spec_what_if(struct model_spec *spec, int32_t context, struct fault *fault)
{
    if (context == spec->options.context && !spec->options.min_context &&
        (spec->settings->context || !spec->options.smaller_count))
        return model_spec_ref(spec);
    struct owned_spec *owned = calloc(1, sizeof *owned);
    if (!owned) {
        fault_no_memory(fault);
        return NULL;
    }
    owned->references = 1;
    owned->original = model_spec_ref(spec);
    owned->spec = *spec;
    owned->spec.what_if = true;
    struct model_settings settings = *spec->settings;
    settings.context = context;
    const struct owned_spec *original = (struct owned_spec *)spec;
    struct shapes shapes =
        shapes_choose(&settings, &spec->info, &original->device, original->memory_bytes);
    set_shapes(&owned->spec, &shapes);
    for (size_t i = 1; i < shapes.count; i++)
        owned->smaller[i - 1] = engine_options_with(owned->spec.options, shapes.items[i]);
    owned->spec.smaller = owned->smaller;
    owned->spec.options.min_context = 0;
    owned->spec.key = XXH3_64bits_withSeed(&context, sizeof context, spec->key);
    return &owned->spec;
}

struct model_spec *model_spec_ref(struct model_spec *spec)
{
    ((struct owned_spec *)spec)->references++;
    return spec;
}

void model_spec_unref(struct model_spec *spec)
{
    struct owned_spec *owned = (struct owned_spec *)spec;
    if (!owned || --owned->references)
        return;
    config_unref(owned->config);
    arena_free(&owned->arena);
    model_spec_unref(owned->original);
    free(owned);
}
