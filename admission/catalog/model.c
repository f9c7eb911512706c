#include "admission/catalog/model.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "admission/catalog/adapter.h"
#include "admission/catalog/file_names.h"
#include "admission/catalog/head_file.h"
#include "admission/catalog/info_reader.h"
#include "admission/catalog/modelfile.h"
#include "admission/catalog/projector.h"
#include "admission/catalog/shapes.h"
#include "admission/catalog/spec.h"
#include "base/log.h"

enum {
    PARTS_MAX = 2048
};

/* One reading of a model's files. Their list borrows from it. */
struct judging {
    struct model_files files;
    char projector_path[PATH_MAX], head_path[PATH_MAX];
    struct ollama_manifest manifest; /* empty for a plain file */
    const struct modelfile *modelfile;
    struct arena arena; /* has what those two point to */
};

struct catalog_model *catalog_model_create(const char *id, const struct found_file *file,
                                           const struct model_settings *settings)
{
    const char *path = file->path, *revision_path = file->revision_path;
    struct catalog_model *model =
        malloc(sizeof *model + strlen(id) + strlen(path) + strlen(revision_path) + 3);
    if (!model)
        return NULL;
    *model = (struct catalog_model){.is_ollamas = file->is_ollamas,
                                    .settings = settings,
                                    .references = 1,
                                    .lock.mutex = PTHREAD_MUTEX_INITIALIZER};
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
    if (out->is_head && !out->has_head)
        return fault_set(fault, FAULT_BAD_FILE,
                         "'%.800s' is a draft head of a kind that roomd cannot use, not a model",
                         first_path);
    if (out->is_head)
        return fault_set(fault, FAULT_BAD_FILE,
                         "'%.800s' is a prediction head, not a model: keep it beside its model, "
                         "with 'mtp' in its name, and ask for that",
                         first_path);
    return 0;
}

static const char *find_head(struct catalog_model *model, struct judging *judging)
{
    const struct model_info *info = &judging->files.info;
    const char *draft = judging->manifest.draft;
    if (model->is_ollamas)
        return draft && head_file_fits(draft, info) ? draft : NULL;
    return head_file_find(model->path, info, &model->files, judging->head_path) ? judging->head_path
                                                                                : NULL;
}

