/* The shape that a plan is for, why it is that one, and what it leaves on disk. */
#include "admission/report/report.h"

#include "base/units.h"

static void explain_choice(struct buf *out, const struct model_spec *spec)
{
    const struct allowance *allowance = &spec->allowance;
    if (!allowance->bytes) {
        buf_printf(out,
                   spec->drafts ? "To its basic shape, auto adds only what drafting takes: %s."
                                : "This is its basic shape, and auto adds nothing: %s.",
                   allowance->cause);
        return;
    }
    struct engine_shape basic = engine_options_shape(&spec->options, model_spec_basic_step(spec));
    buf_printf(out, "To its basic shape (context %d, parallel %d), auto may add %sabout %s: %s.",
               basic.context, basic.parallel, spec->drafts ? "what drafting takes, and " : "",
               size_format(allowance->bytes).text, allowance->cause);
}

static void explain_step(struct buf *out, const struct model_spec *spec,
                         const struct shape_forecast *shape)
{
    if (spec->allowance.bytes || spec->drafts)
        buf_printf(out, " This shape adds %s.", size_format(shape->extra_bytes).text);
    if (shape->first_step > 0)
        buf_puts(out, " The dry run ruled out a larger one.");
    if (shape->step <= shape->first_step)
        return;
    if (shape->roomiest_step < shape->step) {
        struct engine_shape next = engine_options_shape(&spec->options, shape->roomiest_step);
        buf_printf(out,
                   " There is room again for context %d and parallel %d, so a prompt that needs "
                   "more context reloads it.",
                   next.context, next.parallel);
        return;
    }
    if (shape->was_refused) {
        buf_puts(out, " The allocator refused a larger one, which is tried again after an unload.");
        return;
    }
    if (model_spec_lacks_projector(spec, shape->step)) {
        buf_puts(out, " Its projector has no room, so it takes only text.");
        return;
    }
    struct engine_shape largest = engine_options_shape(&spec->options, shape->first_step);
    bool lacks_head = largest.head && !engine_options_shape(&spec->options, shape->step).head;
    buf_printf(out, " With more room, it would take context %d and parallel %d%s.", largest.context,
               largest.parallel, lacks_head ? ", and its prediction head" : "");
}

void report_lookup_table(cJSON *object, const struct model_spec *spec)
{
    if (spec->command || !spec->info.table_bytes) {
        cJSON_AddNullToObject(object, "lookup_table");
        return;
    }
    cJSON *table = cJSON_AddObjectToObject(object, "lookup_table");
    json_add_int(table, "disk_bytes", spec->info.table_bytes);
    json_add_int(table, "cache_bytes", spec->info.table_bytes / ENGINE_CACHED_SHARE_OF_TABLE);
}

void report_shape(cJSON *object, const struct model_spec *spec, const struct forecast *forecast)
{
    if (spec->command) {
        cJSON_AddNullToObject(object, "shape");
        return;
    }
    struct engine_shape shape = engine_options_shape(&spec->options, forecast->shape.step);
    cJSON *entry = cJSON_AddObjectToObject(object, "shape");
    json_add_int(entry, "parallel", shape.parallel);
    json_add_text(entry, "kv_layout", shape.kv_per_slot ? "split" : "unified");
    json_add_int(entry, "ubatch_size", shape.ubatch_size);
    cJSON_AddBoolToObject(entry, "head", shape.head);
    json_add_int(entry, "extra_bytes", forecast->shape.extra_bytes);
    json_add_int(entry, "allowance_bytes", spec->allowance.bytes);
    struct buf reason = {0};
    explain_choice(&reason, spec);
    explain_step(&reason, spec, &forecast->shape);
    if (model_spec_is_stretched(spec, forecast->step.context))
        buf_printf(&reason, " The context passes the %d tokens that the model was trained for.",
                   spec->info.trained_context);
    json_add_text(entry, "reason", buf_text(&reason));
    buf_free(&reason);
}
