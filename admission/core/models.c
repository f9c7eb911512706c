/* One record for each version of a model that has been asked for. */
#include <stdlib.h>
#include <string.h>

#include "admission/core/internal.h"

static void drop_if_stale(struct core *core, struct model *model)
{
    if (model->users > 0 || !model->superseded)
        return;
    if (!model->spec->what_if && !*model->vocabulary.text)
        TAILQ_REMOVE(&core->models, model, link);
    model_spec_unref(model->spec);
    free(model);
}

/* `current` is the version now served under the record's id, or NULL. May free the record. */
static void review(struct core *core, struct model *model, struct model_spec *current)
{
    model->superseded = !current || current->key != model->spec->key;
    model->saving_off = current && !current->options.saving.state_dir;
    if (model->superseded) {
        drop_if_stale(core, model);
        return;
    }
    /* The same key may come with new residency settings. */
    struct model_spec *old = model->spec;
    model->spec = model_spec_ref(current);
    model_spec_unref(old);
}

void models_review(struct core *core, const struct catalog_entry *entries, size_t entry_count)
{
    for (struct model *model = TAILQ_FIRST(&core->models), *next; model; model = next) {
        next = TAILQ_NEXT(model, link);
        struct model_spec *current = NULL;
        for (size_t i = 0; i < entry_count && !current; i++)
            if (strcmp(entries[i].id, model->spec->id) == 0)
                current = entries[i].spec;
        review(core, model, current);
    }
}

/* Unlisted and stale from the start: it replaces nothing, is never stored or shown, and ends with
 * its request and its dry run. */
static struct model *create_what_if(struct model_spec *spec)
{
    struct model *model = malloc(sizeof *model);
    if (model)
        *model = (struct model){.spec = model_spec_ref(spec), .users = 1, .superseded = true};
    return model;
}

/* Unlisted and stale too, so neither pinned nor protected by a priority. */
struct model *model_create_vocabulary(struct model_spec *spec)
{
    struct model *model = malloc(sizeof *model);
    if (model)
        *model = (struct model){.spec = model_spec_ref(spec),
                                .superseded = true,
                                .vocabulary = vocabulary_name_of(spec)};
    return model;
}

struct model *model_acquire(struct core *core, struct model_spec *spec)
{
    if (spec->what_if)
        return create_what_if(spec);
    /* A request that began before a reload is served as it asked, and undoes nothing. */
    bool outdated = spec->generation < core->config->generation;
    struct model *found = NULL;
    for (struct model *model = TAILQ_FIRST(&core->models), *next; model; model = next) {
        next = TAILQ_NEXT(model, link);
        if (strcmp(model->spec->id, spec->id) != 0)
            continue;
        if (model->spec->key == spec->key) {
            found = model;
            found->users++;
        }
        if (!outdated)
            review(core, model, spec);
    }
    if (found)
        return found;
    found = calloc(1, sizeof *found);
    if (!found)
        return NULL;
    found->spec = model_spec_ref(spec);
    found->superseded = outdated;
    found->users = 1;
    TAILQ_INSERT_TAIL(&core->models, found, link);
    return found;
}

void model_release(struct core *core, struct model *model)
{
    model->users--;
    drop_if_stale(core, model);
}

size_t model_step_count(const struct model *model)
{
    const struct engine_plan *plan = &model->plan.dry_run;
    int32_t min_context = model->spec->options.min_context;
    size_t count = 1;
    while (min_context > 0 && count < plan->step_count && plan->steps[count].context >= min_context)
        count++;
    return count;
}

struct need model_need(const struct model *model, size_t step)
{
    return need_add(model->plan.dry_run.steps[step].total, model->plan.raise);
}
