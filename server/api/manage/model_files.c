/* The files of a model, and which other models use each: what a client must know to delete it. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "admission/catalog/file_names.h"
#include "base/file.h"
#include "server/api/manage/manage.h"
#include "server/inference/live_config.h"

struct file_census {
    const struct catalog_entry *model;
    struct catalog_entry *entries;
    size_t entry_count;
};

typedef bool file_test(const struct catalog_entry *model, const char *target);

static bool leads_to(const char *path, const char *target)
{
    char real[PATH_MAX];
    return *path == '/' && realpath(path, real) && strcmp(real, target) == 0;
}

static bool has_as_weights(const struct catalog_entry *model, const char *target)
{
    return leads_to(model->path, target);
}

/* The settings count too: a model that is damaged or has speculation off lists no such file. */
static bool uses(const struct catalog_entry *model, const char *target)
{
    const struct model_settings *settings = model->settings;
    for (size_t i = 0; model->spec && i < model->spec->options.files.count; i++)
        if (leads_to(model->spec->options.files.items[i].path, target))
            return true;
    for (char **word = settings->command.items; *word; word++) {
        const char *equals = strchr(*word, '=');
        if (leads_to(*word, target) || (equals && leads_to(equals + 1, target)) ||
            strstr(*word, target))
            return true;
    }
    return has_as_weights(model, target) || leads_to(settings->mmproj, target) ||
           leads_to(settings->draft_model, target);
}

static void add_others(cJSON *ids, const struct file_census *census, file_test *test,
                       const char *path)
{
    char target[PATH_MAX];
    if (!realpath(path, target))
        return;
    for (size_t i = 0; i < census->entry_count; i++) {
        const struct catalog_entry *other = &census->entries[i];
        if (other != census->model && test(other, target))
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

static cJSON *add_file(cJSON *list, const struct file_census *census, enum engine_file_role role,
                       const char *path)
{
    static const char *const roles[ENGINE_FILE_ROLE_COUNT] = {[ENGINE_FILE_WEIGHTS] = "weights",
                                                              [ENGINE_FILE_PROJECTOR] = "projector",
                                                              [ENGINE_FILE_HEAD] = "head",
                                                              [ENGINE_FILE_DRAFT] = "draft",
                                                              [ENGINE_FILE_ADAPTER] = "adapter"};
    cJSON *entry = json_append_object(list);
    json_add_text(entry, "role", roles[role]);
    cJSON *parts = cJSON_AddArrayToObject(entry, "parts");
    add_parts(parts, path);
    add_others(cJSON_AddArrayToObject(entry, "shared_with"), census, uses, path);
    return parts;
}

static bool is_named_after_its_file(const struct catalog_entry *model)
{
    const char *name = basename(model->path);
    size_t stem_bytes = file_name_stem_bytes(name);
    return !*model->settings->path ||
           (strlen(model->id) == stem_bytes && strncasecmp(name, model->id, stem_bytes) == 0);
}

/* A damaged model has files only if the search of a folder found them. A section's path or a
 * manifest may be the very mistake, and name something else. */
static bool add_files(cJSON *list, const struct file_census *census)
{
    const struct catalog_entry *model = census->model;
    const struct model_spec *spec = model->spec;
    if (!spec)
        return !*model->settings->path && *model->path && !model->is_ollamas &&
               cJSON_GetArraySize(add_file(list, census, ENGINE_FILE_WEIGHTS, model->path)) > 0;
    for (size_t i = 0; !spec->command && i < spec->options.files.count; i++) {
        const struct engine_file *file = &spec->options.files.items[i];
        add_file(list, census, file->role, file->path);
    }
    return true;
}

/* Comes with the cause in `problem` if the model is damaged. */
static void send_files(struct exchange *exchange, struct file_census *census, bool is_damaged,
                       struct problem *problem)
{
    char id[MODEL_ID_BYTES] = "";
    bool is_exact = false;
    struct fault unknown;
    (void)catalog_identify(exchange_setup(exchange)->catalog, exchange->match.id, id, &is_exact,
                           &unknown);
    for (size_t i = 0; i < census->entry_count; i++)
        if (strcmp(census->entries[i].id, id) == 0)
            census->model = &census->entries[i];
    const struct catalog_entry *model = census->model;
    if (!model || is_damaged != !model->spec) {
        fault_set(&problem->fault, FAULT_NOT_FOUND, "the model has just changed; try again");
        exchange_fail(exchange, problem);
        return;
    }
    cJSON *answer = cJSON_CreateObject();
    json_add_text(answer, "id", id);
    cJSON_AddBoolToObject(answer, "named_exactly", is_exact);
    cJSON_AddBoolToObject(answer, "has_section", *model->settings->name != '\0');
    json_add_text(answer, "damage", is_damaged ? problem->fault.message : NULL);
    cJSON *twins = cJSON_AddArrayToObject(answer, "same_weights");
    add_others(twins, census, has_as_weights, model->path);
    cJSON_AddBoolToObject(answer, "is_profile",
                          cJSON_GetArraySize(twins) > 0 && !is_named_after_its_file(model));
    if (add_files(cJSON_AddArrayToObject(answer, "files"), census)) {
        exchange_send_json(exchange, 200, answer);
    } else {
        cJSON_Delete(answer);
        exchange_fail(exchange, problem);
    }
}

void handle_model_files(struct exchange *exchange)
{
    struct problem problem = {0};
    struct model_spec *spec = find_model(exchange, exchange->match.id, &problem.fault);
    struct file_census census = {0};
    if ((spec || problem.fault.kind == FAULT_BAD_FILE) &&
        catalog_list(exchange_setup(exchange)->catalog, &census.entries, &census.entry_count,
                     &problem.fault) == 0) {
        send_files(exchange, &census, !spec, &problem);
        catalog_list_free(census.entries, census.entry_count);
    } else {
        exchange_fail(exchange, &problem);
    }
    model_spec_unref(spec);
}
