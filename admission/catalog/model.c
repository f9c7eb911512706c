#include "admission/catalog/model.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "admission/catalog/file_names.h"
#include "admission/catalog/info_reader.h"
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
                     struct model_files *files, struct fault *fault)
{
    struct stat status;
    file_stamps_add(&model->files, path, &status);
    if (gguf_summarize(path, visitor, out, fault) < 0)
        return -1;
    model_files_add(files, &status, out->tensor_bytes);
    return 0;
}

static int read_other_parts(struct catalog_model *model, int32_t count,
                            const struct gguf_visitor *visitor, struct model_files *files,
                            struct fault *fault)
{
    int stem_bytes = MAX((int)strlen(files->path) - (int)PART_SUFFIX_BYTES, 0);
    for (int32_t number = 1; number <= count; number++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%.*s" PART_SUFFIX_FORMAT, stem_bytes, files->path,
                       number, count);
        if (number == 1 && strcmp(path, files->path) != 0)
            return fault_set(fault, FAULT_BAD_FILE,
                             "'%.800s' is the first of %d parts, so its name must end in "
                             "'" PART_SUFFIX_FORMAT "'",
                             files->path, count, 1, count);
        if (number == 1)
            continue;
        struct gguf_summary part;
        if (read_part(model, path, visitor, &part, files, fault) < 0)
            return fault_set(fault, fault->kind, "part %d of %d is missing or damaged: %s", number,
                             count, fault->message);
        if (part.part_index + 1 != number || part.part_count != count)
            return fault_set(fault, FAULT_BAD_FILE,
                             "'%.800s' should be part %d of %d, but holds part %d of %d", path,
                             number, count, part.part_index + 1, part.part_count);
    }
    return 0;
}

static int read_files(struct catalog_model *model, struct model_files *files, struct fault *fault)
{
    struct info_reader reader;
    struct gguf_summary first;
    if (read_part(model, files->path, info_reader_begin(&reader), &first, files, fault) < 0)
        return -1;
    if (first.part_index != 0)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' holds part %d of %d, not the first",
                         files->path, first.part_index + 1, first.part_count);
    if (first.part_count > PARTS_MAX)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' has %d parts; at most %d are read",
                         files->path, first.part_count, PARTS_MAX);
    if ((first.part_count > 1 &&
         read_other_parts(model, first.part_count, info_reader_continue(&reader), files, fault) <
             0) ||
        info_reader_end(&reader, files->path, &files->info, fault) < 0)
        return -1;
    files->info.file_bytes = files->file_bytes;
    return 0;
}

static int read_draft(struct catalog_model *model, struct model_files *files, struct fault *fault)
{
    if (!*files->draft_path)
        return 0;
    struct model_files draft = {.path = files->draft_path, .identity = model->draft_hash};
    if (read_files(model, &draft, fault) < 0)
        return fault_set(fault, fault->kind, "draft_model: %s", fault->message);
    if (strcmp(model_info_pooling(&draft.info, "auto"), "none") != 0)
        return fault_set(fault, FAULT_BAD_FILE,
                         "draft_model %.800s: both it and its target must generate text",
                         draft.path);
    files->draft_identity = draft.identity;
    files->tensor_bytes += draft.tensor_bytes;
    return 0;
}

static void judge(struct catalog_model *model, const char *draft_path, struct config *config,
                  const struct engine_device *device, struct fault *fault)
{
    file_stamps_clear(&model->files);
    free(model->damage);
    model->damage = NULL;
    struct model_files files = {.path = model->path, .draft_path = draft_path};
    struct model_spec *spec = NULL;
    /* A declared need takes no plan, and its engine may read formats that ours does not. */
    if (settings_declare_need(model->settings) ||
        (read_files(model, &files, fault) == 0 && read_draft(model, &files, fault) == 0))
        spec = spec_create(model->id, &files, config, model->settings, device, fault);
    else if (fault->kind == FAULT_BAD_FILE)
        model->damage = strdup(fault->message);
    else
        fault->kind = FAULT_BAD_FILE; /* a failed read may pass, so it is not remembered */

    bool is_same = spec && model->spec && spec->key == model->spec->key;
    model_spec_unref(is_same ? spec : model->spec);
    model->spec = is_same ? model->spec : spec;
}

struct model_spec *catalog_model_validate(struct catalog_model *model, const char *draft_path,
                                          struct config *config, const struct engine_device *device,
                                          struct fault *fault)
{
    uint64_t draft_hash = XXH3_64bits(draft_path, strlen(draft_path));
    pthread_mutex_lock(&model->lock);
    bool draft_moved = draft_hash != model->draft_hash;
    model->draft_hash = draft_hash;
    if (!(model->spec || model->damage) || draft_moved || !file_stamps_unchanged(&model->files))
        judge(model, draft_path, config, device, fault);
    else if (model->damage)
        fault_set(fault, FAULT_BAD_FILE, "%s", model->damage);
    struct model_spec *spec = model->spec ? model_spec_ref(model->spec) : NULL;
    pthread_mutex_unlock(&model->lock);
    return spec;
}
