#include "server/chat/schema/validator.h"

#include <string.h>
#include <unistr.h>

#include "base/account.h"
#include "server/chat/schema/decimal.h"
#include "server/chat/schema/equality.h"
#include "server/chat/schema/formats.h"

enum {
    DEPTH_MAX = 400, /* of schemas: six for each level of the deepest value */
    NUMBERS = SCHEMA_INTEGER | SCHEMA_FRACTION,
};

enum remembered {
    REMEMBERED_NONE,
    REMEMBERED_REFUSED,
    REMEMBERED_ACCEPTED,
};

/* One keyword of one schema, and the value that it judges. */
struct keyword_test {
    struct validator *validator;
    const cJSON *schema, *keyword, *value;
    bool *evaluated; /* NULL, or a mark for each child that some keyword has dealt with */
};

static bool judge(struct validator *validator, const cJSON *schema, const cJSON *value,
                  bool *evaluated, bool alone);

static bool is_keyword(const struct keyword_test *test, const char *name)
{
    return strcmp(test->keyword->string, name) == 0;
}

/* ---- Any value ---- */

static bool check_type(const struct keyword_test *test)
{
    unsigned types = schema_named_types(test->schema);
    return !types || (types & schema_type_of(test->value));
}

static bool check_const(const struct keyword_test *test)
{
    return values_are_equal(test->validator, test->keyword, test->value);
}

static bool check_enum(const struct keyword_test *test)
{
    if (test->keyword == test->validator->known_list || !cJSON_IsArray(test->keyword))
        return true;
    for (const cJSON *item = test->keyword->child; item; item = item->next)
        if (values_are_equal(test->validator, item, test->value))
            return true;
    return false;
}

/* ---- Numbers and strings ---- */

static bool check_bound(const struct keyword_test *test)
{
    if (!cJSON_IsNumber(test->keyword))
        return true;
    bool lower = strstr(test->keyword->string, "inimum") != NULL;
    bool open =
        *test->keyword->string == 'e' ||
        cJSON_IsTrue(json_get(test->schema, lower ? "exclusiveMinimum" : "exclusiveMaximum"));
    struct decimal bound = decimal_of(test->keyword);
    struct decimal value = decimal_of(test->value);
    return decimal_compare(lower ? &value : &bound, lower ? &bound : &value) >= open;
}

static bool check_multiple(const struct keyword_test *test)
{
    if (!(cJSON_GetNumberValue(test->keyword) > 0))
        return true;
    struct decimal factor = decimal_of(test->keyword);
    struct decimal value = decimal_of(test->value);
    return decimal_is_multiple(&value, &factor);
}

/* "minLength", "maxItems" and their like. */
static bool check_size(const struct keyword_test *test)
{
    const char *text = cJSON_GetStringValue(test->value);
    double size = text ? (double)u8_mbsnlen((const uint8_t *)text, strlen(text))
                       : cJSON_GetArraySize(test->value);
    double limit = cJSON_GetNumberValue(test->keyword);
    validator_spend(test->validator, (int64_t)size);
    return test->keyword->string[1] == 'i' ? !(size < limit) : !(size > limit);
}

static bool check_pattern(const struct keyword_test *test)
{
    const char *pattern = cJSON_GetStringValue(test->keyword);
    return !pattern ||
           validator_match(test->validator, pattern, test->value->valuestring) != MATCH_NO;
}

/* A value that the schema itself lists is taken to have its format. */
static bool check_format(const struct keyword_test *test)
{
    const struct string_format *format = string_format_of(test->schema);
    const char *text = test->value->valuestring;
    if (!format || json_get(test->schema, "enum") || json_get(test->schema, "const"))
        return true;
    return (!format->max_characters ||
            u8_mbsnlen((const uint8_t *)text, strlen(text)) <= format->max_characters) &&
           validator_match(test->validator, format->pattern, text) != MATCH_NO;
}

/* ---- Arrays and objects ---- */

static bool check_child(const struct keyword_test *test, const cJSON *schema, const cJSON *child,
                        size_t index)
{
    if (!judge(test->validator, schema, child, NULL, false))
        return false;
    if (test->evaluated)
        test->evaluated[index] = true;
    return true;
}

