/* Objects: the declared members, those that a pattern takes, and any others. */
#include <stdlib.h>
#include <string.h>

#include "server/chat/schema/compiler.h"
#include "server/chat/schema/spelling.h"

enum {
    MEMBERS_MAX = 1000,
    CONDITION_DEPTH_MAX = 4,
};

static const char BARE_KEY[] = "^[^\\x00-,/:-@\\[-\\^`{-\\x7F]+$";

struct member {
    const char *name;
    bool required;
    int rest; /* what follows the inside of its key */
};

struct object_schema {
    struct compiler *compiler;
    const struct terms *terms;
    struct terms key_terms;
    struct context inner;
    bool tagged, bare_keys;
    struct member *members;
    size_t count;
};

static void add_member(struct object_schema *object, const char *name)
{
    struct compiler *compiler = object->compiler;
    if (!name || !compiler_spend(compiler, (int64_t)object->count + object->terms->size))
        return;
    for (size_t i = 0; i < object->count; i++)
        if (strcmp(object->members[i].name, name) == 0)
            return;
    if (object->count == MEMBERS_MAX) {
        compiler_refuse(compiler, object->terms->schemas[0], "", "has over 1,000 properties");
        return;
    }
    struct member *members = reallocarray(object->members, object->count + 1, sizeof *members);
    if (!members) {
        compiler->gbnf->no_memory = true;
        return;
    }
    members[object->count++] = (struct member){name, terms_require(object->terms, name), 0};
    object->members = members;
}

static void add_names(struct object_schema *object, const cJSON *names)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, names)
        add_member(object, item->string ? item->string : cJSON_GetStringValue(item));
}

static void add_conditional(struct object_schema *object, const cJSON *schema, int depth);

/* A schema that holds only on some condition is left to the final check, but the model must be
 * able to write the members that it names. */
static void add_named_by(struct object_schema *object, const cJSON *schema, int depth)
{
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    if (!schema || depth > CONDITION_DEPTH_MAX || !compiler_spend(object->compiler, 200))
        return;
    add_names(object, cJSON_IsArray(schema) ? schema : json_get(schema, "properties"));
    add_names(object, json_get(schema, "required"));
    add_conditional(object, schema, depth + 1);
    const cJSON *item = validator_reference(schema);
    if (item)
        add_named_by(object, validator_follow(&object->compiler->validator, item), depth + 1);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        cJSON_ArrayForEach (item, json_get(schema, lists[i]))
            add_named_by(object, item, depth + 1);
}

static void add_conditional(struct object_schema *object, const cJSON *schema, int depth)
{
    static const char *const parts[] = {"if", "then", "else"};
    static const char *const maps[] = {"dependencies", "dependentRequired", "dependentSchemas"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        add_named_by(object, json_get(schema, parts[i]), depth);
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        const cJSON *item = NULL;
        cJSON_ArrayForEach (item, json_get(schema, maps[i]))
            add_named_by(object, item, depth);
    }
}

static int by_name(const void *a, const void *b)
{
    return strcasecmp(((const struct member *)a)->name, ((const struct member *)b)->name);
}

static void collect_members(struct object_schema *object, const char *first_member)
{
    const struct terms *terms = object->terms;
    add_member(object, first_member);
    size_t fixed = object->count;
    for (size_t i = 0; i < terms->count; i++) {
        add_names(object, json_get(terms->schemas[i], "properties"));
        terms_add(object->compiler, &object->key_terms,
                  json_get(terms->schemas[i], "propertyNames"));
    }
    for (size_t i = 0; i < terms->count; i++) {
        add_names(object, json_get(terms->schemas[i], "required"));
        add_conditional(object, terms->schemas[i], 0);
    }
    struct listed keys = {0};
    listed_add(object->compiler, &keys, &object->key_terms);
    for (size_t i = 0; i < keys.count; i++)
        add_member(object, listed_at(&keys, i)->valuestring);
    buf_free(&keys.pointers);
    if (object->compiler->syntax->raw_quotes && object->count > fixed)
        qsort(object->members + fixed, object->count - fixed, sizeof *object->members, by_name);
}

/* What follows the inside of a key: its end, and a value. */
static int rest_rule(struct object_schema *object, const struct terms *value_terms)
{
    struct compiler *compiler = object->compiler;
    int value = value_rule(compiler, value_terms, object->inner);
    if (value == GBNF_NEVER || object->tagged)
        return value;
    return gbnf_rulef(compiler->gbnf, "%sr%d r%d", object->bare_keys ? "" : "\"\\\"\" ",
                      compiler->colon, value);
}