/* The model can do without it, so it is no part of the least need. */
static void add_head(struct catalog_model *model, struct judging *judging)
{
    struct model_files *files = &judging->files;
    if (files->info.has_head || !shapes_may_draft(model->settings, &files->info) ||
        files->list.count == ENGINE_FILES_MAX)
        return;
    const char *path = find_head(model, judging);
    if (!path)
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

static const char *find_projector(struct catalog_model *model, struct judging *judging)
{
    const char *named = judging->manifest.projector;
    if (strcmp(model->settings->mmproj, "auto") != 0 || model->settings->command.count ||
        !generates(model, &judging->files))
        return NULL;
    if (model->is_ollamas)
        return named && projector_is_sound(named, model->id, &model->files) ? named : NULL;
    bool found = projector_find(model->path, judging->files.info.embedding_width, &model->files,
                                judging->projector_path);
    return found ? judging->projector_path : NULL;
}

static int read_manifest(struct catalog_model *model, struct judging *judging, struct fault *fault)
{
    struct ollama_manifest *manifest = &judging->manifest;
    struct engine_files *list = &judging->files.list;
    if (ollama_manifest_read(model->revision_path, &judging->arena, &model->files, manifest,
                             fault) < 0)
        return -1;
    if (manifest->adapter_count && model->settings->peers.count)
        return fault_set(fault, FAULT_BAD_FILE, "it has an adapter, so it cannot have `peers`");
    if (manifest->adapter_count + model->settings->lora.count > MODEL_ADAPTERS_MAX)
        return fault_set(fault, FAULT_BAD_FILE,
                         "with those of `lora`, it has more than %d adapters", MODEL_ADAPTERS_MAX);
    list->items[0].path = manifest->weights;
    for (size_t i = 0; i < manifest->adapter_count; i++)
        list->items[list->count++] =
            (struct engine_file){ENGINE_FILE_ADAPTER, manifest->adapters[i], 1};
    return 0;
}

/* The header shows the commonest of Ollama's own forms. The others fail when they are planned. */
static int read_modelfile(struct catalog_model *model, struct judging *judging, struct fault *fault)
{
    const struct model_info *info = &judging->files.info;
    if (info->has_encoders || strcmp(info->architecture, "gptoss") == 0)
        return fault_set(fault, FAULT_BAD_FILE, "its blob %s. " OLLAMA_FORM_ADVICE,
                         info->has_encoders ? "has a projector among the weights"
                                            : "has the architecture 'gptoss'");
    judging->modelfile = modelfile_read(&judging->manifest, model->id, model->settings, info,
                                        &judging->arena, &model->files, fault);
    return judging->modelfile ? 0 : -1;
}

static int read_files(struct catalog_model *model, struct judging *judging, struct fault *fault)
{
    struct model_files *files = &judging->files;
    if ((model->is_ollamas && read_manifest(model, judging, fault) < 0) ||
        read_file(model, files, 0, &files->info, fault) < 0 ||
        check_scorer(model, &files->info, fault) < 0 ||
        (model->is_ollamas && read_modelfile(model, judging, fault) < 0))
        return -1;
    files->info.file_bytes = files->file_bytes;
    files->info.table_bytes = files->table_bytes;
    const char *projector = find_projector(model, judging);
    if (projector)
        files->list.items[files->list.count++] =
            (struct engine_file){.role = ENGINE_FILE_PROJECTOR, .path = projector};
    for (size_t i = 1; i < files->list.count; i++)
        if (read_other_file(model, files, i, fault) < 0)
            return fault_set(fault, fault->kind, "%s: %s",
                             engine_file_role_name(files->list.items[i].role), fault->message);
    return 0;
}

static struct model_spec *make_spec(struct catalog_model *model, struct judging *judging,
                                    struct config *config, const struct engine_device *device,
                                    struct fault *fault)
{
    add_head(model, judging);
    const struct modelfile *modelfile = judging->modelfile;
    struct model_spec *spec =
        spec_create(model->id, &judging->files, config,
                    modelfile ? &modelfile->settings : model->settings, device, fault);
    if (spec && modelfile) {
        spec->ollama = modelfile->origin;
        spec_adopt(spec, &judging->arena);
    }
    return spec;
}

/* Someone who comes from Ollama misses the model in the list, and its blob's name tells nothing. */
static void explain_refusal(struct catalog_model *model, struct fault *fault)
{
    fault_set(fault, fault->kind, "the Ollama model '%s' cannot be served: %s", model->id,
              fault->message);
    if (!model->was_refused)
        log_warn("%s", fault->message);
}

static void judge(struct catalog_model *model, const struct engine_files *list,
                  struct config *config, const struct engine_device *device, struct fault *fault)
{
    file_stamps_clear(&model->files);
    free(model->damage);
    model->damage = NULL;
    struct judging judging = {.files.list = *list};
    struct model_spec *spec = NULL;
    /* A declared need takes no plan, and its engine may read formats that ours does not. */
    if (settings_declare_need(model->settings) || read_files(model, &judging, fault) == 0) {
        spec = make_spec(model, &judging, config, device, fault);
    } else {
        if (model->is_ollamas)
            explain_refusal(model, fault);
        if (fault->kind == FAULT_BAD_FILE) /* a failed read may pass, so it is not remembered */
            model->damage = strdup(fault->message);
        fault->kind = FAULT_BAD_FILE;
    }
    model->was_refused = !spec;
    arena_free(&judging.arena);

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
    if (disk_lock_take(&model->lock, config, fault) < 0)
        return NULL;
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
    disk_lock_release(&model->lock);
    return spec;
}
