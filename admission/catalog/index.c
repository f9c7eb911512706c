#include "admission/catalog/index.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "admission/catalog/file_names.h"
#include "base/text.h"

enum {
    EXAMPLES_MAX = 5,
    COUNTER_BYTES = 8, /* room for "~4096" */
};

struct claim {
    uint64_t origin;
    const char *id;   /* NULL until it has one */
    bool is_sections; /* a section of its name serves it */
};

struct index_builder {
    struct index *index;
    struct scan *scan;
    const struct config *config;
    const struct index *previous;
    struct claim *claims; /* one for each file of the scan */
};

/* Where `name` is, or belongs. */
static size_t position_of(const struct index *index, const char *name)
{
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcasecmp(index->entries[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct index_entry *index_find(const struct index *index, const char *name)
{
    size_t at = position_of(index, name);
    return at < index->count && strcasecmp(index->entries[at].name, name) == 0 ? &index->entries[at]
                                                                               : NULL;
}

static void insert(struct index *index, struct index_entry entry)
{
    size_t at = position_of(index, entry.name);
    memmove(&index->entries[at + 1], &index->entries[at], (index->count++ - at) * sizeof entry);
    index->entries[at] = entry;
}

static bool is_model_of_its_own(const struct model_settings *settings)
{
    return *settings->path || settings->command.count;
}

/* As in a request, a section may leave out Ollama's default tag. */
static const struct model_settings *settings_for(const struct config *config, const char *id)
{
    const struct model_settings *found = &config->defaults;
    for (size_t i = 0; i < config->section_count; i++) {
        const struct model_settings *section = &config->sections[i];
        size_t name_bytes = strlen(section->name);
        if (strncasecmp(section->name, id, name_bytes) != 0)
            continue;
        if (!id[name_bytes])
            return section;
        if (strcasecmp(id + name_bytes, DEFAULT_TAG) == 0 && !is_model_of_its_own(section))
            found = section;
    }
    return found;
}

/* A manifest holds some of a model's settings. */
static bool is_unchanged(const struct index_entry *known, const char *id,
                         const struct found_file *file)
{
    return known && strcmp(known->model->id, id) == 0 &&
           strcmp(known->model->path, file->path) == 0 &&
           known->model->is_ollamas == file->is_ollamas &&
           (!file->is_ollamas || known->revision_stamp == file->revision_stamp);
}

static int add_model(const struct index_builder *builder, const char *id,
                     const struct found_file *file)
{
    const struct index_entry *known = index_find(builder->previous, id);
    struct catalog_model *model =
        is_unchanged(known, id, file)
            ? catalog_model_ref(known->model)
            : catalog_model_create(id, file, settings_for(builder->config, id));
    if (!model)
        return -1;
    insert(builder->index, (struct index_entry){model->id, model, file->revision_stamp});
    return 0;
}

/* A file that has moved has another origin, and finds its id kept but vacant. */
static bool clashes(const struct index_builder *builder, const struct found_file *file,
                    const char *id)
{
    const struct scan *scan = builder->scan;
    for (const struct found_file *at = scan->files; at < scan->files + scan->file_count; at++)
        if (strcasecmp(at->name, file->name) == 0 && file_path_ends_with(at->label, id) &&
            strcasecmp(at->label, file->label) != 0)
            return index_find(builder->index, id) || !kept_ids_have(&builder->previous->kept, id);
    return is_model_of_its_own(settings_for(builder->config, id));
}

/* The name, with as many folders before it as tell it apart, and a number where none can. */
static void choose_id(const struct index_builder *builder, const struct found_file *file,
                      char id[MODEL_ID_BYTES])
{
    const char *start = file->name;
    while (start > file->label + 1 && clashes(builder, file, start)) {
        const char *slash = memrchr(file->label, '/', (size_t)(start - 1 - file->label));
        if (strlen(slash + 1) >= MODEL_ID_BYTES)
            break;
        start = slash + 1;
    }
    (void)snprintf(id, MODEL_ID_BYTES, "%s", start);
    for (int number = 2; index_find(builder->index, id); number++) {
        (void)snprintf(id, MODEL_ID_BYTES, "%.*s~%d", MODEL_ID_BYTES - 2 * COUNTER_BYTES, start,
                       number);
        text_scrub(id);
    }
}

static int add_file(const struct index_builder *builder, size_t number, const char *id)
{
    if (add_model(builder, id, &builder->scan->files[number]) < 0)
        return -1;
    builder->claims[number].id = index_find(builder->index, id)->name;
    return 0;
}

/* A section's own model takes the place of Ollama's of that name, which libllama may not load. */
static bool is_sections(const struct index_builder *builder, const struct found_file *file)
{
    if (!file->is_ollamas) {
        const char *named_path = settings_for(builder->config, file->name)->path;
        return *named_path && file_id_same(file_id_of(named_path), file->id);
    }
    char bare[MODEL_ID_BYTES];
    COPY_TEXT(bare, file->name);
    if (is_named(bare, "*" DEFAULT_TAG))
        *strrchr(bare, ':') = '\0';
    return is_model_of_its_own(settings_for(builder->config, file->name)) ||
           is_model_of_its_own(settings_for(builder->config, bare));
}

static int add_kept_files(const struct index_builder *builder)
{
    for (struct kept_id at = {0}; kept_ids_next(&builder->previous->kept, &at);) {
        for (size_t i = 0; i < builder->scan->file_count; i++) {
            const struct claim *claim = &builder->claims[i];
            if (claim->origin == at.origin && !claim->id && !claim->is_sections &&
                !index_find(builder->index, at.id) && add_file(builder, i, at.id) < 0)
                return -1;
        }
    }
    return 0;
}

/* An absent file's id is kept too, since its disk may come back, until another file takes it. */
static void keep_ids(const struct index_builder *builder)
{
    struct kept_ids *kept = &builder->index->kept;
    for (size_t i = 0; i < builder->scan->file_count; i++)
        if (builder->claims[i].id)
            kept_ids_add(kept, builder->claims[i].origin, builder->claims[i].id);
    for (struct kept_id at = {0}; kept_ids_next(&builder->previous->kept, &at);)
        if (!index_find(builder->index, at.id))
            kept_ids_add(kept, at.origin, at.id);
}

static int add_models(const struct index_builder *builder)
{
    const struct config *config = builder->config;
    for (size_t i = 0; i < config->section_count; i++) {
        const struct found_file file = {.path = config->sections[i].path, .revision_path = ""};
        if (is_model_of_its_own(&config->sections[i]) &&
            add_model(builder, config->sections[i].name, &file) < 0)
            return -1;
    }
    for (size_t i = 0; i < builder->scan->file_count; i++) {
        const struct found_file *file = &builder->scan->files[i];
        builder->claims[i] = (struct claim){.origin = kept_ids_origin(file),
                                            .is_sections = is_sections(builder, file)};
    }
    if (add_kept_files(builder) < 0)
        return -1;
    for (size_t i = 0; i < builder->scan->file_count; i++) {
        if (builder->claims[i].id || builder->claims[i].is_sections)
            continue;
        char id[MODEL_ID_BYTES];
        choose_id(builder, &builder->scan->files[i], id);
        if (add_file(builder, i, id) < 0)
            return -1;
    }
    keep_ids(builder);
    return builder->index->kept.records.failed ? -1 : 0;
}

static void add_aliases(const struct index_builder *builder, const struct model_settings *section)
{
    const struct index_entry *found = index_find(builder->index, section->name);
    if (!found) {
        char tagged[MODEL_ID_BYTES + sizeof DEFAULT_TAG];
        (void)snprintf(tagged, sizeof tagged, "%s" DEFAULT_TAG, section->name);
        found = index_find(builder->index, tagged);
    }
    if (!found) {
        struct fault fault;
        index_not_found(builder->index, section->name, &fault);
        scan_warn(builder->scan, "[model %s] has no path and matches nothing: %s", section->name,
                  fault.message);
        return;
    }
    struct index_entry entry = *found;
    for (char **alias = section->alias.items; *alias; alias++) {
        const struct index_entry *taken = index_find(builder->index, *alias);
        if (!taken)
            insert(builder->index, (struct index_entry){*alias, catalog_model_ref(entry.model),
                                                        entry.revision_stamp});
        else if (taken->model != entry.model)
            scan_warn(builder->scan,
                      "the alias '%s' of [model %s] is ignored: it is the id of '%s'", *alias,
                      section->name, taken->model->path);
    }
}

int index_build(struct index *index, struct scan *scan, const struct config *config,
                const struct index *previous, struct fault *fault)
{
    size_t capacity = scan->file_count + config->section_count + 1;
    for (size_t i = 0; i < config->section_count; i++)
        capacity += config->sections[i].alias.count;
    *index = (struct index){.entries = calloc(capacity, sizeof *index->entries)};
    struct claim *claims = calloc(scan->file_count + 1, sizeof *claims);
    const struct index_builder builder = {index, scan, config, previous, claims};
    int result = index->entries && claims ? add_models(&builder) : -1;
    free(claims);
    if (result < 0)
        return fault_no_memory(fault);
    for (size_t i = 0; i < config->section_count; i++)
        add_aliases(&builder, &config->sections[i]);
    return 0;
}

int index_not_found(const struct index *index, const char *name, struct fault *fault)
{
    char wanted[MODEL_ID_BYTES / 2];
    COPY_TEXT(wanted, name);
    text_flatten(wanted);
    fault_invalid(fault, "model", "the model '%s' does not exist; %s", wanted,
                  index->count ? "known models:" : "the model folders hold no GGUF file");
    size_t shown = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < index->count && shown < EXAMPLES_MAX; i++) {
            const char *id = index->entries[i].name;
            bool resembles = strcasestr(id, wanted) || strcasestr(wanted, id);
            if (resembles == (pass == 0))
                fault_invalid(fault, "model", "%s%s '%s'", fault->message, shown++ ? "," : "", id);
        }
    }
    if (shown < index->count)
        fault_invalid(fault, "model", "%s and %zu more", fault->message, index->count - shown);
    fault->kind = FAULT_NOT_FOUND;
    return -1;
}

void index_free(struct index *index)
{
    for (size_t i = 0; i < index->count; i++)
        catalog_model_unref(index->entries[i].model);
    free(index->entries);
    kept_ids_free(&index->kept);
    *index = (struct index){0};
}