/* Adds the key again, in a syntax whose members end with it. */
static int closed_rule(struct object_schema *object, int rest, int key)
{
    int after_name = object->tagged ? object->compiler->syntax->after_name : GBNF_NEVER;
    if (rest == GBNF_NEVER || after_name == GBNF_NEVER)
        return rest;
    return gbnf_rulef(object->compiler->gbnf, "r%d r%d r%d", rest, key, after_name);
}

/* Puts the start of a key before `body`, which it frees. */
static int entry_rule(struct object_schema *object, struct buf *body)
{
    struct buf whole = {.failed = body->failed};
    if (body->size_bytes > 0 && object->tagged)
        buf_printf(&whole, "r%d ", object->compiler->syntax->before_name);
    else if (body->size_bytes > 0 && !object->bare_keys)
        buf_puts(&whole, "\"\\\"\" ");
    buf_puts(&whole, buf_text(body));
    buf_free(body);
    return gbnf_rule(object->compiler->gbnf, &whole);
}

static int declared_rule(struct object_schema *object, const struct member *member)
{
    struct buf body = {0};
    spelling_add_text(object->compiler->gbnf, &body, member->name, object->bare_keys);
    buf_printf(&body, "r%d", member->rest);
    return entry_rule(object, &body);
}

/* Whether "not" holds just `"required": [name]`. */
static bool is_forbidden(const struct terms *terms, const char *name)
{
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *negated = json_get(terms->schemas[i], "not");
        const cJSON *names = json_get(negated, "required");
        const cJSON *only = names && !negated->child->next ? names->child : NULL;
        if (only && !only->next && cJSON_IsString(only) && strcmp(only->valuestring, name) == 0)
            return true;
    }
    return false;
}

/* False if a required member can have no value. */
static bool compile_members(struct object_schema *object)
{
    for (size_t i = 0; i < object->count; i++) {
        struct member *member = &object->members[i];
        const cJSON key = {.type = cJSON_String, .valuestring = (char *)member->name};
        struct terms terms = terms_of_member(object->compiler, object->terms, member->name);
        if (terms_admit(object->compiler, &object->key_terms, &key) &&
            !is_forbidden(object->terms, member->name))
            member->rest = rest_rule(object, &terms);
        if (object->tagged && object->compiler->syntax->after_name) {
            int name =
                spelling_words(object->compiler->gbnf, &(struct word){member->name, 0}, 1, true);
            member->rest = closed_rule(object, member->rest, name);
        }
        if (member->required && member->rest == GBNF_NEVER)
            return false;
    }
    return true;
}

/* Adds the members whose keys meet `keys` and `patterned`, which is as in terms_of_other. */
static void add_others(struct object_schema *object, struct buf *body, struct patterns keys,
                       const cJSON *patterned)
{
    struct terms terms = terms_of_other(object->compiler, object->terms, patterned);
    int rest = rest_rule(object, &terms);
    if (rest == GBNF_NEVER)
        return;
    struct patterns all = {0};
    patterns_add(&all, patterned ? patterned->string : NULL, false);
    for (size_t i = 0; i < keys.count; i++)
        patterns_add(&all, keys.texts[i], keys.negative[i]);
    int key = text_rule(object->compiler, &object->key_terms, all, object->bare_keys);
    if (key == GBNF_NEVER)
        return;
    gbnf_or(body);
    buf_printf(body, "r%d r%d", key, closed_rule(object, rest, key));
}

/* An object that lists its properties gets others only if it asks for them. */
static bool asks_for_others(const struct terms *terms)
{
    const cJSON *unevaluated =
        json_get(terms_with(terms, "unevaluatedProperties"), "unevaluatedProperties");
    if (terms_with(terms, "additionalProperties"))
        return true;
    if (unevaluated)
        return !cJSON_IsFalse(unevaluated);
    return !terms_with(terms, "properties") || terms_with(terms, "patternProperties");
}

/* The undeclared members, from the inside of their keys on. A key is held to the first pattern
 * that takes it, so that it is read in one way. */
static int others_rule(struct object_schema *object)
{
    const struct terms *terms = object->terms;
    if (terms_listing(&object->key_terms) || !(object->key_terms.types & SCHEMA_STRING))
        return GBNF_NEVER;
    struct buf declared = {0};
    for (size_t i = 0; i < object->count; i++) {
        buf_puts(&declared, i == 0 ? "^(" : "|");
        pattern_quote(&declared, object->members[i].name);
    }
    buf_puts(&declared, ")$");
    struct buf body = {.failed = declared.failed};
    struct patterns keys = {0};
    patterns_add(&keys, object->bare_keys ? BARE_KEY : NULL, false);
    patterns_add(&keys, object->count > 0 ? buf_text(&declared) : NULL, true);
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *item = NULL;
        cJSON_ArrayForEach (item, json_get(terms->schemas[i], "patternProperties")) {
            add_others(object, &body, keys, item);
            patterns_add(&keys, item->string, true);
        }
    }
    if (asks_for_others(terms))
        add_others(object, &body, keys, NULL);
    buf_free(&declared);
    return gbnf_rule(object->compiler->gbnf, &body);
}