static bool check_unique(const struct keyword_test *test)
{
    return !cJSON_IsTrue(test->keyword) || items_are_unique(test->validator, test->value);
}

/* A tuple's own items, or the rest of them. */
static bool check_items(const struct keyword_test *test)
{
    const cJSON *tuple = json_get(test->schema, "items");
    if (!cJSON_IsArray(tuple) && is_keyword(test, "additionalItems"))
        return true;
    if (!cJSON_IsArray(tuple))
        tuple = json_get(test->schema, "prefixItems");
    const cJSON *own = tuple && cJSON_IsArray(tuple) ? tuple->child : NULL;
    size_t index = 0;
    for (const cJSON *item = test->value->child; item; item = item->next, index++) {
        bool applies = (test->keyword == tuple) == (own != NULL);
        if (applies && !check_child(test, own ? own : test->keyword, item, index))
            return false;
        own = own ? own->next : NULL;
    }
    return true;
}

static bool check_contains(const struct keyword_test *test)
{
    double count = 0;
    size_t index = 0;
    for (const cJSON *item = test->value->child; item; item = item->next)
        count += check_child(test, test->keyword, item, index++);
    const cJSON *min = json_get(test->schema, "minContains");
    return count >= (min && cJSON_IsNumber(min) ? min->valuedouble : 1) &&
           !(count > cJSON_GetNumberValue(json_get(test->schema, "maxContains")));
}

static const cJSON *member_of(const struct keyword_test *test, const cJSON *object,
                              const char *name)
{
    const cJSON *item = object && cJSON_IsObject(object) ? object->child : NULL;
    while (item && validator_spend(test->validator, 2) && strcmp(item->string, name) != 0)
        item = item->next;
    return item;
}

static bool has_members(const struct keyword_test *test, const cJSON *names)
{
    const cJSON *name = NULL;
    cJSON_ArrayForEach (name, names)
        if (cJSON_IsString(name) && !member_of(test, test->value, name->valuestring))
            return false;
    return true;
}

static bool check_required(const struct keyword_test *test)
{
    return has_members(test, test->keyword);
}

static bool check_properties(const struct keyword_test *test)
{
    size_t index = 0;
    for (const cJSON *item = test->value->child; item; item = item->next, index++) {
        const cJSON *schema = member_of(test, test->keyword, item->string);
        if (schema && !check_child(test, schema, item, index))
            return false;
    }
    return true;
}

static bool check_patterned(const struct keyword_test *test)
{
    const cJSON *schema = cJSON_IsObject(test->keyword) ? test->keyword->child : NULL;
    for (; schema; schema = schema->next) {
        size_t index = 0;
        for (const cJSON *item = test->value->child; item && validator_spend(test->validator, 1);
             item = item->next, index++)
            if (validator_match(test->validator, schema->string, item->string) == MATCH_YES &&
                !check_child(test, schema, item, index))
                return false;
    }
    return true;
}

static bool is_additional(const struct keyword_test *test, const char *name)
{
    if (member_of(test, json_get(test->schema, "properties"), name))
        return false;
    const cJSON *schema = NULL;
    cJSON_ArrayForEach (schema, json_get(test->schema, "patternProperties"))
        if (schema->string && validator_match(test->validator, schema->string, name) != MATCH_NO)
            return false;
    return true;
}

static bool check_additional(const struct keyword_test *test)
{
    size_t index = 0;
    for (const cJSON *item = test->value->child; item; item = item->next, index++)
        if (is_additional(test, item->string) && !check_child(test, test->keyword, item, index))
            return false;
    return true;
}

static bool check_names(const struct keyword_test *test)
{
    for (const cJSON *item = test->value->child; item; item = item->next) {
        const cJSON name = {.type = cJSON_String, .valuestring = item->string};
        if (!judge(test->validator, test->keyword, &name, NULL, false))
            return false;
    }
    return true;
}

static bool check_unevaluated(const struct keyword_test *test)
{
    size_t index = 0;
    for (const cJSON *item = test->value->child; item; item = item->next, index++)
        if (test->evaluated && !test->evaluated[index] &&
            !check_child(test, test->keyword, item, index))
            return false;
    return true;
}

/* ---- Other schemas for the same value ---- */

static bool meets(const struct keyword_test *test, const cJSON *schema)
{
    return judge(test->validator, schema, test->value, test->evaluated, false);
}

