/* One record for each load that has been asked for, with the names that share it. */
#include <stdlib.h>
#include <string.h>

#include "admission/core/internal.h"

struct model_name *model_find_name(const struct model *model, const char *id)
{
    struct model_name *name;
    TAILQ_FOREACH (name, &model->names, link)
        if (strcmp(name->spec->id, id) == 0)
            break;
    return name;
}

const char *model_id(const struct model *model)
{
    return TAILQ_FIRST(&model->names)->spec->id;
}

bool model_is_shared(const struct model *model)
{
    return TAILQ_NEXT(TAILQ_FIRST(&model->names), link) != NULL;
}

static void replace_spec(struct model_spec **place, struct model_spec *spec)
{
    struct model_spec *old = *place;
    *place = model_spec_ref(spec);
    model_spec_unref(old);
}

/* After any change to its names: the engine stays for as long as any of them would keep it. */
static void settle(struct model *model)
{
    struct model_spec *first = TAILQ_FIRST(&model->names)->spec;
    if (first->key == model->spec->key)
        replace_spec(&model->spec, first);
    struct residency all = {.priority = INT32_MIN};
    bool expires = true;
    const struct model_name *name;
    TAILQ_FOREACH (name, &model->names, link) {
        const struct model_settings *settings = name->spec->settings;
        all.pinned |= settings->pinned;
        all.priority = MAX(all.priority, settings->priority);
        all.idle_ttl_ms = MAX(all.idle_ttl_ms, settings->idle_ttl_ms);
        expires &= settings->idle_ttl_ms > 0;
    }
    all.idle_ttl_ms = expires ? all.idle_ttl_ms : 0;
    model->residency = all;
}

void model_put_first(struct model *model, const char *id)
{
    struct model_name *name = model_find_name(model, id);
    if (!name)
        return;
    TAILQ_REMOVE(&model->names, name, link);
    TAILQ_INSERT_HEAD(&model->names, name, link);
    settle(model);
}

/* Adds the name, or gives it this spec. False if memory ran out. */
static bool put_name(struct core *core, struct model *model, struct model_spec *spec)
{
    struct model_name *name = model_find_name(model, spec->id);
    if (name) {
        replace_spec(&name->spec, spec);
        return true;
    }
    name = malloc(sizeof *name);
    if (!name)
        return false;
    *name = (struct model_name){.spec = model_spec_ref(spec)};
    TAILQ_INSERT_TAIL(&model->names, name, link);
    if (model->plan.dry_run.step_count > 0)
        core->hooks.plan_changed(core, model); /* plans are stored by name */
    return true;
}

static void drop_name(struct model *model, struct model_name *name)
{
    TAILQ_REMOVE(&model->names, name, link);
    model_spec_unref(name->spec);
    free(name);
}

/* It is superseded until a name is assigned to it. One that is not listed stays so: it replaces
 * nothing, is neither pinned nor stored nor shown, and ends with its last user. */
static struct model *create(struct core *core, struct model_spec *spec, bool listed)
{
    struct model *model = calloc(1, sizeof *model);
    if (!model)
        return NULL;
    TAILQ_INIT(&model->names);
    if (!put_name(core, model, spec)) {
        free(model);
        return NULL;
    }
    model->spec = model_spec_ref(spec);
    model->superseded = true;
    model->listed = listed;
    settle(model);
    if (listed)
        TAILQ_INSERT_TAIL(&core->models, model, link);
    return model;
}

struct model *model_create_vocabulary(struct core *core, struct model_spec *spec)
{
    struct model *model = create(core, spec, false);
    if (model)
        model->vocabulary = vocabulary_name_of(spec);
    return model;
}

void model_free(struct core *core, struct model *model)
{
    if (model->listed)
        TAILQ_REMOVE(&core->models, model, link);
    for (struct model_name *name = TAILQ_FIRST(&model->names), *next; name; name = next) {
        next = TAILQ_NEXT(name, link);
        model_spec_unref(name->spec);
        free(name);
    }
    model_spec_unref(model->spec);
    free(model);
}

static void drop_if_stale(struct core *core, struct model *model)
{
    if (model->users == 0 && model->superseded)
        model_free(core, model);
}

static struct model *find_by_key(const struct core *core, uint64_t key)
{
    struct model *model;
    TAILQ_FOREACH (model, &core->models, link)
        if (model->spec->key == key)
            break;
    return model;
}

static bool is_among(const struct model_spec *spec, const struct catalog_entry *entries,
                     size_t entry_count)
{
    for (size_t i = 0; i < entry_count; i++)
        if (entries[i].spec == spec)
            return true;
    return false;
}

/* The record that this name stands for, if a request has shown that since `listed_ms`. */
static const struct model *asked_since(const struct core *core, const char *id, int64_t listed_ms)
{
    const struct model *model;
    TAILQ_FOREACH (model, &core->models, link) {
        const struct model_name *name = model->superseded ? NULL : model_find_name(model, id);
        if (name && name->asked_ms && name->asked_ms >= listed_ms &&
            name->spec->generation >= core->config->generation)
            break;
    }
    return model;
}

/* Gives the record the names that `entries` or later requests have for its key. Without any it is
 * superseded, and keeps its last ones. May free the record. */