/* Which members the grammar tracks, so that they come in any order and only once. Other required
 * members keep their order, and other optional ones are loose: either way, none is lost. */
struct tracking {
    bool required, optional;
};

static struct tracking choose_tracking(const struct object_schema *object, size_t first, bool open)
{
    const struct gbnf *gbnf = object->compiler->gbnf;
    size_t required = 0;
    size_t optional = 0;
    for (size_t i = first; i < object->count; i++) {
        required += object->members[i].required;
        optional += !object->members[i].required && object->members[i].rest != GBNF_NEVER;
    }
    bool any_order = open || object->compiler->source->types == SCHEMA_OBJECT;
    if (any_order && required <= arrangement_room(gbnf, 0))
        return (struct tracking){true, required + optional <= arrangement_room(gbnf, 0)};
    return (struct tracking){false, optional <= arrangement_room(gbnf, required)};
}

static void set_loose(struct object_schema *object, struct arrangement *list, struct word *words,
                      size_t word_count, int others)
{
    struct buf keys = {0};
    gbnf_or_rule(&keys,
                 spelling_words(object->compiler->gbnf, words, word_count, object->bare_keys));
    gbnf_or_rule(&keys, others);
    struct buf body = {0};
    gbnf_or_rule(&body, gbnf_rule(object->compiler->gbnf, &keys));
    list->loose = entry_rule(object, &body);
    list->loose_max = others == GBNF_NEVER ? (int64_t)word_count : GBNF_UNBOUNDED;
}

/* One member or more. *out_may_be_empty says whether none will do too. */
static int members_rule(struct object_schema *object, bool leads, bool *out_may_be_empty)
{
    struct compiler *compiler = object->compiler;
    int *ordered = calloc(object->count + 1, sizeof *ordered);
    struct word *words = calloc(object->count + 1, sizeof *words);
    size_t word_count = 0;
    compiler->gbnf->no_memory |= !ordered || !words;
    struct arrangement list = {
        .comma = object->tagged ? compiler->syntax->between_members : compiler->comma,
        .ordered = ordered,
        .count = terms_count(object->terms, "Properties"),
    };
    int others = others_rule(object);
    struct tracking tracking = choose_tracking(object, leads, others != GBNF_NEVER);
    for (size_t i = 0; ordered && words && i < object->count; i++) {
        const struct member *member = &object->members[i];
        if (member->rest == GBNF_NEVER)
            continue;
        if (i == 0 && leads) {
            list.lead = declared_rule(object, member);
        } else if (member->required ? tracking.required : tracking.optional) {
            list.required |= (unsigned)member->required << list.tracked_count;
            list.tracked[list.tracked_count++] = declared_rule(object, member);
        } else if (member->required) {
            ordered[list.ordered_count++] = declared_rule(object, member);
        } else {
            words[word_count++] = (struct word){member->name, member->rest};
        }
    }
    set_loose(object, &list, words, word_count, others);
    *out_may_be_empty = arrangement_may_be_empty(&list);
    int rule = arrangement_rule(compiler->gbnf, &list);
    free(ordered);
    free(words);
    return rule;
}

int object_rule(struct compiler *compiler, const struct terms *terms, struct context context)
{
    struct object_schema object = {
        .compiler = compiler, .terms = terms, .key_terms.types = SCHEMA_STRING};
    object.tagged = context.place == PLACE_TAGGED_OBJECT;
    object.bare_keys = object.tagged || compiler->syntax->raw_quotes;
    object.inner.place = object.tagged ? PLACE_TAGGED_VALUE : PLACE_NESTED;
    object.inner.readings = context.readings;
    collect_members(&object, context.first_member);
    bool may_be_empty = false;
    int members = compile_members(&object)
                      ? members_rule(&object, context.first_member != NULL, &may_be_empty)
                      : GBNF_NEVER;
    free(object.members);

    struct buf body = {0};
    if (members != GBNF_NEVER)
        buf_printf(&body, "r%d r%d", members,
                   object.tagged ? gbnf_empty(compiler->gbnf) : compiler->space);
    if (may_be_empty) {
        gbnf_or(&body);
        buf_puts(&body, "\"\"");
    }
    int inside = gbnf_rule(compiler->gbnf, &body);
    if (object.tagged || inside == GBNF_NEVER)
        return inside;
    return gbnf_rulef(compiler->gbnf, "\"{\" r%d r%d \"}\"", compiler->space, inside);
}
