/* Reading schemas: following references, combining bounds, and proving branches apart. */
#include <math.h>
#include <string.h>
#include <unistr.h>

#include "server/chat/schema/compiler.h"

enum {
    COUNT_MAX = 1 << 24, /* no answer is this long, so a greater maximum binds nothing */
    PROOF_DEPTH_MAX = 3,
};

static void check_keywords(struct compiler *compiler, const cJSON *schema)
{
    static const char *const unsupported[] = {"if",
                                              "contains",
                                              "dependentRequired",
                                              "dependentSchemas",
                                              "dependencies",
                                              "$dynamicRef",
                                              "$recursiveRef",
                                              "unevaluatedProperties",
                                              "unevaluatedItems",
                                              "patternProperties"};
    static const char *const lists[] = {"allOf", "anyOf",    "oneOf",
                                        "enum",  "required", "prefixItems"};
    for (size_t i = 0; i < COUNT_OF(unsupported); i++)
        if (json_get(schema, unsupported[i]))
            compiler_relax(compiler, schema, unsupported[i]);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (json_get(schema, lists[i]) && !cJSON_IsArray(json_get(schema, lists[i])))
            compiler_relax(compiler, schema, lists[i]);
}

static void narrow_types(struct compiler *compiler, struct terms *terms, const cJSON *schema)
{
    unsigned types = schema_own_types(schema);
    if (types == 0 && !json_get(schema, "enum") && !cJSON_HasObjectItem(schema, "const"))
        compiler_relax(compiler, schema, "type");
    else
        terms->types &= types;
    /* Zod writes {"not": {}} for a value that must be absent. */
    const cJSON *negated = json_get(schema, "not");
    if (cJSON_IsTrue(negated) || (cJSON_IsObject(negated) && !negated->child))
        terms->types = 0;
    else if (negated)
        compiler_relax(compiler, schema, "not");
}

void terms_add(struct compiler *compiler, struct terms *terms, const cJSON *schema)
{
    if (cJSON_IsFalse(schema))
        terms->types = 0;
    if (!schema || !cJSON_IsObject(schema) || !schema->child)
        return;
    for (size_t i = 0; i < terms->count; i++)
        if (terms->schemas[i] == schema)
            return;
    if (terms->count == TERMS_MAX) {
        compiler_refuse(compiler, schema, "", "is combined with too many other schemas");
        return;
    }
    if (!compiler_spend(compiler, 200 + 50 * (int64_t)cJSON_GetArraySize(schema) +
                                      cJSON_GetArraySize(json_get(schema, "enum"))))
        return;
    terms->schemas[terms->count++] = schema;
    terms->size += cJSON_GetArraySize(schema) + cJSON_GetArraySize(json_get(schema, "required")) +
                   cJSON_GetArraySize(json_get(schema, "properties"));
    check_keywords(compiler, schema);
    narrow_types(compiler, terms, schema);
    const char *reference = json_get_string(schema, "$ref");
    const cJSON *root = compiler->source->schema;
    if (reference) {
        compiler_spend(compiler, cJSON_GetArraySize(json_get(root, "$defs")) +
                                     cJSON_GetArraySize(json_get(root, "definitions")));
        const cJSON *target = schema_resolve(root, reference);
        if (!target)
            compiler_refuse(compiler, schema, "$ref", "points to nothing inside this schema");
        terms_add(compiler, terms, target);
    }
    const cJSON *part = NULL;
    cJSON_ArrayForEach (part, json_get(schema, "allOf"))
        terms_add(compiler, terms, part);
}

const cJSON *terms_with(const struct terms *terms, const char *keyword)
{
    for (size_t i = 0; i < terms->count; i++)
        if (json_get(terms->schemas[i], keyword))
            return terms->schemas[i];
    return NULL;
}

const cJSON *terms_take_choice(struct terms *terms, const char **out_keyword)
{
    static const char *const keywords[] = {"anyOf", "oneOf"};
    for (size_t i = 0; i < terms->count; i++) {
        for (size_t k = 0; k < COUNT_OF(keywords); k++) {
            if ((terms->chosen[i] & (1U << k)) ||
                !cJSON_IsArray(json_get(terms->schemas[i], keywords[k])))
                continue;
            terms->chosen[i] |= 1U << k;
            *out_keyword = keywords[k];
            return terms->schemas[i];
        }
    }
    return NULL;
}

