/* cJSON with its traps closed: strict bounded parsing, exact integers, and no silently
 * incomplete output. */
#ifndef BASE_JSON_H
#define BASE_JSON_H

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/fault.h"

enum {
    JSON_DEPTH_MAX = 64,
    JSON_VALUES_MAX = 2000000, /* twice the longest token-array prompt */
};

/* Call once, before threads start. */
void json_init(void);

/* Refuses what cJSON would misread: invalid UTF-8, \u0000, bad escapes, raw control characters in
 * strings, and input past the limits above. *out_tree_bytes is a bound on the parsed tree's size.
 */
int json_check(const char *text, size_t size_bytes, size_t *out_tree_bytes, struct fault *fault);

/* Rewrites each \u0000 as \ufffd, in place, since a C string cannot hold the first. So too half a
 * surrogate pair, which is left where a client has cut a text in UTF-16. */
void json_mend_escapes(char *text, size_t size_bytes);

/* json_check, then the parse. text[size_bytes] must be NUL. The caller owns the result. */
cJSON *json_parse(const char *text, size_t size_bytes, struct fault *fault);

/* A member by its exact name. A null member, or any member of a non-object, is NULL. */
const cJSON *json_get(const cJSON *object, const char *name);
/* A string member, or NULL. */
const char *json_get_string(const cJSON *object, const char *name);
/* The same, but "" in place of NULL. */
const char *json_get_text(const cJSON *object, const char *name);
/* False unless the member is a whole number from 0 to SIZE_MAX_BYTES. */
bool json_get_count(const cJSON *object, const char *name, int64_t *out);
/* False unless `item` is a whole number that a double holds exactly. */
bool json_to_int(const cJSON *item, int64_t *out);

/* Builders accept a NULL parent, so a tree is built unchecked and json_print reports a failure. */
void json_add_int(cJSON *object, const char *name, int64_t value);
/* Adds null for a NULL `text`. */
void json_add_text(cJSON *object, const char *name, const char *text);
/* Takes over `item`, also on failure. A NULL `name` appends to an array. Returns it, or NULL. */
cJSON *json_attach(cJSON *parent, const char *name, cJSON *item);
/* Appends a new object to an array and returns it. */
cJSON *json_append_object(cJSON *array);

/* For a tree that is kept rather than printed: whether a cJSON allocation on this thread failed
 * since the last call of this, json_print or json_parse. */
bool json_take_failure(void);

/* Appends compact JSON and deletes `tree`. Fails `out` if any cJSON allocation on this thread
 * failed since the last json_print or json_parse. */
void json_print(cJSON *tree, struct buf *out);

#endif
