/* The plan cache: one file for each model id. Names that share a load have a copy each. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <xxhash.h>

#include "admission/report/report.h"
#include "admission/store/store.h"
#include "base/version.h"

enum {
    PLAN_FORMAT_VERSION = 1,
    CHECK_BYTES = 17,
};

static void plan_path(const struct store *store, const struct model_spec *spec, char out[PATH_MAX])
{
    (void)snprintf(out, PATH_MAX, "%s/plans/%016" PRIx64 ".json", store->folder,
                   (uint64_t)XXH3_64bits(spec->id, strlen(spec->id)));
}

/* Ties the figures to the model, its settings and this build, and shows any change to them. */
static void plan_check(const struct model_spec *spec, const struct model_plan *plan,
                       char out[CHECK_BYTES])
{
    uint64_t hash = XXH3_64bits_withSeed(ROOMD_BUILD, strlen(ROOMD_BUILD), spec->key);
    hash = XXH3_64bits_withSeed(&plan->raise, sizeof plan->raise, hash);
    for (size_t i = 0; i < plan->dry_run.step_count; i++) {
        const struct engine_plan_step *step = &plan->dry_run.steps[i];
        const struct need parts[] = {step->total, step->weights, step->kv, step->compute,
                                     step->overhead};
        hash = XXH3_64bits_withSeed(parts, sizeof parts, hash + (uint64_t)step->context);
    }
    (void)snprintf(out, CHECK_BYTES, "%016" PRIx64, hash);
}

static bool read_need(const cJSON *object, struct need *out)
{
    return json_get_count(object, "device_bytes", &out->device_bytes) &&
           json_get_count(object, "host_bytes", &out->host_bytes);
}

static bool read_step(const cJSON *object, struct engine_plan_step *out)
{
    int64_t context = 0;
    bool valid = json_get_count(object, "context", &context) && context <= INT32_MAX;
    out->context = (int32_t)context;
    return valid && read_need(object, &out->total) &&
           read_need(json_get(object, "weights"), &out->weights) &&
           read_need(json_get(object, "kv"), &out->kv) &&
           read_need(json_get(object, "compute"), &out->compute) &&
           read_need(json_get(object, "overhead"), &out->overhead);
}

static bool read_plan(const cJSON *tree, const struct model_spec *spec, struct model_plan *out)
{
    int64_t version = 0;
    if (!json_get_count(tree, "version", &version) || version != PLAN_FORMAT_VERSION ||
        !read_need(json_get(tree, "raise"), &out->raise))
        return false;
    const cJSON *steps = json_get(tree, "steps");
    const cJSON *step;
    cJSON_ArrayForEach (step, steps)
        if (out->dry_run.step_count == ENGINE_PLAN_STEPS_MAX ||
            !read_step(step, &out->dry_run.steps[out->dry_run.step_count++]))
            return false;
    char check[CHECK_BYTES];
    plan_check(spec, out, check);
    const char *stored_check = json_get_string(tree, "check");
    return stored_check && strcmp(stored_check, check) == 0;
}

void store_read_plan(const struct store *store, const struct model_spec *spec,
                     struct model_plan *out)
{
    char path[PATH_MAX];
    plan_path(store, spec, path);
    struct fault fault;
    cJSON *tree = store_read_json(path, &fault);
    struct model_plan plan = {0};
    *out = read_plan(tree, spec, &plan) ? plan : (struct model_plan){0};
    cJSON_Delete(tree);
}

static void put_plan(struct store *store, const struct model *model, const struct model_spec *name)
{
    char check[CHECK_BYTES];
    plan_check(model->spec, &model->plan, check);
    cJSON *tree = cJSON_CreateObject();
    json_add_int(tree, "version", PLAN_FORMAT_VERSION);
    json_add_text(tree, "id", name->id);
    json_add_text(tree, "check", check);
    need_add_to_json(cJSON_AddObjectToObject(tree, "raise"), model->plan.raise);
    cJSON *steps = cJSON_AddArrayToObject(tree, "steps");
    for (size_t i = 0; i < model->plan.dry_run.step_count; i++) {
        const struct engine_plan_step *step = &model->plan.dry_run.steps[i];
        cJSON *object = json_append_object(steps);
        json_add_int(object, "context", step->context);
        need_add_to_json(object, step->total);
        report_breakdown(object, step);
    }
    char path[PATH_MAX];
    plan_path(store, name, path);
    writer_put(store->writer, path, tree, NULL);
}

void store_put_plan(struct store *store, const struct model *model)
{
    const struct model_name *name;
    TAILQ_FOREACH (name, &model->names, link)
        if (!model->superseded)
            put_plan(store, model, name->spec);
}
