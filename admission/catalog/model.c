#include "admission/catalog/model.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "admission/catalog/adapter.h"
#include "admission/catalog/file_names.h"
#include "admission/catalog/head_file.h"
#include "admission/catalog/info_reader.h"
#include "admission/catalog/projector.h"
#include "admission/catalog/shapes.h"
#include "admission/catalog/spec.h"

enum {
    PARTS_MAX = 2048
};

struct catalog_model *catalog_model_create(const char *id, const char *path,
                                           const char *revision_path,
                                           const struct model_settings *settings)
{
    struct catalog_model *model =
        malloc(sizeof *model + strlen(id) + strlen(path) + strlen(revision_path) + 3);
    if (!model)
        return NULL;
    *model = (struct catalog_model){
        .settings = settings, .references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    model->id = (char *)(model + 1); /* the three texts follow the struct */
    model->path = stpcpy(model->id, id) + 1;
    model->revision_path = stpcpy(model->path, path) + 1;
    stpcpy(model->revision_path, revision_path);
    return model;
}

struct catalog_model *catalog_model_ref(struct catalog_model *model)
{
    model->references++;
    return model;
}

void catalog_model_unref(struct catalog_model *model)
{
    if (!model || --model->references)
        return;
    model_spec_unref(model->spec);
    file_stamps_clear(&model->files);
    free(model->damage);
    free(model);
}

static int read_part(struct catalog_model *model, const char *path,
                     const struct gguf_visitor *visitor, struct gguf_summary *out,
                     struct model_files *files, size_t index, struct fault *fault)
{
    struct stat status;
    file_stamps_add(&model->files, path, &status);
    enum engine_file_role role = files->list.items[index].role;
    bool is_companion = role == ENGINE_FILE_PROJECTOR || role == ENGINE_FILE_ADAPTER;
    if ((is_companion ? gguf_summarize_companion : gguf_summarize)(path, visitor, out, fault) < 0)
        return -1;
    model_files_add(files, index, path, &status, out->tensor_bytes - out->table_bytes);
    files->table_bytes += out->table_bytes;
    return 0;
}

static int read_other_parts(struct catalog_model *model, int32_t count,
                            const struct gguf_visitor *visitor, struct model_files *files,
                            size_t index, struct fault *fault)
{
    const char *first_path = files->list.items[index].path;
    int stem_bytes = MAX((int)strlen(first_path) - (int)PART_SUFFIX_BYTES, 0);
    for (int32_t number = 1; number <= count; number++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%.*s" PART_SUFFIX_FORMAT, stem_bytes, first_path, number,
                       count);
        if (number == 1 && strcmp(path, first_path) != 0)
            return fault_set(fault, FAULT_BAD_FILE,
                             "'%.800s' is the first of %d parts, so its name must end in "
                             "'" PART_SUFFIX_FORMAT "'",
                             first_path, count, 1, count);
        if (number == 1)
            continue;
        struct gguf_summary part;
        if (read_part(model, path, visitor, &part, files, index, fault) < 0)
            return fault_set(fault, fault->kind, "part %d of %d is missing or damaged: %s", number,
                             count, fault->message);
        if (part.part_index + 1 != number || part.part_count != count)
            return fault_set(fault, FAULT_BAD_FILE,
                             "'%.800s' should be part %d of %d, but holds part %d of %d", path,
                             number, count, part.part_index + 1, part.part_count);
    }
    return 0;
}

static int read_file(struct catalog_model *model, struct model_files *files, size_t index,
                     struct model_info *out, struct fault *fault)
{
    const char *first_path = files->list.items[index].path;
    struct info_reader reader;
    struct gguf_summary first;
    if (read_part(model, first_path, info_reader_begin(&reader), &first, files, index, fault) < 0)
        return -1;
    if (first.part_index != 0)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' holds part %d of %d, not the first",
                         first_path, first.part_index + 1, first.part_count);
    if (first.part_count > PARTS_MAX)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' has %d parts; at most %d are read",
                         first_path, first.part_count, PARTS_MAX);
    if (first.part_count > 1 &&
        read_other_parts(model, first.part_count, info_reader_continue(&reader), files, index,
                         fault) < 0)
        return -1;
    if (info_reader_end(&reader, first_path, out, fault) < 0)
        return -1;
    if (out->is_head)
        return fault_set(fault, FAULT_BAD_FILE,
                         "'%.800s' is a prediction head, not a model: keep it beside its model, "
                         "with 'mtp' in its name, and ask for that",
                         first_path);
    return 0;
}

/* The model can do without it, so it is no part of the least need. `path` must outlast `files`. */
static void add_head(struct catalog_model *model, struct model_files *files, char path[PATH_MAX])
{
    if (files->info.has_head || !shapes_may_draft(model->settings, &files->info) ||
        files->list.count == ENGINE_FILES_MAX ||
        !head_file_find(model->path, &files->info, &model->files, path))
        return;
    struct stat status;
    file_stamp(path, &status);
    files->list.items[files->list.count] =
        (struct engine_file){.role = ENGINE_FILE_HEAD, .path = path};
    model_files_add(files, files->list.count++, path, &status, 0);
    files->info.has_head = true;
}

static bool generates(const struct catalog_model *model, const struct model_files *files)
{
    return strcmp(model_info_pooling(&files->info, model->settings->pooling), "none") == 0;
}

