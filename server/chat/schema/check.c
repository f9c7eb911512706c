#include "server/chat/schema/check.h"

#include "server/chat/schema/validator.h"

enum {
    WORK_MAX = 400000000 /* about a second */
};

static int explain(const struct validator *validator, const cJSON *value, const char *param,
                   struct fault *fault)
{
    if (validator->no_memory)
        return fault_no_memory(fault);
    if (validator->work_left < 0)
        return fault_invalid(fault, param, "is too large to check against the strict schema");
    if (!validator->refusing_schema)
        return fault_invalid(fault, param, "breaks the strict schema");
    struct buf in_value = {0};
    struct buf in_schema = {0};
    schema_find_path(value, validator->refused_value, &in_value);
    schema_find_path(validator->root, validator->refusing_schema, &in_schema);
    fault_invalid(fault, param,
                  "breaks the strict schema: the value at #%.250s fails `%s` at #%.250s. That is "
                  "checked only at the end, so state it in the prompt, or try again",
                  buf_text(&in_value), validator->refusing_keyword, buf_text(&in_schema));
    buf_free(&in_value);
    buf_free(&in_schema);
    return -1;
}

int schema_check(const cJSON *schema, const struct buf *text, const char *param,
                 struct fault *fault)
{
    cJSON *value = json_parse(buf_text(text), text->size_bytes, fault);
    if (!value && fault->kind == FAULT_NO_MEMORY)
        return -1;
    if (!value)
        return fault_invalid(fault, param, "cannot be checked against the strict schema: %s",
                             fault->message);
    struct validator validator = {.root = schema, .work_left = WORK_MAX};
    bool valid = validator_accepts(&validator, schema, value) && validator_spend(&validator, 0);
    int result = valid ? 0 : explain(&validator, value, param, fault);
    validator_free(&validator);
    cJSON_Delete(value);
    return result;
}
