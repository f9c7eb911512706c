#include "admission/catalog/projector.h"

#include <dirent.h>
#include <string.h>

#include "admission/catalog/file_names.h"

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
             (strcmp(key, "clip.audio.projection_dim") == 0 && !info->output_width))
        info->output_width = (int64_t)value->number;
}

struct gguf_visitor projector_info_visitor(struct projector_info *info)
{
    return (struct gguf_visitor){.owner = info, .pair = take_pair};
}

static bool has_width(const char *path, int32_t width, struct file_stamps *stamps)
{
    struct stat status;
    file_stamps_add(stamps, path, &status);
    struct projector_info info = {0};
    struct gguf_visitor visitor = projector_info_visitor(&info);
    struct gguf_summary summary;
    struct fault damage;
    return gguf_summarize_companion(path, &visitor, &summary, &damage) == 0 && info.modalities &&
           info.output_width == width;
}

static bool search_folder(const char *folder, const char *model, int32_t width,
                          struct file_stamps *stamps, char out_path[PATH_MAX])
{
    struct stat status;
    file_stamps_add(stamps, folder, &status);
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    int best = FILE_NAME_UNRELATED;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char path[PATH_MAX];
        int rank = file_name_projector_rank(entry->d_name, model);
        if (rank == FILE_NAME_UNRELATED || rank < best ||
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) >= (int)sizeof path ||
            (rank == best && strcmp(path, out_path) > 0) || !has_width(path, width, stamps))
            continue;
        best = rank;
        memcpy(out_path, path, strlen(path) + 1);
    }
    closedir(listing);
    return best != FILE_NAME_UNRELATED;
}

/* Cuts the last component off `path`, and returns it. NULL at the root. */
static const char *cut_last(char *path)
{
    char *slash = strrchr(path, '/');
    if (!slash || slash == path)
        return NULL;
    *slash = '\0';
    return slash + 1;
}

bool projector_find(const char *weights_path, int32_t embedding_width, struct file_stamps *stamps,
                    char out_path[PATH_MAX])
{
    char folder[PATH_MAX];
    COPY_TEXT(folder, weights_path);
    const char *model = strrchr(weights_path, '/') + 1;
    if (!cut_last(folder))
        return false;
    if (search_folder(folder, model, embedding_width, stamps, out_path))
        return true;
    const char *name = cut_last(folder);
    return name && file_name_is_quantization_folder(name) &&
           search_folder(folder, model, embedding_width, stamps, out_path);
}
