#include "admission/catalog/spec.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    DRY_RUN_COVERED_CELLS = 1 << 20,
    DRY_RUN_BYTES_PER_CELL = 64,
    AUTO_CONTEXT_MAX = 32768,
    UNTRAINED_CONTEXT = 4096, /* for a file that gives no length */
};

struct owned_spec {
    struct model_spec spec; /* first, so that its pointer is ours too */
    atomic_uint references;
    struct config *config;
    struct model_spec *original; /* that a what-if borrows its texts and settings from */
    struct engine_command command;
    char pci[PCI_ADDRESS_BYTES];
    char path[]; /* and then the draft model's */
};

void model_files_add(struct model_files *files, const struct stat *status, int64_t tensor_bytes)
{
    /* Not st_dev, which a reboot may change, nor st_ctim, which a chmod does. */
    const uint64_t facts[] = {status->st_ino, status->st_size, status->st_mtim.tv_sec,
                              status->st_mtim.tv_nsec};
    files->identity = XXH3_64bits_withSeed(facts, sizeof facts, files->identity);
    files->tensor_bytes += tensor_bytes;
    files->file_bytes += status->st_size;
    files->modified_s = MAX(files->modified_s, status->st_mtim.tv_sec);
}

static struct engine_options options_of(const struct model_settings *settings,
                                        const struct model_info *info)
{
    int32_t trained_context = info->trained_context;
    int32_t context = settings->context;
    if (!context)
        context = trained_context ? MIN(trained_context, AUTO_CONTEXT_MAX) : UNTRAINED_CONTEXT;
    return (struct engine_options){
        .context = context,
        .min_context = settings->min_context < context ? settings->min_context : 0,
        .parallel = settings->parallel,
        .kv_per_slot = strcmp(settings->kv_layout, "split") == 0,
        .kv_type = settings->kv_type,
        .batch_size = settings->batch_size,
        .ubatch_size = settings->ubatch_size,
        .threads = settings->threads,
        .threads_batch = settings->threads_batch,
        .flash_attention = settings->flash_attention,
        .rope_scaling = settings->rope_scaling,
        .rope_freq_base = settings->rope_freq_base,
        .rope_freq_scale = settings->rope_freq_scale,
        .yarn_orig_context = settings->yarn_orig_context,
        .pooling = model_info_pooling(info, settings->pooling),
        .max_draft = strcmp(settings->speculation, "off") ? settings->max_draft : 0,
        .sampling = {.temperature = settings->temperature,
                     .top_k = settings->top_k,
                     .top_p = settings->top_p,
                     .min_p = settings->min_p,
                     .repeat_penalty = settings->repeat_penalty,
                     .repeat_last_n = settings->repeat_last_n,
                     .presence_penalty = settings->presence_penalty,
                     .frequency_penalty = settings->frequency_penalty},
    };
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
    if (!settings->context)
        owned->spec.options.context = CONTEXT_UNKNOWN;
}

static uint64_t mix_text(uint64_t key, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text) + 1, key);
}

static uint64_t mix_list(uint64_t key, const struct text_list *list)
{
    for (char **item = list->items; *item; item++)
        key = mix_text(key, *item);
    return key;
}

/* What a dry run depends on. */
static uint64_t mix_options(uint64_t key, const struct engine_options *options, const char *runtime)
{
    const double numbers[] = {
        options->direct_io,         options->backend,        options->context,
        options->min_context,       options->parallel,       options->kv_per_slot,
        options->batch_size,        options->ubatch_size,    options->threads,
        options->threads_batch,     options->rope_freq_base, options->rope_freq_scale,
        options->yarn_orig_context, options->max_draft};
    const char *const texts[] = {runtime,          options->path,         options->pci,
                                 options->kv_type, options->rope_scaling, options->flash_attention,
                                 options->pooling};
    key = XXH3_64bits_withSeed(numbers, sizeof numbers, key);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        key = mix_text(key, texts[i]);
    return key;
}

