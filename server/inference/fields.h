/* Typed reading of a request's JSON. The first fault sticks and names its field in full, so a
 * parser reads on freely and checks once. Null and absent are the same. */
#ifndef SERVER_INFERENCE_FIELDS_H
#define SERVER_INFERENCE_FIELDS_H

#include "base/json.h"

/* An object, and the way to it. It borrows its parent. */
struct fields {
    const cJSON *object; /* NULL if absent or not an object */
    struct fault *fault;
    const struct fields *parent;
    const char *name;
    int index;               /* in the array `name`, or -1 */
    struct ignored *ignored; /* NULL, or in the root: is told what is skipped */
};

/* Empties `fault`. */
struct fields fields_root(const cJSON *body, struct fault *fault);
/* The optional object `name`. */
struct fields fields_child(const struct fields *parent, const char *name);

/* Walks an array of objects, and stops at the first fault:
 *     for (struct fields item = fields_first(f, "tools"); item.object; fields_next(&item)) */
struct fields fields_first(const struct fields *parent, const char *name);
void fields_next(struct fields *item);

bool fields_ok(const struct fields *fields);
/* Records "'PATH' " and the words that follow. A NULL `name` blames the object itself. */
void fields_refuse(const struct fields *fields, const char *name, const char *format, ...)
    PRINTF_LIKE(3, 4);
void fields_no_memory(const struct fields *fields);
/* All the members count as read. Otherwise those that no call below asks for are named as ignored,
 * in every object that one of them is called on. */
void fields_take_whole(const struct fields *fields);
/* Names a member as ignored, though it may have been read. A NULL `name` means the object. */
void fields_skip(const struct fields *item, const char *name);

/* As json_get, but the member counts as read. So it does in each of the calls below. */
const cJSON *field_item(const struct fields *fields, const char *name);
/* Absent, false, "" or []. */
bool field_is_blank(const struct fields *fields, const char *name);

/* Each returns `unset`, NULL or NAN for a field that is absent or wrong. */
const char *field_string(const struct fields *fields, const char *name);
const cJSON *field_array(const struct fields *fields, const char *name);
bool field_bool(const struct fields *fields, const char *name, bool unset);
double field_number(const struct fields *fields, const char *name, double min, double max);
int64_t field_int(const struct fields *fields, const char *name, int64_t min, int64_t max,
                  int64_t unset);
/* The index of its value in `choices`, which ends with NULL. */
int field_choice(const struct fields *fields, const char *name, const char *const *choices,
                 int unset);

/* Refuses an absent field. Returns `name`, to wrap around the name in one of the calls above. */
const char *field_required(const struct fields *fields, const char *name);
/* A required string that is not empty. Returns "" after a fault. */
const char *field_name(const struct fields *fields, const char *name);

#endif