/* libllama would give the first number of an embedding as the score. */
static int check_scorer(const struct catalog_model *model, const struct model_info *info,
                        struct fault *fault)
{
    const struct model_settings *settings = model->settings;
    if (info->has_scorer || settings->command.count ||
        strcmp(model_info_pooling(info, settings->pooling), "rank") != 0)
        return 0;
    return fault_set(fault, FAULT_BAD_FILE,
                     "'%.800s' has no scoring head (cls.output.weight), so it cannot rerank: %s",
                     model->path,
                     strcmp(settings->pooling, "rank") == 0
                         ? "remove 'pooling = rank', or use a file that was converted as a reranker"
                         : "use a file that was converted with its head");
}

static int read_projector(struct catalog_model *model, struct model_files *files, size_t index,
                          struct fault *fault)
{
    const char *path = files->list.items[index].path;
    struct projector_info info = {0};
    struct gguf_visitor visitor = projector_info_visitor(&info);
    struct gguf_summary summary;
    int64_t text_bytes = files->tensor_bytes;
    if (read_part(model, path, &visitor, &summary, files, index, fault) < 0)
        return -1;
    files->tensor_bytes = text_bytes; /* the model can do without it */
    if (!info.modalities || !generates(model, files))
        return fault_set(fault, FAULT_BAD_FILE,
                         "%.800s must be a projector, and its model must generate text", path);
    files->info.modalities |= info.modalities;
    return 0;
}

static int read_adapter(struct catalog_model *model, struct model_files *files, size_t index,
                        struct fault *fault)
{
    const char *path = files->list.items[index].path;
    struct adapter_info info = {0};
    struct gguf_visitor visitor = adapter_info_visitor(&info);
    struct gguf_summary summary;
    if (read_part(model, path, &visitor, &summary, files, index, fault) < 0)
        return -1;
    return adapter_check(&info, path, &files->info, fault);
}

static int read_other_file(struct catalog_model *model, struct model_files *files, size_t index,
                           struct fault *fault)
{
    const struct engine_file *file = &files->list.items[index];
    if (file->role == ENGINE_FILE_PROJECTOR)
        return read_projector(model, files, index, fault);
    if (file->role == ENGINE_FILE_ADAPTER)
        return read_adapter(model, files, index, fault);
    struct model_info info;
    if (read_file(model, files, index, &info, fault) < 0)
        return -1;
    if (strcmp(model_info_pooling(&info, "auto"), "none") != 0)
        return fault_set(fault, FAULT_BAD_FILE, "both %.800s and its target must generate text",
                         file->path);
    return 0;
}

/* The list borrows `found_path`. */
static int read_files(struct catalog_model *model, struct model_files *files,
                      char found_path[PATH_MAX], struct fault *fault)
{
    if (read_file(model, files, 0, &files->info, fault) < 0 ||
        check_scorer(model, &files->info, fault) < 0)
        return -1;
    files->info.file_bytes = files->file_bytes;
    files->info.table_bytes = files->table_bytes;
    if (!strcmp(model->settings->mmproj, "auto") && !model->settings->command.count &&
        generates(model, files) &&
        projector_find(model->path, files->info.embedding_width, &model->files, found_path))
        files->list.items[files->list.count++] =
            (struct engine_file){.role = ENGINE_FILE_PROJECTOR, .path = found_path};
    for (size_t i = 1; i < files->list.count; i++)
        if (read_other_file(model, files, i, fault) < 0)
            return fault_set(fault, fault->kind, "%s: %s",
                             engine_file_role_name(files->list.items[i].role), fault->message);
    return 0;
}

static void judge(struct catalog_model *model, const struct engine_files *list,
                  struct config *config, const struct engine_device *device, struct fault *fault)
{
    file_stamps_clear(&model->files);
    free(model->damage);
    model->damage = NULL;
    struct model_files files = {.list = *list};
    struct model_spec *spec = NULL;
    char projector_path[PATH_MAX];
    /* A declared need takes no plan, and its engine may read formats that ours does not. */
    if (settings_declare_need(model->settings) ||
        read_files(model, &files, projector_path, fault) == 0) {
        char head_path[PATH_MAX];
        add_head(model, &files, head_path);
        spec = spec_create(model->id, &files, config, model->settings, device, fault);
    } else if (fault->kind == FAULT_BAD_FILE) {
        model->damage = strdup(fault->message);
    } else {
        fault->kind = FAULT_BAD_FILE; /* a failed read may pass, so it is not remembered */
    }

    bool is_same = spec && model->spec && spec->key == model->spec->key;
    model_spec_unref(is_same ? spec : model->spec);
    model->spec = is_same ? model->spec : spec;
}

struct model_spec *catalog_model_validate(struct catalog_model *model,
                                          const struct engine_files *list, struct config *config,
                                          const struct engine_device *device, struct fault *fault)
{
    uint64_t paths_hash = 0;
    for (size_t i = 0; i < list->count; i++)
        paths_hash =
            XXH3_64bits_withSeed(list->items[i].path, strlen(list->items[i].path), paths_hash);
    pthread_mutex_lock(&model->lock);
    bool moved = paths_hash != model->paths_hash;
    model->paths_hash = paths_hash;
    if (moved) { /* the key may stay the same, but the spec holds the old paths */
        model_spec_unref(model->spec);
        model->spec = NULL;
    }
    if (!(model->spec || model->damage) || moved || !file_stamps_unchanged(&model->files))
        judge(model, list, config, device, fault);
    else if (model->damage)
        fault_set(fault, FAULT_BAD_FILE, "%s", model->damage);
    struct model_spec *spec = model->spec ? model_spec_ref(model->spec) : NULL;
    pthread_mutex_unlock(&model->lock);
    return spec;
}