/* An external engine may take minutes to start, so settings that do not reach it stay out. */
static uint64_t key_of(const struct model_spec *spec, uint64_t identity, const char *runtime)
{
    const struct engine_options *options = &spec->options;
    const struct model_settings *settings = spec->settings;
    uint64_t key = mix_list(mix_list(identity, &settings->environment), &settings->peers);
    if (!settings_declare_need(settings))
        key = mix_options(key, options, runtime);
    if (spec->command) {
        const int64_t numbers[] = {settings->device_bytes, settings->host_bytes, options->context};
        return XXH3_64bits_withSeed(numbers, sizeof numbers, mix_list(key, &settings->command));
    }
    key = mix_text(key, options->saving.state_dir ? "saves" : "");
    return XXH3_64bits_withSeed(&options->sampling, sizeof options->sampling, key);
}

/* Only what changes the bytes of a saved state: it outlasts a new context, path or tuning. */
static struct engine_saving saving_of(const struct engine_options *options,
                                      const struct config *config, uint64_t identity,
                                      const char *runtime)
{
    const double numbers[] = {options->backend, options->kv_per_slot ? options->parallel : 0,
                              options->rope_freq_base, options->rope_freq_scale,
                              options->yarn_orig_context};
    const char *const texts[] = {runtime, options->kv_type, options->rope_scaling,
                                 options->flash_attention};
    uint64_t key = XXH3_64bits_withSeed(numbers, sizeof numbers, identity);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        key = mix_text(key, texts[i]);
    return (struct engine_saving){config->state_dir, key, config->save_quota_bytes,
                                  config->save_timeout_ms};
}

/* The page cache makes a swap back quick. But on an APU, a large model's copy there only competes
 * with the GPU's for the same RAM. */
static bool reads_directly(const struct model_settings *settings,
                           const struct engine_device *device, int64_t tensor_bytes)
{
    if (strcmp(settings->load_mode, "auto") != 0)
        return strcmp(settings->load_mode, "direct") == 0;
    return device->backend == ENGINE_BACKEND_HIP && device->integrated &&
           tensor_bytes > sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4;
}

struct model_spec *spec_create(const char *id, const struct model_files *files,
                               struct config *config, const struct model_settings *settings,
                               const struct engine_device *device, struct fault *fault)
{
    size_t path_bytes = strlen(files->path) + 1;
    size_t draft_bytes = strlen(files->draft_path) + 1;
    struct owned_spec *owned = calloc(1, sizeof *owned + path_bytes + draft_bytes);
    if (!owned) {
        fault_no_memory(fault);
        return NULL;
    }
    owned->references = 1;
    owned->config = config_ref(config);
    COPY_TEXT(owned->pci, device->pci);
    struct model_spec *spec = &owned->spec;
    COPY_TEXT(spec->id, id);
    spec->settings = settings;
    spec->generation = config->generation;
    spec->options = options_of(settings, &files->info);
    spec->options.path = memcpy(owned->path, files->path, path_bytes);
    if (*files->draft_path)
        spec->options.draft_path = memcpy(owned->path + path_bytes, files->draft_path, draft_bytes);
    spec->options.backend = device->backend;
    spec->options.pci = owned->pci;
    spec->options.direct_io = reads_directly(settings, device, files->tensor_bytes);
    if (settings->save_conversations && config->save_quota_bytes)
        spec->options.saving =
            saving_of(&spec->options, config, mix_list(files->identity, &settings->environment),
                      device->runtime);
    spec->tensor_bytes = files->tensor_bytes;
    spec->info = files->info;
    spec->created_s = files->modified_s;
    spec->dry_run = device->dry_run;
    /* A dry run really allocates a record for each cell. The usual ceiling covers most contexts. */
    int64_t cells =
        (int64_t)spec->options.context * (spec->options.kv_per_slot ? settings->parallel : 1);
    spec->dry_run.host_bytes += MAX(cells - DRY_RUN_COVERED_CELLS, 0) * DRY_RUN_BYTES_PER_CELL;
    if (settings->command.count)
        add_command(owned, settings);
    spec->key = key_of(spec, files->identity ^ files->draft_identity, device->runtime);
    return spec;
}

struct model_spec *model_spec_what_if(struct model_spec *spec, int32_t context, struct fault *fault)
{
    if (context == spec->options.context && !spec->options.min_context)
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
    owned->spec.options.context = context;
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
    model_spec_unref(owned->original);
    free(owned);
}