static void review(struct core *core, struct model *model, const struct catalog_entry *entries,
                   size_t entry_count, int64_t listed_ms)
{
    bool served = false;
    bool saving_off = false;
    for (struct model_name *name = TAILQ_FIRST(&model->names); name; name = TAILQ_NEXT(name, link))
        served |= asked_since(core, name->spec->id, listed_ms) == model;
    for (size_t i = 0; i < entry_count; i++) {
        struct model_spec *spec = entries[i].spec;
        if (spec && spec->key == model->spec->key) {
            if (asked_since(core, spec->id, listed_ms))
                continue;
            model->superseded = false;
            served |= put_name(core, model, spec);
        } else if (spec && model_find_name(model, spec->id)) {
            saving_off |= !spec->options.saving.state_dir;
        }
    }
    model->superseded = !served;
    model->saving_off = !served && saving_off;
    for (struct model_name *name = TAILQ_FIRST(&model->names), *next; served && name; name = next) {
        next = TAILQ_NEXT(name, link);
        if ((name->spec->key != model->spec->key || !is_among(name->spec, entries, entry_count)) &&
            asked_since(core, name->spec->id, listed_ms) != model)
            drop_name(model, name);
    }
    settle(model);
    drop_if_stale(core, model);
}

static bool has_twin_after(const struct catalog_entry *entry, const struct catalog_entry *end)
{
    for (const struct catalog_entry *later = entry + 1; entry->spec && later < end; later++)
        if (later->spec && later->spec->key == entry->spec->key)
            return true;
    return false;
}

void models_review(struct core *core, const struct catalog_entry *entries, size_t entry_count,
                   int64_t listed_ms)
{
    /* A name bears on its engine before anyone asks for it: it may be the one that is pinned. */
    for (size_t i = 0; i < entry_count; i++)
        if (has_twin_after(&entries[i], entries + entry_count) &&
            !find_by_key(core, entries[i].spec->key))
            create(core, entries[i].spec, true);
    for (struct model *model = TAILQ_FIRST(&core->models), *next; model; model = next) {
        next = TAILQ_NEXT(model, link);
        review(core, model, entries, entry_count, listed_ms);
    }
}

static bool have_same_paths(const struct model_spec *one, const struct model_spec *other)
{
    const struct engine_files *files = &one->options.files;
    bool same = files->count == other->options.files.count;
    for (size_t i = 0; same && i < files->count; i++)
        same = strcmp(files->items[i].path, other->options.files.items[i].path) == 0;
    return same;
}

/* Between reloads, a name's key changes only with its files. The other names for those paths go
 * with it, or one that is pinned would keep the old weights in memory. */
static void move_names(struct core *core, struct model *from, struct model *to,
                       const struct model_spec *asked)
{
    bool any_stays = false;
    struct model_name *name;
    TAILQ_FOREACH (name, &from->names, link) {
        if (!model_find_name(to, name->spec->id) && have_same_paths(name->spec, asked))
            put_name(core, to, name->spec);
        any_stays |= !model_find_name(to, name->spec->id);
    }
    from->superseded = !any_stays;
    name = TAILQ_FIRST(&from->names);
    for (struct model_name *next; any_stays && name; name = next) {
        next = TAILQ_NEXT(name, link);
        if (model_find_name(to, name->spec->id))
            drop_name(from, name);
    }
    settle(from);
}

/* Makes `model` the one that the spec's name stands for. False if memory ran out. */
static bool assign(struct core *core, struct model *model, struct model_spec *spec)
{
    if (!put_name(core, model, spec))
        return false;
    for (struct model_name *name = TAILQ_FIRST(&model->names), *next; name; name = next) {
        next = TAILQ_NEXT(name, link);
        if (name->spec == spec)
            name->asked_ms = core->now_ms;
        if (model->superseded && name->spec != spec)
            drop_name(model, name);
    }
    model->superseded = model->saving_off = false;
    for (struct model *other = TAILQ_FIRST(&core->models), *next; other; other = next) {
        next = TAILQ_NEXT(other, link);
        if (other == model || !model_find_name(other, spec->id))
            continue;
        if (!other->superseded)
            move_names(core, other, model, spec);
        other->saving_off |= other->superseded && !spec->options.saving.state_dir;
        drop_if_stale(core, other);
    }
    settle(model);
    return true;
}

struct model *model_acquire(struct core *core, struct model_spec *spec)
{
    /* A request that began before a reload is served as it asked, and undoes nothing. */
    bool current = !spec->what_if && spec->generation >= core->config->generation;
    struct model *model = spec->what_if ? NULL : find_by_key(core, spec->key);
    if (!model)
        model = create(core, spec, !spec->what_if);
    if (!model || (current && !assign(core, model, spec)))
        return NULL;
    model->users++;
    return model;
}

void model_release(struct core *core, struct model *model)
{
    assert(model->users > 0);
    model->users--;
    drop_if_stale(core, model);
}

size_t model_step_count(const struct model *model)
{
    const struct engine_plan *plan = &model->plan.dry_run;
    int32_t min_context = model->spec->options.min_context;
    size_t count = model_spec_basic_step(model->spec) + 1;
    if (model->spec->text_only && count < plan->step_count)
        count++;
    while (min_context > 0 && count < plan->step_count && plan->steps[count].context >= min_context)
        count++;
    return count;
}

int64_t model_extra_bytes(const struct model *model, size_t step)
{
    const struct engine_plan_step *steps = model->plan.dry_run.steps;
    size_t basic = model_spec_basic_step(model->spec);
    return MAX(need_total_bytes(steps[step].total) - need_total_bytes(steps[basic].total), 0);
}

size_t model_first_step(const struct model *model)
{
    size_t step = 0, unlimited = model_spec_basic_step(model->spec) - model->spec->drafts;
    while (step < unlimited &&
           model_extra_bytes(model, step) - model_extra_bytes(model, unlimited) >
               model->spec->extra_limit_bytes)
        step++;
    return step;
}

size_t model_text_step(const struct model *model)
{
    return MIN(model_spec_basic_step(model->spec) + (model->spec->text_only != NULL),
               model_step_count(model) - 1);
}

struct need model_need(const struct model *model, size_t step)
{
    return need_add(model->plan.dry_run.steps[step].total, model->plan.raise);
}
