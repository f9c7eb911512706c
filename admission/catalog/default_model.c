/* The model for a request that names none. */
#include "admission/catalog/catalog.h"

enum {
    CHOICES_SHOWN_MAX = 3
};

static bool is_for(const struct model_spec *spec, enum engine_task task)
{
    return spec && !spec->command && engine_task_of(&spec->options) == task;
}

/* One that cannot serve might have been the right one, so no unnamed one takes its place. */
static int find_named(struct catalog *catalog, const struct text_list *names, enum engine_task task,
                      struct model_spec **out, struct fault *fault)
{
    int result = 0;
    for (char **name = names->items; *name; name++) {
        struct fault cause;
        struct model_spec *spec = catalog_find(catalog, *name, &cause);
        if (!spec && result == 0)
            result = fault_set(fault, cause.kind, "default_model: %s", cause.message);
        if (spec && spec->command && result == 0 && task == ENGINE_TASK_GENERATE)
            result = fault_invalid(fault, "model",
                                   "'model' is required: the default_model '%s' is an external "
                                   "engine, which a request must name",
                                   spec->id);
        if (is_for(spec, task)) {
            *out = spec;
            return 0;
        }
        model_spec_unref(spec);
    }
    return result;
}

static struct model_spec *find_only(struct catalog *catalog, enum engine_task task,
                                    struct fault *fault)
{
    struct catalog_entry *entries = NULL;
    size_t count = 0;
    if (catalog_list(catalog, &entries, &count, fault) < 0)
        return NULL;
    struct model_spec *found = NULL;
    size_t found_count = 0;
    fault_invalid(fault, "model", "'model' is required, unless default_model chooses among");
    for (size_t i = 0; i < count; i++) {
        if (!is_for(entries[i].spec, task) || !entries[i].spec->settings->listed)
            continue;
        found = entries[i].spec;
        if (++found_count <= CHOICES_SHOWN_MAX)
            fault_invalid(fault, "model", "%s%s '%s'", fault->message, found_count > 1 ? "," : "",
                          found->id);
    }
    if (found_count > CHOICES_SHOWN_MAX)
        fault_invalid(fault, "model", "%s and %zu more", fault->message,
                      found_count - CHOICES_SHOWN_MAX);
    if (!found_count)
        fault_invalid(fault, "model", "'model' is required: no listed model is of the kind '%s'",
                      model_kind_name(task));
    found = found_count == 1 ? model_spec_ref(found) : NULL;
    catalog_list_free(entries, count);
    return found;
}

struct model_spec *catalog_find_default(struct catalog *catalog, const struct text_list *names,
                                        enum engine_task task, struct fault *fault)
{
    if (task != ENGINE_TASK_EMBED && task != ENGINE_TASK_RERANK)
        task = ENGINE_TASK_GENERATE;
    struct model_spec *spec = NULL;
    if (find_named(catalog, names, task, &spec, fault) < 0 || spec)
        return spec;
    return find_only(catalog, task, fault);
}
