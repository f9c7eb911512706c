/* Prints a tree a piece at a time, freeing it on the way, so that a large one is never held twice
 * and a long list need not be held at all. */
#ifndef BASE_JSON_WRITER_H
#define BASE_JSON_WRITER_H

#include "base/json.h"

enum {
    JSON_WRITER_DEPTH_MAX = 8 /* what lies deeper is printed in one go */
};

/* Set the first members, and leave the rest zero. */
struct json_writer {
    cJSON *tree; /* an object or an array, which the writer owns */
    /* Optional. It may append to an array of the tree that has run empty, or else that ends. */
    void (*extend)(void *owner, cJSON *list);
    void *owner;

    cJSON *open[JSON_WRITER_DEPTH_MAX];
    int depth;
    bool needs_comma;
    const char *rest; /* of a string or a raw value that is partly written */
};

/* Appends until `out` holds about `size_bytes`, and returns whether to call it again. It fails
 * `out` as json_print does. */
bool json_writer_next(struct json_writer *writer, struct buf *out, size_t size_bytes);

/* Frees what is left. */
void json_writer_free(struct json_writer *writer);

#endif
