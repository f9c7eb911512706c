/* What a JSON schema says about types. */
#ifndef SERVER_CHAT_SCHEMA_SCHEMA_H
#define SERVER_CHAT_SCHEMA_SCHEMA_H

#include "base/json.h"

enum schema_type {
    SCHEMA_NULL = 1,
    SCHEMA_BOOLEAN = 2,
    SCHEMA_INTEGER = 4,
    SCHEMA_FRACTION = 8, /* "number" is this and SCHEMA_INTEGER */
    SCHEMA_STRING = 16,
    SCHEMA_ARRAY = 32,
    SCHEMA_OBJECT = 64,
    SCHEMA_ANY = 127,
};

unsigned schema_type_of(const cJSON *value);

/* The types that one schema's "type" and "nullable" allow; 0 for an unknown type name. */
unsigned schema_named_types(const cJSON *schema);

/* The types that one schema's "type", "enum" and "const" allow; 0 for an unknown type name. */
unsigned schema_own_types(const cJSON *schema);

/* The types that the object schema `root` may allow for a member, through its references and
 * combinations. `root` may be NULL. */
unsigned schema_member_types(const cJSON *root, const char *name);

/* What a "$ref" such as "#/$defs/Name" points to, or NULL. */
const cJSON *schema_resolve(const cJSON *root, const char *reference);

/* Appends the pointer, such as "/items/0", that leads `from` a tree to `target`, if one does. */
bool schema_find_path(const cJSON *from, const cJSON *target, struct buf *path);

/* Appends `text` as the inside of a JSON string. Works on any piece of one. */
void schema_escape(struct buf *out, const char *text, size_t size_bytes);

#endif