bool terms_require(const struct terms *terms, const char *name)
{
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *item = NULL;
        cJSON_ArrayForEach (item, json_get(terms->schemas[i], "required"))
            if (cJSON_IsString(item) && strcmp(item->valuestring, name) == 0)
                return true;
    }
    return false;
}

struct terms terms_of_member(struct compiler *compiler, const struct terms *terms, const char *name)
{
    struct terms member = {.types = SCHEMA_ANY};
    bool proceed = compiler_spend(compiler, 2 * terms->size);
    for (size_t i = 0; proceed && i < terms->count; i++) {
        const cJSON *schema = terms->schemas[i];
        const cJSON *properties = json_get(schema, "properties");
        const cJSON *declared = name ? json_get(properties, name) : NULL;
        if (declared)
            terms_add(compiler, &member, declared);
        else if (!json_get(schema, "patternProperties"))
            terms_add(compiler, &member, json_get(schema, "additionalProperties"));
    }
    return member;
}

/* A keyword's number, or `otherwise`. */
static double number_of(struct compiler *compiler, const cJSON *schema, const char *keyword,
                        double otherwise)
{
    const cJSON *item = json_get(schema, keyword);
    if (item && cJSON_IsNumber(item))
        return item->valuedouble;
    if (item && !cJSON_IsBool(item))
        compiler_relax(compiler, schema, keyword);
    return otherwise;
}

struct count_range terms_count(struct compiler *compiler, const struct terms *terms,
                               const char *what)
{
    char min_keyword[24];
    char max_keyword[24];
    (void)snprintf(min_keyword, sizeof min_keyword, "min%s", what);
    (void)snprintf(max_keyword, sizeof max_keyword, "max%s", what);
    double min = 0;
    double max = INFINITY;
    for (size_t i = 0; i < terms->count; i++) {
        min = fmax(min, number_of(compiler, terms->schemas[i], min_keyword, 0));
        max = fmin(max, number_of(compiler, terms->schemas[i], max_keyword, INFINITY));
    }
    return (struct count_range){(int64_t)ceil(fmin(min, COUNT_MAX)),
                                max > COUNT_MAX ? GBNF_UNBOUNDED : (int64_t)fmax(max, 0)};
}

/* The least value allowed, or with a `sign` of -1 the greatest, negated. */
static double bound_of(struct compiler *compiler, const cJSON *schema, const char *inclusive,
                       const char *exclusive, double sign)
{
    double closed = sign * number_of(compiler, schema, inclusive, sign * -INFINITY);
    double open = sign * number_of(compiler, schema, exclusive, sign * -INFINITY);
    if (cJSON_IsTrue(json_get(schema, exclusive))) /* draft 4 */
        open = closed;
    return fmax(closed, isinf(open) ? open : nextafter(open, INFINITY));
}

struct number_range terms_numbers(struct compiler *compiler, const struct terms *terms)
{
    struct number_range range = {-INFINITY, INFINITY};
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *schema = terms->schemas[i];
        range.min = fmax(range.min, bound_of(compiler, schema, "minimum", "exclusiveMinimum", 1));
        range.max = fmin(range.max, -bound_of(compiler, schema, "maximum", "exclusiveMaximum", -1));
    }
    return range;
}

const cJSON *terms_listed(const struct terms *terms, const cJSON **out_last)
{
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *list = json_get(terms->schemas[i], "enum");
        *out_last = cJSON_GetObjectItemCaseSensitive(terms->schemas[i], "const");
        if (*out_last)
            return *out_last;
        if (list && cJSON_IsArray(list) && list->child) {
            *out_last = list->child->prev; /* cJSON keeps the last item there */
            return list->child;
        }
    }
    return NULL;
}

/* cJSON_Compare takes exponential time on nested objects. */
static bool equal(struct compiler *compiler, const cJSON *a, const cJSON *b)
{
    int count = cJSON_GetArraySize(a);
    if (!b || !compiler_spend(compiler, 4 + (int64_t)count * count) ||
        schema_type_of(a) != schema_type_of(b) || count != cJSON_GetArraySize(b))
        return false;
    if (cJSON_IsNumber(a))
        return a->valuedouble == b->valuedouble;
    if (!a->child)
        return cJSON_Compare(a, b, true);
    const cJSON *other = b->child;
    for (const cJSON *item = a->child; item && other; item = item->next, other = other->next)
        if (!equal(compiler, item,
                   cJSON_IsObject(a) ? cJSON_GetObjectItemCaseSensitive(b, item->string) : other))
            return false;
    return true;
}

