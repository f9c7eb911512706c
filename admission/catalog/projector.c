#include "admission/catalog/projector.h"

#include <ctype.h>
#include <dirent.h>
#include <string.h>

#include "admission/catalog/file_names.h"

enum {
    NOT_ITS_OWN = -1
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
             (strcmp(key, "clip.audio.projection_dim") == 0 && !info->output_width))
        info->output_width = (int64_t)value->number;
}

static void skip_tensor(void *owner, const char *name, const char *type, uint64_t elements)
{
    (void)owner, (void)name, (void)type, (void)elements;
}

struct gguf_visitor projector_info_visitor(struct projector_info *info)
{
    return (struct gguf_visitor){.owner = info, .pair = take_pair, .tensor = skip_tensor};
}

static bool names_no_model(const char *word)
{
    static const char *const PATTERNS[] = {"mmproj", "model", "gguf", "f16",     "f32",
                                           "bf16",   "fp16",  "fp32", "q[0-9]*", "iq[0-9]*"};
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        if (is_named(word, PATTERNS[i]))
            return true;
    return false;
}

/* The letters and digits of a file's name that say which model it is, in lower case. */
static void model_letters(const char *name, char out[NAME_MAX + 1])
{
    char words[NAME_MAX + 1];
    COPY_TEXT(words, name);
    for (char *at = words; (at = strcasestr(at, "mmproj")); at++)
        memset(at, '-', strlen("mmproj"));
    for (char *rest = words, *word; (word = strsep(&rest, "-. "));) {
        word += strspn(word, "_");
        for (bool skipped = names_no_model(word); !skipped && *word; word++)
            if (isalnum((unsigned char)*word))
                *out++ = (char)tolower((unsigned char)*word);
    }
    *out = '\0';
}

/* The longer the shared name, the higher. Among equals F16 wins, which every backend is quick at.
 */
static int rank_name(const char *name, const char *model)
{
    static const char *const TYPES[] = {"*q8_0*", "*bf16*", "*[!b]f16*"};
    char letters[NAME_MAX + 1];
    model_letters(name, letters);
    if (!is_named(name, PROJECTOR_PATTERN ".gguf") || *name == '.' || !strstr(model, letters))
        return NOT_ITS_OWN;
    size_t type = COUNT_OF(TYPES);
    while (type && !is_named(name, TYPES[type - 1]))
        type--;
    return (int)(strlen(letters) * (COUNT_OF(TYPES) + 1) + type);
}

static bool has_width(const char *path, int32_t width, struct file_stamps *stamps)
{
    struct stat status;
    file_stamps_add(stamps, path, &status);
    struct projector_info info = {0};
    struct gguf_visitor visitor = projector_info_visitor(&info);
    struct gguf_summary summary;
    struct fault damage;
    return gguf_summarize_projector(path, &visitor, &summary, &damage) == 0 && info.modalities &&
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
    int best = NOT_ITS_OWN;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char path[PATH_MAX];
        int rank = rank_name(entry->d_name, model);
        if (rank == NOT_ITS_OWN || rank < best ||
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) >= (int)sizeof path ||
            (rank == best && strcmp(path, out_path) > 0) || !has_width(path, width, stamps))
            continue;
        best = rank;
        memcpy(out_path, path, strlen(path) + 1);
    }
    closedir(listing);
    return best != NOT_ITS_OWN;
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
    char folder[PATH_MAX], model[NAME_MAX + 1];
    COPY_TEXT(folder, weights_path);
    const char *name = cut_last(folder);
    if (!name)
        return false;
    model_letters(name, model);
    if (search_folder(folder, model, embedding_width, stamps, out_path))
        return true;
    /* Repositories give each large quantisation a folder, and keep the projector above them. */
    name = cut_last(folder);
    return name && (is_named(name, "*q[0-9]_*") || names_no_model(name)) &&
           search_folder(folder, model, embedding_width, stamps, out_path);
}
