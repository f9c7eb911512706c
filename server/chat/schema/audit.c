/* Finds what a strict schema asks for that could be neither enforced nor checked. */
#include <string.h>

#include "server/chat/schema/validator.h"

enum shape {
    ONE_SCHEMA,
    SCHEMA_LIST,
    SCHEMA_OR_LIST,
    SCHEMA_MAP,
    PATTERN_MAP,
    DEPENDENCY_MAP,
    LIST,
    NUMBER,
    BOUND, /* in draft 4, a boolean */
    FACTOR,
    PATTERN,
    TYPE,
};

static const struct {
    const char *keyword;
    enum shape shape;
} SHAPES[] = {
    {"type", TYPE},
    {"properties", SCHEMA_MAP},
    {"required", LIST},
    {"enum", LIST},
    {"items", SCHEMA_OR_LIST},
    {"additionalProperties", ONE_SCHEMA},
    {"allOf", SCHEMA_LIST},
    {"anyOf", SCHEMA_LIST},
    {"oneOf", SCHEMA_LIST},
    {"prefixItems", SCHEMA_LIST},
    {"additionalItems", ONE_SCHEMA},
    {"unevaluatedItems", ONE_SCHEMA},
    {"unevaluatedProperties", ONE_SCHEMA},
    {"propertyNames", ONE_SCHEMA},
    {"contains", ONE_SCHEMA},
    {"not", ONE_SCHEMA},
    {"if", ONE_SCHEMA},
    {"then", ONE_SCHEMA},
    {"else", ONE_SCHEMA},
    {"patternProperties", PATTERN_MAP},
    {"dependencies", DEPENDENCY_MAP},
    {"dependentRequired", DEPENDENCY_MAP},
    {"dependentSchemas", DEPENDENCY_MAP},
    {"pattern", PATTERN},
    {"minimum", NUMBER},
    {"maximum", NUMBER},
    {"exclusiveMinimum", BOUND},
    {"exclusiveMaximum", BOUND},
    {"multipleOf", FACTOR},
    {"minLength", NUMBER},
    {"maxLength", NUMBER},
    {"minItems", NUMBER},
    {"maxItems", NUMBER},
    {"minContains", NUMBER},
    {"maxContains", NUMBER},
    {"minProperties", NUMBER},
    {"maxProperties", NUMBER},
};

static const char MALFORMED[] = "has a value that JSON Schema does not allow: correct it";
static const char UNSUPPORTED[] =
    "cannot be enforced, as roomd does not support that regular expression: change it, or set "
    "`strict` to false";

/* The schemas found so far, each once, in the order in which they are audited. */
struct audit {
    struct validator *validator;
    struct table schemas;
};

static const char *add_schema(struct audit *audit, const cJSON *schema)
{
    const void *key = schema;
    if (cJSON_IsObject(schema))
        audit->validator->no_memory |=
            table_add(&audit->schemas, (const void *)&key, sizeof key) < 0;
    return cJSON_IsObject(schema) || cJSON_IsBool(schema) ? NULL : MALFORMED;
}

static const char *audit_pattern(struct audit *audit, const char *pattern)
{
    if (!pattern)
        return MALFORMED;
    return validator_match(audit->validator, pattern, "") == MATCH_UNKNOWN ? UNSUPPORTED : NULL;
}

static const char *add_children(struct audit *audit, const cJSON *keyword, enum shape shape)
{
    const char *reason = NULL;
    for (const cJSON *item = keyword->child; item && !reason; item = item->next) {
        if (shape == PATTERN_MAP)
            reason = audit_pattern(audit, item->string);
        if (!reason && !(shape == DEPENDENCY_MAP && cJSON_IsArray(item)))
            reason = add_schema(audit, item);
    }
    return reason;
}

static const char *audit_keyword(struct audit *audit, const cJSON *schema, const cJSON *keyword,
                                 enum shape shape)
{
    bool is_list = cJSON_IsArray(keyword);
    switch (shape) {
    case ONE_SCHEMA:
        return add_schema(audit, keyword);
    case SCHEMA_OR_LIST:
        return is_list ? add_children(audit, keyword, shape) : add_schema(audit, keyword);
    case SCHEMA_LIST:
        return is_list ? add_children(audit, keyword, shape) : MALFORMED;
    case LIST:
        return is_list ? NULL : MALFORMED;
    case NUMBER:
    case BOUND:
        return cJSON_IsNumber(keyword) || (shape == BOUND && cJSON_IsBool(keyword)) ? NULL
                                                                                    : MALFORMED;
    case FACTOR:
        return cJSON_GetNumberValue(keyword) > 0 ? NULL : MALFORMED;
    case PATTERN:
        return audit_pattern(audit, cJSON_GetStringValue(keyword));
    case TYPE:
        return schema_named_types(schema) ? NULL : MALFORMED;
    default:
        return cJSON_IsObject(keyword) ? add_children(audit, keyword, shape) : MALFORMED;
    }
}

static const char *audit_schema(struct audit *audit, const cJSON *schema)
{
    struct validator *validator = audit->validator;
    const char *reason = NULL;
    validator->refusing_schema = schema;
    for (const cJSON *item = schema->child; item && !reason && validator_spend(validator, 40);
         item = item->next) {
        validator->refusing_keyword = item->string;
        for (size_t i = 0; !cJSON_IsNull(item) && i < COUNT_OF(SHAPES); i++)
            if (strcmp(SHAPES[i].keyword, item->string) == 0)
                reason = audit_keyword(audit, schema, item, SHAPES[i].shape);
    }
    const cJSON *reference = reason ? NULL : validator_reference(schema);
    if (!reference)
        return reason;
    validator->refusing_keyword = reference->string;
    return add_schema(audit, validator_follow(validator, reference))
               ? "points to nothing inside this schema"
               : NULL;
}

const char *validator_audit(struct validator *validator)
{
    struct audit audit = {.validator = validator};
    const char *reason = NULL;
    add_schema(&audit, validator->root);
    for (int i = 0; i < audit.schemas.count && !reason; i++) {
        const void *schema = NULL;
        memcpy((void *)&schema, table_key(&audit.schemas, i), sizeof schema);
        reason = audit_schema(&audit, schema);
    }
    table_free(&audit.schemas);
    return validator_spend(validator, 0) ? reason : NULL;
}
