#include "server/chat/schema/schema.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    VISITS_MAX = 256, /* schemas read for one question; past it, any type may be allowed */
    SEGMENT_MAX_BYTES = 512,
};

unsigned schema_type_of(const cJSON *value)
{
    if (cJSON_IsNumber(value))
        return floor(value->valuedouble) == value->valuedouble ? SCHEMA_INTEGER : SCHEMA_FRACTION;
    if (cJSON_IsString(value))
        return SCHEMA_STRING;
    if (cJSON_IsBool(value))
        return SCHEMA_BOOLEAN;
    if (cJSON_IsArray(value))
        return SCHEMA_ARRAY;
    return cJSON_IsObject(value) ? SCHEMA_OBJECT : SCHEMA_NULL;
}

static unsigned named_type(const cJSON *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {
        {"null", SCHEMA_NULL},       {"boolean", SCHEMA_BOOLEAN},
        {"integer", SCHEMA_INTEGER}, {"number", SCHEMA_INTEGER | SCHEMA_FRACTION},
        {"string", SCHEMA_STRING},   {"array", SCHEMA_ARRAY},
        {"object", SCHEMA_OBJECT},
    };
    for (size_t i = 0; cJSON_IsString(name) && i < COUNT_OF(names); i++)
        if (strcasecmp(name->valuestring, names[i].name) == 0)
            return names[i].types;
    return 0;
}

static unsigned union_of(const cJSON *list, unsigned (*types_of)(const cJSON *))
{
    unsigned types = 0;
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, list)
        types |= types_of(item);
    return types;
}

unsigned schema_named_types(const cJSON *schema)
{
    const cJSON *type = json_get(schema, "type");
    if (!type)
        return SCHEMA_ANY;
    unsigned types = cJSON_IsArray(type) ? union_of(type, named_type) : named_type(type);
    return types && cJSON_IsTrue(json_get(schema, "nullable")) ? types | SCHEMA_NULL : types;
}

unsigned schema_own_types(const cJSON *schema)
{
    if (!cJSON_IsObject(schema))
        return cJSON_IsFalse(schema) ? 0 : SCHEMA_ANY;
    const cJSON *choices = json_get(schema, "enum");
    const cJSON *constant = cJSON_GetObjectItemCaseSensitive(schema, "const");
    unsigned types = schema_named_types(schema);
    if (cJSON_IsArray(choices))
        types &= union_of(choices, schema_type_of);
    return constant ? types & schema_type_of(constant) : types;
}

struct question {
    const cJSON *root;
    int visits;
};

/* Of the schema itself, or with a `name`, of that member. */
static unsigned ask(struct question *question, const cJSON *schema, const char *name)
{
    if (!schema || ++question->visits > VISITS_MAX)
        return SCHEMA_ANY;
    unsigned types = SCHEMA_ANY;
    if (name) {
        const cJSON *member = json_get(json_get(schema, "properties"), name);
        if (!member && cJSON_IsObject(json_get(schema, "additionalProperties")))
            member = json_get(schema, "additionalProperties");
        types = ask(question, member, NULL);
    } else {
        types = schema_own_types(schema);
    }
    const char *reference = json_get_string(schema, "$ref");
    if (reference)
        types &= ask(question, schema_resolve(question->root, reference), name);
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, json_get(schema, "allOf"))
        if (question->visits <= VISITS_MAX)
            types &= ask(question, item, name);
    static const char *const unions[] = {"anyOf", "oneOf"};
    for (size_t i = 0; i < COUNT_OF(unions); i++) {
        unsigned any = 0;
        cJSON_ArrayForEach (item, json_get(schema, unions[i])) {
            if (question->visits > VISITS_MAX)
                return types;
            /* A branch without the member says nothing about it. */
            unsigned branch = ask(question, item, name);
            any |= name && branch == SCHEMA_ANY ? 0 : branch;
        }
        types &= any ? any : SCHEMA_ANY;
    }
    return types;
}

unsigned schema_member_types(const cJSON *root, const char *name)
{
    unsigned types = ask(&(struct question){.root = root}, root, name);
    return types ? types : SCHEMA_ANY;
}

/* Undoes a pointer's ~0 and ~1 and a URI's %XX. Returns the segment's end, or NULL. */
static const char *read_segment(const char *at, char out[SEGMENT_MAX_BYTES])
{
    size_t size_bytes = 0;
    for (; *at && *at != '/'; at++) {
        if (size_bytes + 1 == SEGMENT_MAX_BYTES)
            return NULL;
        if (*at == '~' && (at[1] == '0' || at[1] == '1')) {
            out[size_bytes++] = *++at == '0' ? '~' : '/';
        } else if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            out[size_bytes++] = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        } else {
            out[size_bytes++] = *at;
        }
    }
    out[size_bytes] = '\0';
    return at;
}

const cJSON *schema_resolve(const cJSON *root, const char *reference)
{
    if (*reference++ != '#')
        return NULL;
    const cJSON *node = root;
    while (node && *reference == '/') {
        char segment[SEGMENT_MAX_BYTES];
        reference = read_segment(reference + 1, segment);
        if (!reference)
            return NULL;
        if (cJSON_IsArray(node) && isdigit((unsigned char)*segment))
            node = cJSON_GetArrayItem(node, (int)MIN(strtol(segment, NULL, 10), INT32_MAX));
        else
            node = json_get(node, segment);
    }
    return *reference ? NULL : node;
}

bool schema_find_path(const cJSON *from, const cJSON *target, struct buf *path)
{
    size_t start_bytes = path->size_bytes;
    int index = 0;
    for (const cJSON *item = from->child; from != target && item; item = item->next, index++) {
        if (cJSON_IsObject(from))
            buf_printf(path, "/%.100s", item->string);
        else
            buf_printf(path, "/%d", index);
        if (schema_find_path(item, target, path))
            return true;
        buf_truncate(path, start_bytes);
    }
    return from == target;
}

void schema_escape(struct buf *out, const char *text, size_t size_bytes)
{
    static const char escaped[] = "\"\\\n\r\t";
    static const char letters[] = "\"\\nrt";
    for (size_t i = 0; i < size_bytes; i++) {
        const char *known = text[i] ? strchr(escaped, text[i]) : NULL;
        if (known)
            buf_printf(out, "\\%c", letters[known - escaped]);
        else if ((unsigned char)text[i] < ' ')
            buf_printf(out, "\\u%04x", (unsigned)text[i]);
        else
            buf_putc(out, text[i]);
    }
}
