#include "admission/catalog/spelling.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "admission/catalog/file_names.h"
#include "base/text.h"

enum {
    CHOICES_SHOWN_MAX = 5
};

struct spelling {
    char text[PATH_MAX]; /* without a host or the default tag */
    const char *repository, *quantization;
};

typedef bool is_meant(const struct catalog_model *model, const struct spelling *spelling);

static const char *without_host(const char *name)
{
    static const char *const hosts[] = {"hf.co/", "huggingface.co/", "registry.ollama.ai/",
                                        "ollama.com/", "library/"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        if (strncasecmp(name, hosts[i], strlen(hosts[i])) == 0)
            name += strlen(hosts[i]);
    return name;
}

static const struct index_entry *find_renamed(const struct index *index, const char *name)
{
    static const char *const hosts[] = {"", "hf.co/", "huggingface.co/"};
    const struct index_entry *entry = NULL;
    for (size_t i = 0; !entry && i < 2 * COUNT_OF(hosts); i++) {
        char id[MODEL_ID_BYTES];
        const char *tag = i % 2 ? DEFAULT_TAG : "";
        if (snprintf(id, sizeof id, "%s%s%s", hosts[i / 2], name, tag) < (int)sizeof id)
            entry = index_find(index, id);
    }
    return entry;
}

static bool is_end_of_id(const struct catalog_model *model, const struct spelling *spelling)
{
    return file_path_ends_with(model->id, spelling->text);
}

static bool is_its_file(const struct catalog_model *model, const struct spelling *spelling)
{
    char path[PATH_MAX];
    COPY_TEXT(path, model->path);
    path[file_name_stem_bytes(path)] = '\0';
    return strcasecmp(path, spelling->text) == 0 || file_path_ends_with(path, spelling->text);
}

/* What follows the repository's name in a path of `roomctl pull` or LM Studio, of the Hugging Face
 * cache, or of llama.cpp's old cache. NULL if the file is not from there. */
static const char *within_repository(const char *path, const char *repository)
{
    static const char *const layouts[][3] = {
        {"/", "/", "/"}, {"/models--", "--", "/"}, {"/", "_", "_"}};
    const char *slash = strchr(repository, '/');
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        char part[PATH_MAX + 16];
        int size_bytes =
            snprintf(part, sizeof part, "%s%.*s%s%s%s", layouts[i][0], (int)(slash - repository),
                     repository, layouts[i][1], slash + 1, layouts[i][2]);
        const char *found = strcasestr(path, part);
        if (found)
            return found + size_bytes;
    }
    return NULL;
}

static bool is_from_repository(const struct catalog_model *model, const struct spelling *spelling)
{
    const char *rest = within_repository(model->path, spelling->repository);
    const char *word = spelling->quantization;
    return rest && (!word || file_name_has_word(rest, file_name_stem_bytes(rest), word) ||
                    file_path_ends_with(model->path, word));
}

/* A file's own id goes before the names that sections give it. */
static int rank(const struct index_entry *entry, is_meant *test, const struct spelling *spelling)
{
    const struct catalog_model *model = entry->model;
    if (entry->name != model->id || !test(model, spelling))
        return 0;
    const char *name = basename(model->path);
    return 1 + (!*model->settings->path || (file_name_stem_bytes(name) == strlen(model->id) &&
                                            strncasecmp(name, model->id, strlen(model->id)) == 0));
}

struct matches {
    const struct index_entry *first[CHOICES_SHOWN_MAX];
    size_t count;
};

static struct matches match(const struct index *index, is_meant *test,
                            const struct spelling *spelling)
{
    struct matches matches = {0};
    int best = 1;
    for (const struct index_entry *at = index->entries; at < index->entries + index->count; at++) {
        int found = rank(at, test, spelling);
        if (found < best)
            continue;
        matches.count = found > best ? 0 : matches.count;
        best = found;
        if (matches.count < CHOICES_SHOWN_MAX)
            matches.first[matches.count] = at;
        matches.count++;
    }
    return matches;
}

/* Without a quantisation, it is the one that `roomctl pull` would have fetched. */
static struct matches match_repository(const struct index *index, struct spelling *spelling)
{
    char *rest = spelling->text;
    spelling->repository = strsep(&rest, ":");
    spelling->quantization = rest && *rest ? rest : NULL;
    if (!strchr(spelling->repository, '/'))
        return (struct matches){0};
    struct matches all = match(index, is_from_repository, spelling);
    if (spelling->quantization || all.count < 2)
        return all;
    for (const char *const *word = USUAL_QUANTIZATIONS; *word; word++) {
        spelling->quantization = *word;
        struct matches some = match(index, is_from_repository, spelling);
        if (some.count)
            return some;
    }
    return all;
}

static struct matches match_spelling(const struct index *index, const char *name)
{
    struct spelling spelling = {0};
    char *text = spelling.text;
    COPY_TEXT(spelling.text, without_host(name));
    if (is_named(text, "?*" DEFAULT_TAG))
        text[strlen(text) - strlen(DEFAULT_TAG)] = '\0';
    const struct index_entry *entry = find_renamed(index, text);
    bool is_file = !entry && is_named(text, "?*.gguf") && !is_named(text, "*/*:*");
    if (is_file) {
        text[file_name_stem_bytes(text)] = '\0';
        entry = index_find(index, text);
    }
    if (entry)
        return (struct matches){{entry}, 1};
    if (kept_ids_have(&index->kept, text)) /* its file is gone, and a namesake is not that model */
        return (struct matches){0};
    struct matches matches = match(index, is_file ? is_its_file : is_end_of_id, &spelling);
    return matches.count || is_file ? matches : match_repository(index, &spelling);
}

static void list_choices(const struct matches *matches, const char *name, struct fault *fault)
{
    char wanted[MODEL_ID_BYTES / 2];
    COPY_TEXT(wanted, name);
    text_flatten(wanted);
    fault_set(fault, FAULT_NOT_FOUND, "'%s' could mean %zu models; name one, such as", wanted,
              matches->count);
    for (size_t i = 0; i < MIN(matches->count, CHOICES_SHOWN_MAX); i++)
        fault_set(fault, FAULT_NOT_FOUND, "%s%s '%s'", fault->message, i ? " or" : "",
                  matches->first[i]->name);
}

const struct index_entry *spelling_resolve(const struct index *index, const char *name,
                                           struct fault *fault)
{
    const struct index_entry *entry = index_find(index, name);
    if (entry)
        return entry;
    bool may_match = *name && strlen(name) < PATH_MAX;
    struct matches matches = may_match ? match_spelling(index, name) : (struct matches){0};
    if (matches.count == 1)
        return matches.first[0];
    if (matches.count)
        list_choices(&matches, name, fault);
    else
        index_not_found(index, name, fault);
    return NULL;
}
