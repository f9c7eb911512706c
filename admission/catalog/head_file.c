#include "admission/catalog/head_file.h"

#include <dirent.h>
#include <libgen.h>
#include <string.h>

#include "admission/catalog/file_names.h"
#include "admission/catalog/info_reader.h"

struct head_search {
    const char *name; /* of the weights */
    const struct model_info *model;
    struct file_stamps *stamps;
    char *best_path;
    int best_rank; /* -1 until there is one */
};

static bool may_be_head(const char *name)
{
    static const char *const patterns[] = {"*mtp*.gguf", "*assistant*.gguf", "*eagle*.gguf",
                                           "*dflash*.gguf", "*dspark*.gguf"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (is_named(name, patterns[i]))
            return *name != '.' && !is_named(name, PART_PATTERN);
    return false;
}

static bool read_head(const char *path, struct model_info *out)
{
    struct info_reader reader;
    struct gguf_summary summary;
    struct fault damage;
    return gguf_summarize(path, info_reader_begin(&reader), &summary, &damage) == 0 &&
           info_reader_end(&reader, path, out, &damage) == 0 && out->is_head;
}

bool head_file_is_one(const char *path)
{
    struct model_info info;
    return may_be_head(strrchr(path, '/') + 1) && read_head(path, &info);
}

static bool fits(const struct model_info *head, const struct model_info *model)
{
    if (!head->has_head || head->output_width != model->output_width ||
        head->token_count != model->token_count)
        return false;
    if (strcmp(head->architecture, ENGINE_ASSISTANT_ARCHITECTURE) != 0)
        return strcmp(head->architecture, model->architecture) == 0 &&
               head->layers == model->layers;
    /* It attends to the model's own keys and values. */
    return strcmp(model->architecture, "gemma4") == 0 && head->key_width == model->key_width &&
           head->kv_heads == model->kv_heads;
}

bool head_file_fits(const char *path, const struct model_info *model)
{
    struct model_info head;
    return read_head(path, &head) && fits(&head, model);
}

static void consider(struct head_search *search, const char *path, const char *name)
{
    int rank = file_name_head_rank(name, search->name);
    if (rank < search->best_rank ||
        (rank == search->best_rank && strcmp(path, search->best_path) < 0))
        return;
    struct stat status;
    file_stamps_add(search->stamps, path, &status);
    if (!head_file_fits(path, search->model))
        return;
    search->best_rank = rank;
    (void)snprintf(search->best_path, PATH_MAX, "%s", path);
}

static void search_folder(struct head_search *search, const char *folder, bool descends)
{
    struct stat status;
    file_stamps_add(search->stamps, folder, &status);
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
            continue;
        if (descends && is_named(name, "mtp"))
            search_folder(search, path, false);
        else if (may_be_head(name))
            consider(search, path, name);
    }
    closedir(listing);
}

bool head_file_find(const char *weights_path, const struct model_info *model,
                    struct file_stamps *stamps, char out_path[PATH_MAX])
{
    char path[PATH_MAX];
    COPY_TEXT(path, weights_path);
    *out_path = '\0';
    struct head_search search = {strrchr(weights_path, '/') + 1, model, stamps, out_path, -1};
    char *folder = dirname(path);
    search_folder(&search, folder, true);
    const char *name = strrchr(folder, '/') + 1;
    if (!*out_path && file_name_is_quantization_folder(name))
        search_folder(&search, dirname(folder), true);
    return *out_path != '\0';
}
