/* Reading schemas: following references, and combining those that apply to one value. */
#include <math.h>
#include <string.h>

#include "server/chat/schema/compiler.h"

enum {
    COUNT_MAX = 1 << 24, /* no answer is this long, so a greater maximum binds nothing */
};

static void narrow_types(struct terms *terms, const cJSON *schema)
{
    if (schema_named_types(schema))
        terms->types &= schema_own_types(schema);
    /* Zod writes {"not": {}} for a value that must be absent. */
    const cJSON *negated = json_get(schema, "not");
    if (cJSON_IsTrue(negated) || (negated && cJSON_IsObject(negated) && !negated->child))
        terms->types = 0;
    else if (cJSON_GetArraySize(negated) == 1 && json_get(negated, "type"))
        terms->types &= ~schema_named_types(negated);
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
    narrow_types(terms, schema);
    const cJSON *reference = validator_reference(schema);
    if (reference) {
        const cJSON *target = validator_follow(&compiler->validator, reference);
        if (!target && compiler_spend(compiler, 1))
            compiler_refuse(compiler, schema, reference->string,
                            "points to nothing inside this schema");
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

/* Returns whether a pattern takes the name, or might. */
static bool add_patterned(struct compiler *compiler, struct terms *member, const cJSON *schema,
                          const char *name)
{
    bool taken = false;
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, json_get(schema, "patternProperties")) {
        if (!item->string || !compiler_spend(compiler, 1))
            break;
        enum pattern_match match = validator_match(&compiler->validator, item->string, name);
        taken |= match != MATCH_NO;
        if (match == MATCH_YES)
            terms_add(compiler, member, item);
    }
    return taken;
}

struct terms terms_of_member(struct compiler *compiler, const struct terms *terms, const char *name)
{
    struct terms member = {.types = SCHEMA_ANY};
    bool proceed = compiler_spend(compiler, 2 * terms->size);
    for (size_t i = 0; proceed && i < terms->count; i++) {
        const cJSON *schema = terms->schemas[i];
        const cJSON *declared = json_get(json_get(schema, "properties"), name);
        terms_add(compiler, &member, declared);
        if (!add_patterned(compiler, &member, schema, name) && !declared)
            terms_add(compiler, &member, json_get(schema, "additionalProperties"));
    }
    return member;
}

struct terms terms_of_other(struct compiler *compiler, const struct terms *terms,
                            const cJSON *patterned)
{
    struct terms member = {.types = SCHEMA_ANY};
    terms_add(compiler, &member, patterned);
    for (size_t i = 0; i < terms->count; i++)
        if (!patterned || !json_get(terms->schemas[i], "patternProperties"))
            terms_add(compiler, &member, json_get(terms->schemas[i], "additionalProperties"));
    return member;
}

struct count_range terms_count(const struct terms *terms, const char *what)
{
    char min_keyword[24];
    char max_keyword[24];
    (void)snprintf(min_keyword, sizeof min_keyword, "min%s", what);
    (void)snprintf(max_keyword, sizeof max_keyword, "max%s", what);
    double min = 0;
    double max = INFINITY;
    /* Where there is no number, there is a NaN, which these two pass over. */
    for (size_t i = 0; i < terms->count; i++) {
        min = fmax(min, cJSON_GetNumberValue(json_get(terms->schemas[i], min_keyword)));
        max = fmin(max, cJSON_GetNumberValue(json_get(terms->schemas[i], max_keyword)));
    }
    return (struct count_range){(int64_t)ceil(fmin(min, COUNT_MAX)),
                                max > COUNT_MAX ? GBNF_UNBOUNDED : (int64_t)fmax(max, 0)};
}

const cJSON *terms_listing(const struct terms *terms)
{
    for (size_t i = 0; i < terms->count; i++)
        if (cJSON_GetObjectItemCaseSensitive(terms->schemas[i], "const") ||
            cJSON_IsArray(json_get(terms->schemas[i], "enum")))
            return terms->schemas[i];
    return NULL;
}

static bool admit(struct compiler *compiler, const struct terms *terms, const cJSON *value,
                  const cJSON *known_list)
{
    bool admitted = terms->types & schema_type_of(value);
    for (size_t i = 0; admitted && i < terms->count; i++)
        admitted =
            validator_accepts_alone(&compiler->validator, terms->schemas[i], value, known_list);
    return compiler_spend(compiler, 10) && admitted;
}

bool terms_admit(struct compiler *compiler, const struct terms *terms, const cJSON *value)
{
    return admit(compiler, terms, value, NULL);
}

bool listed_add(struct compiler *compiler, struct listed *listed, const struct terms *terms)
{
    const cJSON *schema = terms_listing(terms);
    if (!schema)
        return false;
    const cJSON *constant = cJSON_GetObjectItemCaseSensitive(schema, "const");
    const cJSON *list = constant ? NULL : json_get(schema, "enum");
    for (const cJSON *value = list ? list->child : constant; value && compiler_spend(compiler, 1);
         value = list ? value->next : NULL) {
        const void *pointer = value;
        if (admit(compiler, terms, value, list))
            buf_add(&listed->pointers, (const void *)&pointer, sizeof pointer);
    }
    listed->count = listed->pointers.size_bytes / sizeof(void *);
    compiler->gbnf->no_memory |= listed->pointers.failed;
    return true;
}

const cJSON *listed_at(const struct listed *listed, size_t index)
{
    const void *pointer = NULL;
    memcpy((void *)&pointer, listed->pointers.data + index * sizeof pointer, sizeof pointer);
    return pointer;
}
