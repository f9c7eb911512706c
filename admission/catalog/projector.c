#include "admission/catalog/projector.h"

#include <dirent.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "admission/catalog/file_names.h"
#include "admission/catalog/info_reader.h"
#include "base/log.h"
#include "base/text.h"

struct projector_search {
    const char *name; /* of the weights */
    int32_t width;
    struct file_stamps *stamps;
    char *best_path;
};

static void take_pair(void *owner, const char *key, const struct gguf_value *value)
{
    struct projector_info *info = owner;
    if (value->kind != GGUF_NUMBER || !value->number)
        return;
    if (strcmp(key, "clip.has_vision_encoder") == 0)
        info->modalities |= MODALITY_IMAGE;
    else if (strcmp(key, "clip.has_audio_encoder") == 0)
        info->modalities |= MODALITY_AUDIO;
    else if (strcmp(key, "clip.vision.projection_dim") == 0 ||
             (strcmp(key, "clip.audio.projection_dim") == 0 && !info->stated_width))
        info->stated_width = value->number;
}

static bool has_side(const struct gguf_tensor *tensor, uint64_t elements)
{
    return elements && (tensor->row_elements == elements ||
                        tensor->elements == tensor->row_elements * elements);
}

/* The encoders' tensors start with "v." or "a.", and the others lead to the model. */
static void take_tensor(void *owner, const struct gguf_tensor *tensor)
{
    struct projector_info *info = owner;
    if (text_starts_with(tensor->name, "v.") || text_starts_with(tensor->name, "a."))
        return;
    info->has_stated_width |= has_side(tensor, info->stated_width);
    info->has_wanted_width |= has_side(tensor, info->wanted_width);
}

struct gguf_visitor projector_info_visitor(struct projector_info *info)
{
    return (struct gguf_visitor){.owner = info, .pair = take_pair, .tensor = take_tensor};
}

static bool read_info(const char *path, const char *name, struct file_stamps *stamps,
                      struct projector_info *info)
{
    struct stat status;
    file_stamps_add(stamps, path, &status);
    struct gguf_visitor visitor = projector_info_visitor(info);
    struct gguf_summary summary;
    struct fault damage;
    if (gguf_summarize_companion(path, &visitor, &summary, &damage) == 0)
        return true;
    log_warn("'%s' is served without this projector: %s", name, damage.message);
    return false;
}

bool projector_is_sound(const char *path, const char *name, struct file_stamps *stamps)
{
    struct projector_info info = {0};
    if (!read_info(path, name, stamps, &info))
        return false;
    if (!info.modalities)
        log_warn("'%s' is served without the projector %s, which names no encoder", name, path);
    return info.modalities != 0;
}

/* Some converters state no width, or that of the encoder that they started from. */
static bool fits(const struct projector_search *search, const char *path)
{
    struct projector_info info = {.wanted_width = (uint64_t)search->width};
    if (!read_info(path, search->name, search->stamps, &info))
        return false;
    return info.modalities && (info.stated_width == info.wanted_width ||
                               (!info.has_stated_width && info.has_wanted_width));
}

static bool is_rival(const struct projector_search *search, const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct info_reader reader;
    struct gguf_summary summary;
    struct model_info info;
    struct fault damage;
    return *name != '.' && is_named(name, "*.gguf") && !file_names_are_kin(name, search->name) &&
           snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
           gguf_summarize(path, info_reader_begin(&reader), &summary, &damage) == 0 &&
           info_reader_end(&reader, path, &info, &damage) == 0 && !info.is_head &&
           info.embedding_width == search->width;
}

/* A projector that names no model would fit another of the same width as well, and show it noise.
 */
static bool is_in_doubt(const struct projector_search *search, const char *folder, DIR *listing)
{
    if (file_name_projector_rank(strrchr(search->best_path, '/') + 1, "") == FILE_NAME_UNRELATED)
        return false;
    rewinddir(listing);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!is_rival(search, folder, entry->d_name))
            continue;
        log_warn("%s could be the projector of '%s' or of '%s', so neither gets it: give it its "
                 "model's name, or set mmproj",
                 search->best_path, search->name, entry->d_name);
        return true;
    }
    return false;
}

static bool search_folder(struct projector_search *search, const char *folder)
{
    struct stat status;
    file_stamps_add(search->stamps, folder, &status);
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    int best = FILE_NAME_UNRELATED;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char path[PATH_MAX];
        int rank = file_name_projector_rank(entry->d_name, search->name);
        if (rank == FILE_NAME_UNRELATED || rank < best ||
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) >= (int)sizeof path ||
            (rank == best && strcmp(path, search->best_path) > 0) || !fits(search, path))
            continue;
        best = rank;
        memcpy(search->best_path, path, strlen(path) + 1);
    }
    bool found = best != FILE_NAME_UNRELATED && !is_in_doubt(search, folder, listing);
    closedir(listing);
    return found;
}

static bool search_near(struct projector_search *search, const char *weights_path)
{
    char path[PATH_MAX];
    COPY_TEXT(path, weights_path);
    search->name = strrchr(weights_path, '/') + 1;
    char *folder = dirname(path);
    return search_folder(search, folder) ||
           (file_name_is_quantization_folder(strrchr(folder, '/') + 1) &&
            search_folder(search, dirname(folder)));
}

bool projector_find(const char *weights_path, int32_t embedding_width, struct file_stamps *stamps,
                    char out_path[PATH_MAX])
{
    *out_path = '\0';
    struct projector_search search = {NULL, embedding_width, stamps, out_path};
    char target[PATH_MAX];
    struct stat status;
    return search_near(&search, weights_path) ||
           (lstat(weights_path, &status) == 0 && S_ISLNK(status.st_mode) &&
            realpath(weights_path, target) && is_named(target, "*.gguf") &&
            search_near(&search, target));
}