static bool lists(struct compiler *compiler, const cJSON *schema, const cJSON *value)
{
    const cJSON *constant = cJSON_GetObjectItemCaseSensitive(schema, "const");
    const cJSON *list = json_get(schema, "enum");
    if (constant && !equal(compiler, constant, value))
        return false;
    if (!list || !cJSON_IsArray(list))
        return true;
    const cJSON *item = NULL;
    int64_t passed = 0;
    for (item = list->child; item && item != value; item = item->next)
        passed++;
    if (!compiler_spend(compiler, passed) || item)
        return item != NULL;
    cJSON_ArrayForEach (item, list)
        if (equal(compiler, item, value))
            return true;
    return false;
}

bool terms_admit(struct compiler *compiler, const struct terms *terms, const cJSON *value)
{
    if (!compiler_spend(compiler, 100 + 16 * terms->size) ||
        !(terms->types & schema_type_of(value)))
        return false;
    for (size_t i = 0; i < terms->count; i++)
        if (!lists(compiler, terms->schemas[i], value))
            return false;
    if (cJSON_IsNumber(value)) {
        struct number_range range = terms_numbers(compiler, terms);
        return value->valuedouble >= range.min && value->valuedouble <= range.max;
    }
    if (!cJSON_IsString(value))
        return true;
    struct count_range range = terms_count(compiler, terms, "Length");
    int64_t length =
        (int64_t)u8_mbsnlen((const uint8_t *)value->valuestring, strlen(value->valuestring));
    return length >= range.min && (range.max == GBNF_UNBOUNDED || length <= range.max);
}

static bool exclude_within(struct compiler *compiler, const struct terms *a, const struct terms *b,
                           int depth);

/* Whether what `a` lists or requires rules out `b`. */
static bool rules_out(struct compiler *compiler, const struct terms *a, const struct terms *b,
                      unsigned shared_types, int depth)
{
    const cJSON *last = NULL;
    for (const cJSON *value = terms_listed(a, &last); value && !terms_admit(compiler, b, value);
         value = value->next)
        if (value == last)
            return true;
    for (size_t i = 0; shared_types == SCHEMA_OBJECT && depth > 0 && i < a->count; i++) {
        const cJSON *name = NULL;
        cJSON_ArrayForEach (name, json_get(a->schemas[i], "required")) {
            if (!cJSON_IsString(name) || !compiler_spend(compiler, 1))
                break;
            struct terms ours = terms_of_member(compiler, a, name->valuestring);
            struct terms theirs = terms_of_member(compiler, b, name->valuestring);
            if (exclude_within(compiler, &ours, &theirs, depth - 1))
                return true;
        }
    }
    return false;
}

/* Whether `a` is a union, and every branch of it excludes `b`. */
static bool branches_exclude(struct compiler *compiler, const struct terms *a,
                             const struct terms *b, int depth)
{
    struct terms rest = *a;
    const char *keyword = NULL;
    const cJSON *schema = depth > 0 ? terms_take_choice(&rest, &keyword) : NULL;
    if (!schema)
        return false;
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, json_get(schema, keyword)) {
        struct terms branch = rest;
        terms_add(compiler, &branch, item);
        if (!exclude_within(compiler, &branch, b, depth - 1))
            return false;
    }
    return true;
}

static bool exclude_within(struct compiler *compiler, const struct terms *a, const struct terms *b,
                           int depth)
{
    if (!compiler_spend(compiler, 20 + a->size + b->size))
        return false;
    unsigned shared_types = a->types & b->types;
    return shared_types == 0 || rules_out(compiler, a, b, shared_types, depth) ||
           rules_out(compiler, b, a, shared_types, depth) ||
           branches_exclude(compiler, a, b, depth) || branches_exclude(compiler, b, a, depth);
}

bool terms_exclude(struct compiler *compiler, const struct terms *a, const struct terms *b)
{
    /* The shallow proof is the usual one, and much cheaper. */
    return exclude_within(compiler, a, b, 1) || exclude_within(compiler, a, b, PROOF_DEPTH_MAX);
}
