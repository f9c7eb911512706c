/* The options that trade memory for room and speed. A model is planned in several shapes, and
 * loaded in the largest that has room. */
#ifndef ENGINE_PROTOCOL_SHAPE_H
#define ENGINE_PROTOCOL_SHAPE_H

#include <stdbool.h>
#include <stdint.h>

enum {
    ENGINE_SMALLER_SHAPES_MAX = 3,
    /* Each costs a slot one more recurrent state, and a head's fourth guess is seldom kept. */
    ENGINE_ROLLBACK_TOKENS = 3,
    /* The page cache that is left for the rows of a lazy table that are in use. An estimate. */
    ENGINE_CACHED_SHARE_OF_TABLE = 8,
};

/* Each is a row of options.def whose value is `shape.name`, and is chosen in
 * admission/catalog/shapes.c. The wire, the keys and the plan follow from this list. */
#define ENGINE_SHAPE_FIELDS(FIELD)                                                                 \
    FIELD(int32_t, INT, context)                                                                   \
    FIELD(int32_t, INT, parallel)                                                                  \
    FIELD(int32_t, INT, ubatch_size)                                                               \
    FIELD(bool, BOOL, kv_per_slot)                                                                 \
    FIELD(bool, BOOL, head)                                                                        \
    FIELD(int32_t, INT, rollback_tokens)

struct engine_shape {
#define FIELD(c_type, type, name) c_type name;
    ENGINE_SHAPE_FIELDS(FIELD)
#undef FIELD
};

static inline int64_t engine_shape_cells(struct engine_shape shape)
{
    return (int64_t)shape.context * (shape.kv_per_slot ? shape.parallel : 1);
}

static inline bool engine_shape_equals(struct engine_shape a, struct engine_shape b)
{
    bool equal = true;
#define FIELD(c_type, type, name) equal &= a.name == b.name;
    ENGINE_SHAPE_FIELDS(FIELD)
#undef FIELD
    return equal;
}

#endif
