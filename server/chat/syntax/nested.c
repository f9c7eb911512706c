/* Lists and objects that are written as tags within tags. Their leaves are bare text, so the schema
 * is followed down to find each one's type. */
#include <string.h>

#include "server/chat/schema/schema.h"
#include "server/chat/syntax/values.h"

enum {
    NESTING_MAX = 32,  /* deeper tags stay text */
    BRANCHES_MAX = 64, /* references and alternatives followed for one value */
};

struct element {
    struct marker_found tag;
    struct marker_text inside;
};

/* Looks at a schema and at all that it refers to or combines. */
struct schema_search {
    const cJSON *root;
    const char *key; /* of the wanted member; NULL for a list's items */
    int branches;
    const cJSON *child;
    unsigned types;
};

static void search_schema(struct schema_search *search, const cJSON *schema)
{
    static const char *const combiners[] = {"anyOf", "oneOf", "allOf"};
    if (!cJSON_IsObject(schema) || ++search->branches > BRANCHES_MAX)
        return;
    if (schema_own_types(schema) != SCHEMA_ANY)
        search->types |= schema_own_types(schema);
    if (!search->child && search->key)
        search->child = json_get(json_get(schema, "properties"), search->key);
    if (!search->child)
        search->child = json_get(schema, search->key ? "additionalProperties" : "items");
    const char *reference = json_get_string(schema, "$ref");
    if (reference)
        search_schema(search, schema_resolve(search->root, reference));
    const cJSON *branch = NULL;
    for (size_t i = 0; i < COUNT_OF(combiners); i++)
        cJSON_ArrayForEach (branch, json_get(schema, combiners[i]))
            search_schema(search, branch);
}

static struct schema_search look_into(const struct reply_parser *parser, const cJSON *schema,
                                      const char *key)
{
    struct schema_search search = {.root = parser->parameters, .key = key};
    search_schema(&search, schema);
    return search;
}

static struct marker_text from(struct marker_text text, size_t at)
{
    return (struct marker_text){text.data + at, text.size_bytes - at, true};
}

static struct marker_text past_space(struct marker_text text)
{
    while (text.size_bytes > 0 && marker_is_space(*text.data))
        text = from(text, 1);
    return text;
}

static bool is_named(const struct marker_found *tag, const char *name, size_t name_bytes)
{
    return !tag->name ||
           (tag->name_bytes == name_bytes && memcmp(tag->name, name, name_bytes) == 0);
}

/* Takes the element that `text` starts with, if there is one. */
static bool take_element(const struct parameter_tags *tags, struct marker_text *text,
                         struct element *out)
{
    struct marker_text rest = past_space(*text);
    if (marker_match(tags->open, rest, &out->tag) != MATCH_YES)
        return false;
    rest = from(rest, out->tag.size_bytes);
    size_t depth = 0;
    for (size_t at = 0; at < rest.size_bytes; at++) {
        struct marker_found found;
        bool closes = marker_match(tags->close, from(rest, at), &found) == MATCH_YES;
        if ((!closes && marker_match(tags->open, from(rest, at), &found) != MATCH_YES) ||
            !is_named(&found, out->tag.name, out->tag.name_bytes))
            continue;
        if (closes && depth == 0) {
            out->inside = (struct marker_text){rest.data, at, true};
            *text = from(rest, at + found.size_bytes);
            return true;
        }
        depth = closes ? depth - 1 : depth + 1;
    }
    return false;
}

/* Whether `text` is elements and nothing else, and then whether all are a list's items. */
static bool is_elements(const struct parameter_tags *tags, struct marker_text text, bool *all_items)
{
    struct element element;
    *all_items = true;
    while (take_element(tags, &text, &element))
        *all_items &= is_named(&element.tag, tags->item, strlen(tags->item));
    return past_space(text).size_bytes == 0;
}

static void emit_leaf(struct reply_parser *parser, struct marker_text text, unsigned types)
{
    if (text.size_bytes == 0 && !(types & SCHEMA_STRING))
        emit_arguments(parser, types & SCHEMA_ARRAY ? "[]" : types & SCHEMA_OBJECT ? "{}" : "null");
    else
        emit_typed(parser, text.data, text.size_bytes,
                   types & SCHEMA_STRING ? types & ~(unsigned)SCHEMA_STRING : SCHEMA_ANY);
}

static void emit_tree(struct reply_parser *parser, struct marker_text text, const cJSON *schema,
                      int depth)
{
    const struct parameter_tags *tags = &parser->calls->tags;
    unsigned types = look_into(parser, schema, NULL).types;
    types = types ? types : SCHEMA_ANY;
    bool is_list = false;
    if (depth == NESTING_MAX || !(types & (SCHEMA_ARRAY | SCHEMA_OBJECT)) ||
        past_space(text).size_bytes == 0 || !is_elements(tags, text, &is_list)) {
        emit_leaf(parser, text, types);
        return;
    }
    is_list = is_list && (types & SCHEMA_ARRAY);
    emit_arguments(parser, is_list ? "[" : "{");
    struct element element;
    struct table keys = {0};
    for (bool first = true; take_element(tags, &text, &element); first = false) {
        char key[MARKER_WINDOW_BYTES];
        (void)snprintf(key, sizeof key, "%.*s", (int)element.tag.name_bytes, element.tag.name);
        if (!is_list && !key_is_new(parser, &keys, key))
            continue;
        emit_arguments(parser, first ? "" : ", ");
        if (!is_list) {
            emit_string(parser, key, strlen(key));
            emit_arguments(parser, ": ");
        }
        emit_tree(parser, element.inside, look_into(parser, schema, is_list ? NULL : key).child,
                  depth + 1);
    }
    table_free(&keys);
    emit_arguments(parser, is_list ? "]" : "}");
}

void emit_nested(struct reply_parser *parser, const char *text, size_t size_bytes)
{
    emit_tree(parser, (struct marker_text){text, size_bytes, true},
              look_into(parser, parser->parameters, parser->key).child, 0);
}