static bool check_dependencies(const struct keyword_test *test)
{
    for (const cJSON *item = test->keyword->child; item; item = item->next)
        if (item->string && member_of(test, test->value, item->string) &&
            !(cJSON_IsArray(item) ? has_members(test, item) : meets(test, item)))
            return false;
    return true;
}

/* Remembering keeps nested unions from taking exponential time, and ends a circle of references. */
static bool check_reference(const struct keyword_test *test)
{
    struct validator *validator = test->validator;
    if (!cJSON_IsString(test->keyword))
        return true;
    const cJSON *target = validator_follow(validator, test->keyword);
    if (test->evaluated || !test->value->child)
        return meets(test, target);
    const void *key[] = {target, test->value};
    int entry = table_add(&validator->verdicts, (const void *)key, sizeof key);
    validator->no_memory |= entry < 0;
    if (entry >= 0 && validator->verdicts.entries[entry].value == REMEMBERED_NONE) {
        validator->verdicts.entries[entry].value = REMEMBERED_REFUSED;
        if (meets(test, target))
            validator->verdicts.entries[entry].value = REMEMBERED_ACCEPTED;
    }
    return entry >= 0 && validator->verdicts.entries[entry].value == REMEMBERED_ACCEPTED;
}

static bool check_all(const struct keyword_test *test)
{
    for (const cJSON *item = test->keyword->child; item; item = item->next)
        if (!meets(test, item))
            return false;
    return true;
}

static bool check_choice(const struct keyword_test *test)
{
    bool one = is_keyword(test, "oneOf");
    int count = 0;
    for (const cJSON *item = test->keyword->child; item && (one || test->evaluated || !count);
         item = item->next)
        count += meets(test, item);
    return one ? count == 1 : count > 0;
}

static bool check_not(const struct keyword_test *test)
{
    return !judge(test->validator, test->keyword, test->value, NULL, false);
}

static bool check_condition(const struct keyword_test *test)
{
    bool holds = meets(test, test->keyword);
    test->validator->refusing_schema = NULL;
    return meets(test, json_get(test->schema, holds ? "then" : "else"));
}

enum {
    PASSES_BLAME = 1, /* a refusal names the keyword of the inner schema that refused */
    COMBINES = 2,     /* left out by validator_accepts_alone */
};

/* In the order of checking: the cheap ones first, and last those that need the others' marks. */
static const struct {
    const char *name;
    bool (*check)(const struct keyword_test *test);
    unsigned types, flags;
} KEYWORDS[] = {
    {"type", check_type, SCHEMA_ANY, 0},
    {"const", check_const, SCHEMA_ANY, 0},
    {"enum", check_enum, SCHEMA_ANY, 0},
    {"minimum", check_bound, NUMBERS, 0},
    {"maximum", check_bound, NUMBERS, 0},
    {"exclusiveMinimum", check_bound, NUMBERS, 0},
    {"exclusiveMaximum", check_bound, NUMBERS, 0},
    {"multipleOf", check_multiple, NUMBERS, 0},
    {"minLength", check_size, SCHEMA_STRING, 0},
    {"maxLength", check_size, SCHEMA_STRING, 0},
    {"pattern", check_pattern, SCHEMA_STRING, 0},
    {"format", check_format, SCHEMA_STRING, 0},
    {"minItems", check_size, SCHEMA_ARRAY, 0},
    {"maxItems", check_size, SCHEMA_ARRAY, 0},
    {"prefixItems", check_items, SCHEMA_ARRAY, PASSES_BLAME},
    {"items", check_items, SCHEMA_ARRAY, PASSES_BLAME},
    {"additionalItems", check_items, SCHEMA_ARRAY, PASSES_BLAME},
    {"uniqueItems", check_unique, SCHEMA_ARRAY, 0},
    {"contains", check_contains, SCHEMA_ARRAY, 0},
    {"minProperties", check_size, SCHEMA_OBJECT, 0},
    {"maxProperties", check_size, SCHEMA_OBJECT, 0},
    {"required", check_required, SCHEMA_OBJECT, 0},
    {"propertyNames", check_names, SCHEMA_OBJECT, 0},
    {"properties", check_properties, SCHEMA_OBJECT, PASSES_BLAME},
    {"patternProperties", check_patterned, SCHEMA_OBJECT, PASSES_BLAME},
    {"additionalProperties", check_additional, SCHEMA_OBJECT, PASSES_BLAME},
    {"dependencies", check_dependencies, SCHEMA_OBJECT, PASSES_BLAME},
    {"dependentRequired", check_dependencies, SCHEMA_OBJECT, PASSES_BLAME},
    {"dependentSchemas", check_dependencies, SCHEMA_OBJECT, PASSES_BLAME},
    {"$ref", check_reference, SCHEMA_ANY, PASSES_BLAME | COMBINES},
    {"$dynamicRef", check_reference, SCHEMA_ANY, PASSES_BLAME | COMBINES},
    {"$recursiveRef", check_reference, SCHEMA_ANY, PASSES_BLAME | COMBINES},
    {"allOf", check_all, SCHEMA_ANY, PASSES_BLAME | COMBINES},
    {"anyOf", check_choice, SCHEMA_ANY, COMBINES},
    {"oneOf", check_choice, SCHEMA_ANY, COMBINES},
    {"not", check_not, SCHEMA_ANY, 0},
    {"if", check_condition, SCHEMA_ANY, PASSES_BLAME},
    {"unevaluatedItems", check_unevaluated, SCHEMA_ARRAY, PASSES_BLAME | COMBINES},
    {"unevaluatedProperties", check_unevaluated, SCHEMA_OBJECT, PASSES_BLAME | COMBINES},
};

