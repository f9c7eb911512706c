#include "config/config.h"

#include <libgen.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "config/conflicts.h"
#include "config/source.h"
#include "config/value.h"

struct owned_config {
    struct config config; /* first, so that its pointer is ours too */
    atomic_uint references;
    struct arena arena;
};

struct config_builder {
    struct config *config;
    struct arena *arena;
    const struct source *source;
    const char *folder; /* of the file */
};

static int apply_defaults(const struct config_builder *builder, struct fault *fault)
{
    struct config *config = builder->config;
    config->file = config->defaults.name = "";
    for (const struct setting *row = settings_table; row < settings_table + settings_count; row++) {
        void *owner = row->scope == SCOPE_DAEMON ? (void *)config : &config->defaults;
        value_clear_list(row, owner);
        if (value_store(row, owner, row->initial, NULL, builder->arena, fault) < 0)
            return -1;
    }
    return 0;
}

/* Daemon settings are applied along with the default model's. */
static int apply_layer(const struct config_builder *builder, const struct layer *layer,
                       struct model_settings *model, struct fault *fault)
{
    for (const struct assignment *at = layer->first; at; at = at->next) {
        const struct setting *setting = at->setting;
        if (setting->scope == SCOPE_DAEMON && model != &builder->config->defaults)
            continue;
        void *owner = setting->scope == SCOPE_DAEMON ? (void *)builder->config : model;
        if (setting->list != LIST_VARIABLES && layer_find(layer, setting->key) == at)
            value_clear_list(setting, owner);
        if (value_store(setting, owner, at->text, at->line ? builder->folder : NULL, builder->arena,
                        fault) < 0)
            return source_blame(builder->source, at, fault);
    }
    return 0;
}

static int apply_sections(const struct config_builder *builder, struct fault *fault)
{
    struct config *config = builder->config;
    const struct source *source = builder->source;
    config->sections = arena_take(builder->arena, source->model_count * sizeof *config->sections);
    if (!config->sections)
        return fault_no_memory(fault);
    for (const struct layer *layer = source->models; layer; layer = layer->next) {
        struct model_settings *model = &config->sections[config->section_count++];
        *model = config->defaults;
        model->name = arena_text(builder->arena, layer->name);
        if (!model->name)
            return fault_no_memory(fault);
        if (apply_layer(builder, layer, model, fault) < 0 ||
            apply_layer(builder, &source->flags, model, fault) < 0)
            return -1;
        /* It would be reported for a server that it does not reach. */
        if (settings_declare_need(model) && !layer_find(layer, "context"))
            model->context = 0;
    }
    return 0;
}

static char *keep_path(const struct config_builder *builder, const char *text, const char *folder,
                       struct fault *fault)
{
    struct buf path = {0};
    char *kept = NULL;
    if (value_resolve_path(text, folder, &path, fault) == 0) {
        kept = arena_text(builder->arena, path.data);
        if (!kept)
            fault_no_memory(fault);
    }
    buf_free(&path);
    return kept;
}

static char *default_state_dir(const struct config_builder *builder, struct fault *fault)
{
    const char *systemd = getenv("STATE_DIRECTORY");
    const char *xdg = getenv("XDG_STATE_HOME");
    if (systemd && *systemd == '/') {
        char *folders = keep_path(builder, systemd, NULL, fault);
        return strsep(&folders, ":"); /* a unit may name several */
    }
    if (xdg && *xdg == '/')
        return keep_path(builder, "roomd", xdg, fault);
    char *folder = keep_path(builder, "~/.local/state/roomd", NULL, fault);
    if (!folder && fault->kind == FAULT_INVALID)
        fault_invalid(fault, "state_dir", "set state_dir: without HOME it has no default");
    return folder;
}

static int read_file(struct config_builder *builder, struct source *source, struct fault *fault)
{
    source->file = builder->config->file = keep_path(builder, source->file, NULL, fault);
    if (!source->file)
        return -1;
    char *copy = arena_text(&source->arena, source->file);
    if (!copy)
        return fault_no_memory(fault);
    builder->folder = dirname(copy);
    return source_read_file(source, fault);
}

static int build(struct owned_config *owned, struct source *source, enum config_action action,
                 struct fault *fault)
{
    struct config *config = &owned->config;
    struct config_builder builder = {.config = config, .arena = &owned->arena, .source = source};
    if (apply_defaults(&builder, fault) < 0)
        return -1;
    if (action == CONFIG_HELP || action == CONFIG_VERSION)
        return 0;
    if ((source->file && read_file(&builder, source, fault) < 0) ||
        apply_layer(&builder, &source->roomd, &config->defaults, fault) < 0 ||
        apply_layer(&builder, &source->flags, &config->defaults, fault) < 0 ||
        apply_sections(&builder, fault) < 0)
        return -1;
    if (!*config->state_dir)
        config->state_dir = default_state_dir(&builder, fault);
    return config->state_dir ? conflicts_check(config, source, fault) : -1;
}

struct config *config_load(int argc, char *const *argv, enum config_action *out_action,
                           struct fault *fault)
{
    struct owned_config *owned = calloc(1, sizeof *owned);
    if (!owned) {
        fault_no_memory(fault);
        return NULL;
    }
    owned->references = 1;
    struct config *config = &owned->config;
    struct source source = {0};
    if (source_read_flags(&source, argc, argv, out_action, fault) < 0 ||
        build(owned, &source, *out_action, fault) < 0) {
        arena_free(&owned->arena);
        free(owned);
        config = NULL;
    }
    arena_free(&source.arena);
    return config;
}

struct config *config_reload(int argc, char *const *argv, const struct config *running,
                             struct buf *out_ignored, struct fault *fault)
{
    enum config_action action;
    struct config *config = config_load(argc, argv, &action, fault);
    if (!config)
        return NULL;
    config->generation = running->generation + 1;
    for (const struct setting *row = settings_table; row < settings_table + settings_count; row++) {
        if (!row->needs_restart || value_is_same(row, config, running))
            continue;
        buf_printf(out_ignored, "%s%s", out_ignored->size_bytes ? ", " : "", row->key);
        if (value_take_from(row, config, running, &((struct owned_config *)config)->arena, fault) <
            0) {
            config_unref(config);
            return NULL;
        }
    }
    return config;
}

struct config *config_ref(struct config *config)
{
    ((struct owned_config *)config)->references++;
    return config;
}

void config_unref(struct config *config)
{
    struct owned_config *owned = (struct owned_config *)config;
    if (!owned || --owned->references)
        return;
    arena_free(&owned->arena);
    free(owned);
}
