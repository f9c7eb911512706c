#include "server/inference/fields.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "server/inference/ignored.h"

bool fields_ok(const struct fields *fields)
{
    return fields->fault->kind == FAULT_NONE;
}

static void prepend_step(struct fault *fault, const char *name, int index)
{
    char subscript[16] = "";
    if (index >= 0)
        (void)snprintf(subscript, sizeof subscript, "[%d]", index);
    char path[2 * sizeof fault->param];
    (void)snprintf(path, sizeof path, "%.64s%s%s%s", name, subscript, fault->param[0] ? "." : "",
                   fault->param);
    COPY_TEXT(fault->param, path);
}

void fields_refuse(const struct fields *fields, const char *name, const char *format, ...)
{
    if (!fields_ok(fields))
        return;
    struct fault *fault = fields->fault;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(fault->message, sizeof fault->message, format, args);
    va_end(args);
    COPY_TEXT(fault->param, name ? name : "");
    for (; fields->parent; fields = fields->parent)
        prepend_step(fault, fields->name, fields->index);
    fault_invalid(fault, fault->param, "'%s' %s", fault->param, fault->message);
}

void fields_no_memory(const struct fields *fields)
{
    if (fields_ok(fields))
        fault_no_memory(fields->fault);
}

void fields_take_whole(const struct fields *fields)
{
    ignored_note_whole(fields->object);
}

void fields_skip(const struct fields *item, const char *name)
{
    if (name)
        field_item(item, name);
    else
        fields_take_whole(item);
    struct fault path = {0};
    COPY_TEXT(path.param, name ? name : "");
    for (; item->parent; item = item->parent)
        prepend_step(&path, item->name, item->index);
    if (item->ignored)
        ignored_add(item->ignored, path.param);
}

const cJSON *field_item(const struct fields *fields, const char *name)
{
    const cJSON *item = json_get(fields->object, name);
    ignored_note_read(fields->object, item);
    return item;
}

bool field_is_blank(const struct fields *fields, const char *name)
{
    const cJSON *item = field_item(fields, name);
    return !item || cJSON_IsFalse(item) || (cJSON_IsString(item) && !item->valuestring[0]) ||
           (cJSON_IsArray(item) && !item->child);
}

static const cJSON *typed(const struct fields *fields, const char *name,
                          cJSON_bool (*has_type)(const cJSON *), const char *type)
{
    const cJSON *item = field_item(fields, name);
    if (!item || has_type(item))
        return item;
    fields_refuse(fields, name, "must be %s", type);
    return NULL;
}

struct fields fields_root(const cJSON *body, struct fault *fault)
{
    *fault = (struct fault){0};
    if (!cJSON_IsObject(body)) {
        fault_set(fault, FAULT_INVALID, "the request body must be a JSON object");
        body = NULL;
    }
    return (struct fields){.object = body, .fault = fault, .index = -1};
}

struct fields fields_child(const struct fields *parent, const char *name)
{
    return (struct fields){
        typed(parent, name, cJSON_IsObject, "an object"), parent->fault, parent, name, -1, NULL};
}

static void move_to(struct fields *item, const cJSON *element)
{
    item->index++;
    if (element && !cJSON_IsObject(element))
        fields_refuse(item, NULL, "must be an object");
    item->object = fields_ok(item) ? element : NULL;
}

struct fields fields_first(const struct fields *parent, const char *name)
{
    const cJSON *array = field_array(parent, name);
    struct fields item = {NULL, parent->fault, parent, name, -1, NULL};
    move_to(&item, array ? array->child : NULL);
    return item;
}

void fields_next(struct fields *item)
{
    move_to(item, item->object->next);
}

const char *field_string(const struct fields *fields, const char *name)
{
    return cJSON_GetStringValue(typed(fields, name, cJSON_IsString, "a string"));
}

const cJSON *field_array(const struct fields *fields, const char *name)
{
    return typed(fields, name, cJSON_IsArray, "an array");
}

bool field_bool(const struct fields *fields, const char *name, bool unset)
{
    const cJSON *item = typed(fields, name, cJSON_IsBool, "true or false");
    return item ? cJSON_IsTrue(item) : unset;
}

double field_number(const struct fields *fields, const char *name, double min, double max)
{
    const cJSON *item = field_item(fields, name);
    if (cJSON_IsNumber(item) && item->valuedouble >= min && item->valuedouble <= max)
        return item->valuedouble;
    if (item)
        fields_refuse(fields, name, "must be a number from %g to %g", min, max);
    return NAN;
}

int64_t field_int(const struct fields *fields, const char *name, int64_t min, int64_t max,
                  int64_t unset)
{
    const cJSON *item = field_item(fields, name);
    int64_t value = 0;
    if (json_to_int(item, &value) && value >= min && value <= max)
        return value;
    if (item)
        fields_refuse(fields, name, "must be an integer from %" PRId64 " to %" PRId64, min, max);
    return unset;
}

int field_choice(const struct fields *fields, const char *name, const char *const *choices,
                 int unset)
{
    const char *value = field_string(fields, name);
    if (!value)
        return unset;
    for (int i = 0; choices[i]; i++) {
        if (strcmp(value, choices[i]) == 0)
            return i;
    }
    struct buf listed = {0};
    for (int i = 0; choices[i]; i++)
        buf_printf(&listed, "%s%s", i ? ", " : "", choices[i]);
    fields_refuse(fields, name, "must be one of: %s; not '%.64s'", buf_text(&listed), value);
    buf_free(&listed);
    return unset;
}

const char *field_required(const struct fields *fields, const char *name)
{
    if (!field_item(fields, name))
        fields_refuse(fields, name, "is required");
    return name;
}

const char *field_name(const struct fields *fields, const char *name)
{
    const char *value = field_string(fields, field_required(fields, name));
    if (value && !value[0])
        fields_refuse(fields, name, "must not be empty");
    return value ? value : "";
}
