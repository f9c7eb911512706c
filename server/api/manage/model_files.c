/* The files of a model, and which other models use each: what a client must know to delete it. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "admission/catalog/file_names.h"
#include "base/file.h"
#include "server/api/manage/manage.h"
#include "server/inference/live_config.h"

struct file_census {
    const struct model_spec *spec;
    struct catalog_entry *entries;
    size_t entry_count;
};

static bool leads_to(const char *path, const char *target)
{
    char real[PATH_MAX];
    return *path == '/' && realpath(path, real) && strcmp(real, target) == 0;
}

static bool uses(const struct model_spec *spec, const char *target)
{
    const struct engine_files *files = &spec->options.files;
    for (size_t i = 0; i < files->count; i++)
        if (leads_to(files->items[i].path, target))
            return true;
    for (char **word = spec->settings->command.items; *word; word++)
        if (leads_to(*word, target))
            return true;
    return false;
}

static void add_sharers(cJSON *ids, const struct file_census *census, const char *path)
{
    char target[PATH_MAX];
    if (!realpath(path, target))
        return;
    for (size_t i = 0; i < census->entry_count; i++) {
        const struct model_spec *other = census->entries[i].spec;
        if (other && strcmp(other->id, census->spec->id) != 0 && uses(other, target))
            json_add_text(ids, NULL, other->id);
    }
}

static void add_part(cJSON *parts, const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return;
    cJSON *part = json_append_object(parts);
    json_add_text(part, "path", path);
    json_add_int(part, "size_bytes", status.st_size);
    json_add_text(part, "stamp", file_version(&status).text);
}

static void add_parts(cJSON *parts, const char *first_path)
{
    add_part(parts, first_path);
    if (!is_named(first_path, PART_PATTERN))
        return;
    int stem_bytes = (int)(strlen(first_path) - PART_SUFFIX_BYTES);
    int count = (int)strtol(first_path + stem_bytes + strlen("-00001-of-"), NULL, 10);
    for (int number = 2; number <= count; number++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%.*s" PART_SUFFIX_FORMAT, stem_bytes, first_path, number,
                       count);
        add_part(parts, path);
    }
}

static cJSON *describe_files(const struct file_census *census)
{
    static const char *const roles[ENGINE_FILE_ROLE_COUNT] = {[ENGINE_FILE_WEIGHTS] = "weights",
                                                              [ENGINE_FILE_PROJECTOR] = "projector",
                                                              [ENGINE_FILE_HEAD] = "head",
                                                              [ENGINE_FILE_DRAFT] = "draft",
                                                              [ENGINE_FILE_ADAPTER] = "adapter"};
    const struct model_spec *spec = census->spec;
    cJSON *answer = cJSON_CreateObject();
    json_add_text(answer, "id", spec->id);
    cJSON_AddBoolToObject(answer, "has_section", *spec->settings->name != '\0');
    cJSON *list = cJSON_AddArrayToObject(answer, "files");
    for (size_t i = 0; !spec->command && i < spec->options.files.count; i++) {
        const struct engine_file *file = &spec->options.files.items[i];
        cJSON *entry = json_append_object(list);
        json_add_text(entry, "role", roles[file->role]);
        add_parts(cJSON_AddArrayToObject(entry, "parts"), file->path);
        add_sharers(cJSON_AddArrayToObject(entry, "shared_with"), census, file->path);
    }
    return answer;
}

void handle_model_files(struct exchange *exchange)
{
    struct problem problem = {0};
    struct model_spec *spec = find_model(exchange, exchange->match.id, &problem.fault);
    struct file_census census = {.spec = spec};
    if (spec && catalog_list(exchange_setup(exchange)->catalog, &census.entries,
                             &census.entry_count, &problem.fault) == 0) {
        exchange_send_json(exchange, 200, describe_files(&census));
        catalog_list_free(census.entries, census.entry_count);
    } else {
        exchange_fail(exchange, &problem);
    }
    model_spec_unref(spec);
}
