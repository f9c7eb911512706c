/* Objects: the declared members in one order, each at most once, and then any others. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/schema/compiler.h"

enum {
    MEMBERS_MAX = 1000,
    KEY_PREFIX_MAX_BYTES = 32, /* how far another key may follow a declared one */
};

struct member {
    const char *name;
    bool required;
    int rule; /* with its key; GBNF_NEVER if it is left out */
};

struct object_schema {
    struct compiler *compiler;
    const struct terms *terms;
    struct terms key_terms;
    struct context inner;
    bool tagged, bare_keys;
    int comma;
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

static int by_name(const void *a, const void *b)
{
    return strcasecmp(((const struct member *)a)->name, ((const struct member *)b)->name);
}

static void collect_members(struct object_schema *object, const char *first_member)
{
    const struct terms *terms = object->terms;
    const cJSON *item = NULL;
    add_member(object, first_member);
    size_t fixed = object->count;
    for (size_t i = 0; i < terms->count; i++) {
        cJSON_ArrayForEach (item, json_get(terms->schemas[i], "properties"))
            add_member(object, item->string);
        terms_add(object->compiler, &object->key_terms,
                  json_get(terms->schemas[i], "propertyNames"));
    }
    for (size_t i = 0; i < terms->count; i++)
        cJSON_ArrayForEach (item, json_get(terms->schemas[i], "required"))
            add_member(object, cJSON_GetStringValue(item));
    const cJSON *last = NULL;
    for (item = terms_listed(&object->key_terms, &last); item;
         item = item == last ? NULL : item->next)
        add_member(object, cJSON_GetStringValue(item));
    if (object->compiler->syntax->raw_quotes && object->count > fixed)
        qsort(object->members + fixed, object->count - fixed, sizeof *object->members, by_name);
}

/* `key` is the start of a rule's body, and is freed. */
static int member_rule(struct object_schema *object, struct buf *key, const char *name)
{
    struct compiler *compiler = object->compiler;
    const struct schema_syntax *syntax = compiler->syntax;
    int key_rule = gbnf_rule(compiler->gbnf, key);
    struct terms terms = terms_of_member(compiler, object->terms, name);
    int value = value_rule(compiler, &terms, object->inner);
    if (value == GBNF_NEVER || key_rule == GBNF_NEVER)
        return GBNF_NEVER;
    if (object->tagged && syntax->after_name)
        value = gbnf_rulef(compiler->gbnf, "r%d r%d r%d", value, key_rule, syntax->after_name);
    if (object->tagged)
        return gbnf_rulef(compiler->gbnf, "r%d r%d r%d", syntax->before_name, key_rule, value);
    return gbnf_rulef(compiler->gbnf, "r%d \":\" %sr%d", key_rule,
                      syntax->raw_quotes ? "" : "\" \"? ", value);
}

static int declared_rule(struct object_schema *object, const char *name)
{
    const cJSON value = {.type = cJSON_String, .valuestring = (char *)name};
    if (!terms_admit(object->compiler, &object->key_terms, &value) ||
        !text_matches(object->compiler, &object->key_terms, name))
        return GBNF_NEVER;
    struct buf key = {0};
    if (object->bare_keys)
        gbnf_literal(&key, name, strlen(name));
    else
        add_json_string(&key, name);
    return member_rule(object, &key, name);
}

/* The rest of a key that has followed the first `depth` bytes of `prefix`, and is not declared.
 * It has no escapes, which could spell a declared one. */
static int other_key_rule(struct object_schema *object, const char *prefix, size_t depth)
{
    const char *banned =
        object->bare_keys ? "\\x00-\\x2C/:-@\\x5B-\\x5E`{-\\x7F" : "\\x00-\\x1F\"\\\\";
    struct buf body = {0};
    struct buf taken = {0};
    bool followed[129] = {0};
    bool declared = depth == 0;
    compiler_spend(object->compiler, (int64_t)object->count);
    for (size_t i = 0; i < object->count && compiler_spend(object->compiler, 1); i++) {
        const char *name = object->members[i].name;
        if (strncmp(name, prefix, depth) != 0)
            continue;
        unsigned next = MIN((unsigned char)name[depth], 128);
        declared |= next == 0;
        if (next == 0 || followed[next])
            continue;
        followed[next] = true;
        gbnf_range(&taken, next, next == 128 ? 0x10FFFF : next);
        if (depth < KEY_PREFIX_MAX_BYTES && (isalnum((int)next) || next == '_'))
            buf_printf(&body, "\"%c\" r%d | ", (int)next, other_key_rule(object, name, depth + 1));
    }
    int tail = gbnf_rulef(object->compiler->gbnf, "[^%s]*", banned);
    buf_printf(&body, "[^%s%s] r%d%s", banned, buf_text(&taken), tail, declared ? "" : " | \"\"");
    body.failed |= taken.failed;
    buf_free(&taken);
    return gbnf_rule(object->compiler->gbnf, &body);
}

static bool limits_keys(const struct terms *keys)
{
    return terms_with(keys, "pattern") || terms_with(keys, "format") ||
           terms_with(keys, "minLength") || terms_with(keys, "maxLength");
}

/* An object that lists its properties gets others only if it asks for them. */
static int other_member_rule(struct object_schema *object)
{
    const struct terms *terms = object->terms;
    const struct terms *keys = &object->key_terms;
    const cJSON *last = NULL;
    if (terms_listed(keys, &last) || !(keys->types & SCHEMA_STRING) ||
        (terms_with(terms, "properties") && !terms_with(terms, "additionalProperties") &&
         !terms_with(terms, "patternProperties")) ||
        terms_of_member(object->compiler, terms, NULL).types == 0)
        return GBNF_NEVER;
    if (limits_keys(keys) && (object->count > 0 || object->bare_keys))
        compiler_relax(object->compiler, terms_with(terms, "propertyNames"), "propertyNames");
    int text = object->count == 0 && !object->bare_keys ? text_rule(object->compiler, keys, false)
                                                        : other_key_rule(object, "", 0);
    struct buf key = {0};
    if (text != GBNF_NEVER)
        buf_printf(&key, object->bare_keys ? "r%d" : "\"\\\"\" r%d \"\\\"\"", text);
    return member_rule(object, &key, NULL);
}

/* What may follow some of the members. */
struct ending {
    int members; /* one or more, without the first comma */
    bool may_be_empty;
};

static int with_comma(const struct object_schema *object, struct ending ending)
{
    struct buf body = {0};
    if (ending.may_be_empty)
        buf_puts(&body, "\"\"");
    if (ending.members != GBNF_NEVER) {
        gbnf_or(&body);
        buf_printf(&body, "r%d r%d", object->comma, ending.members);
    }
    return gbnf_rule(object->compiler->gbnf, &body);
}

/* The other members, after `seen` declared ones. */
static struct ending others_ending(const struct object_schema *object, int other,
                                   struct count_range count, int64_t seen)
{
    struct gbnf *gbnf = object->compiler->gbnf;
    struct ending ending = {.may_be_empty = seen >= count.min};
    int64_t missing = count.min - seen;
    /* Two other members could have one key, and then count as one. */
    if (other == GBNF_NEVER || seen == count.max || (missing > 1 && seen < (int64_t)object->count))
        return ending;
    if (missing > 1)
        compiler_relax(object->compiler, terms_with(object->terms, "minProperties"),
                       "minProperties");
    int64_t min = MAX(missing - 1, 0);
    int64_t max = count.max == GBNF_UNBOUNDED
                      ? count.max
                      : MIN(count.max - seen - 1, MAX(min, GBNF_COUNT_STEP));
    int next = gbnf_rulef(gbnf, "r%d r%d", object->comma, other);
    ending.members = gbnf_rulef(gbnf, "r%d r%d", other, gbnf_repeat(gbnf, next, min, max));
    return ending;
}

static struct ending prepend(const struct object_schema *object, const struct member *member,
                             struct ending if_left_out, struct ending if_written)
{
    struct ending ending = member->required ? (struct ending){0} : if_left_out;
    int rest = member->rule == GBNF_NEVER ? GBNF_NEVER : with_comma(object, if_written);
    if (rest == GBNF_NEVER)
        return ending;
    struct buf body = {0};
    buf_printf(&body, "r%d r%d", member->rule, rest);
    gbnf_or_rule(&body, ending.members);
    ending.members = gbnf_rule(object->compiler->gbnf, &body);
    return ending;
}

/* Built from the last member back, for each count of earlier members that the bounds tell apart. */
static struct ending all_members(struct object_schema *object)
{
    struct count_range count = terms_count(object->compiler, object->terms, "Properties");
    bool bounded = count.max != GBNF_UNBOUNDED;
    if (bounded && count.max < count.min)
        return (struct ending){0};
    size_t most = MIN((size_t)(bounded ? count.max : count.min), object->count);
    struct ending *endings = calloc(most + 2, sizeof *endings);
    if (!endings) {
        object->compiler->gbnf->no_memory = true;
        return (struct ending){0};
    }
    int other = other_member_rule(object);
    for (size_t seen = 0; seen <= most; seen++)
        endings[seen] = others_ending(object, other, count, (int64_t)seen);
    for (size_t i = object->count; i-- > 0 && compiler_spend(object->compiler, (int64_t)most);)
        for (size_t seen = 0; seen <= MIN(most, i); seen++)
            endings[seen] = prepend(object, &object->members[i], endings[seen],
                                    endings[seen == most && !bounded ? seen : seen + 1]);
    struct ending all = endings[0];
    free(endings);
    return all;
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
    if (terms_with(&object.key_terms, "anyOf") || terms_with(&object.key_terms, "oneOf"))
        compiler_relax(compiler, terms_with(terms, "propertyNames"), "propertyNames");
    for (size_t i = 0; i < object.count; i++)
        object.members[i].rule = declared_rule(&object, object.members[i].name);
    object.comma = object.tagged ? compiler->syntax->between_members
                                 : gbnf_rulef(compiler->gbnf, "\",\" r%d", compiler->space);
    struct ending all = all_members(&object);
    int members = all.members;
    free(object.members);

    struct buf body = {0};
    if (members != GBNF_NEVER && object.tagged)
        gbnf_or_rule(&body, members);
    else if (members != GBNF_NEVER)
        buf_printf(&body, "\"{\" r%d r%d r%d \"}\"", compiler->space, members, compiler->space);
    if (all.may_be_empty) {
        gbnf_or(&body);
        buf_puts(&body, object.tagged ? "\"\"" : "\"{}\"");
    }
    return gbnf_rule(compiler->gbnf, &body);
}
