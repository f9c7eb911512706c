#include "ctl/import/swap_filters.h"

#include <string.h>

/* The setting that is the default of a request's field, or NULL. */
static const char *default_for(const char *field)
{
    static const char *const keys[] = {
        "max_tokens",
        "reasoning_effort",
        "seed",
        "stop",
#define PARAMETER(name, ...) #name,
#include "base/sampling.def"
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strcmp(keys[i], field) == 0)
            return keys[i];
    return strcmp(field, "repetition_penalty") == 0 ? "repeat_penalty" : NULL;
}

static void take_parameter(struct conf_section *section, const cJSON *parameter)
{
    const char *origin = draft_format(section->draft, "the filter's %s", parameter->string);
    const char *key = default_for(parameter->string);
    if (strcmp(parameter->string, "chat_template_kwargs") == 0) {
        struct buf json = {0};
        json_print(cJSON_Duplicate(parameter, true), &json);
        section->draft->failed |= json.failed;
        section_add_variables(section, origin, buf_text(&json));
        buf_free(&json);
    } else if (!key) {
        section_lose(section, origin, "roomd has no default for it, so send it with each request");
    } else if (cJSON_IsArray(parameter)) {
        for (const cJSON *item = parameter->child; item; item = item->next)
            section_set(section, origin, key, item->valuestring ? item->valuestring : "");
    } else {
        section_set(section, origin, key, parameter->valuestring ? parameter->valuestring : "");
    }
}

static const cJSON *first_member(const cJSON *object)
{
    return cJSON_IsObject(object) ? object->child : NULL;
}

static void take_parameters(struct conf_section *section, const cJSON *parameters)
{
    for (const cJSON *member = first_member(parameters); member; member = member->next)
        take_parameter(section, member);
}

static void drop_alias(struct conf_section *model, const char *name)
{
    for (struct conf_line **link = &model->lines; *link; link = &(*link)->next) {
        if (strcmp((*link)->key, "alias") == 0 && strcasecmp((*link)->text, name) == 0) {
            *link = (*link)->next;
            return;
        }
    }
}

static void add_variant(struct conf_section *model, const cJSON *parameters)
{
    drop_alias(model, parameters->string);
    struct conf_section *variant = draft_add_model(model->draft, parameters->string);
    if (!variant)
        return;
    variant->unfinished = model->unfinished;
    struct conf_line **link = &variant->lines;
    for (const struct conf_line *line = model->lines; line; line = line->next) {
        if (strcmp(line->key, "alias") == 0)
            continue;
        *link = arena_take(&model->draft->arena, sizeof **link);
        model->draft->failed |= !*link;
        if (!*link)
            return;
        **link = (struct conf_line){NULL, line->key, line->text};
        link = &(*link)->next;
    }
    take_parameters(variant, parameters);
}

void swap_filters_translate(struct conf_section *model, const cJSON *filters)
{
    const cJSON *forced = json_get(filters, "setParams");
    const cJSON *by_name = json_get(filters, "setParamsByID");
    for (const cJSON *filter = first_member(filters); filter; filter = filter->next) {
        const char *origin = draft_format(model->draft, "filters.%s", filter->string);
        if (filter == forced || filter == by_name)
            section_lose(model, origin,
                         "its values became defaults, which a request's own values override");
        else
            section_lose(model, origin, "roomd does not rewrite requests");
    }
    take_parameters(model, forced);
    for (const cJSON *name = first_member(by_name); name; name = name->next)
        if (strcmp(name->string, model->name) != 0)
            add_variant(model, name);
    take_parameters(model, json_get(by_name, model->name));
}