static bool run_keywords(struct keyword_test *test, bool alone)
{
    struct validator *validator = test->validator;
    unsigned type = schema_type_of(test->value);
    int64_t search_steps = 2 + (int64_t)cJSON_GetArraySize(test->schema);
    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++) {
        if (!(KEYWORDS[i].types & type) || (alone && (KEYWORDS[i].flags & COMBINES)))
            continue;
        if (!validator_spend(validator, search_steps))
            return false;
        test->keyword = cJSON_GetObjectItemCaseSensitive(test->schema, KEYWORDS[i].name);
        if (!test->keyword || (cJSON_IsNull(test->keyword) && KEYWORDS[i].check != check_const))
            continue;
        validator->refusing_schema = NULL;
        if (KEYWORDS[i].check(test))
            continue;
        if (!(KEYWORDS[i].flags & PASSES_BLAME) || !validator->refusing_schema) {
            validator->refusing_schema = test->schema;
            validator->refusing_keyword = KEYWORDS[i].name;
            validator->refused_value = test->value;
        }
        return false;
    }
    validator->refusing_schema = NULL;
    return true;
}

/* Adds to `evaluated`, if that is not NULL, only when it accepts. */
static bool judge(struct validator *validator, const cJSON *schema, const cJSON *value,
                  bool *evaluated, bool alone)
{
    if (!validator_spend(validator, 4) || validator->depth == DEPTH_MAX)
        return false;
    if (!cJSON_IsObject(schema))
        return !cJSON_IsFalse(schema);
    struct keyword_test test = {.validator = validator, .schema = schema, .value = value};
    size_t count = 0;
    if (value->child && (evaluated || json_get(schema, "unevaluatedProperties") ||
                         json_get(schema, "unevaluatedItems"))) {
        count = (size_t)cJSON_GetArraySize(value);
        test.evaluated = account_calloc(count, sizeof *test.evaluated);
        validator->no_memory |= !test.evaluated;
        validator_spend(validator, (int64_t)count);
    }
    validator->depth++;
    bool accepted = run_keywords(&test, alone);
    validator->depth--;
    for (size_t i = 0; accepted && evaluated && test.evaluated && i < count; i++)
        evaluated[i] |= test.evaluated[i];
    account_free(test.evaluated);
    return accepted;
}

bool validator_accepts(struct validator *validator, const cJSON *schema, const cJSON *value)
{
    return judge(validator, schema, value, NULL, false);
}

bool validator_accepts_alone(struct validator *validator, const cJSON *schema, const cJSON *value,
                             const cJSON *known_list)
{
    validator->known_list = known_list;
    bool accepted = judge(validator, schema, value, NULL, true);
    validator->known_list = NULL;
    return accepted;
}
