/* What `auto` stands for in context, parallel, kv_layout, ubatch_size and speculation. It depends
 * on the machine's size and never on what is free, so it is the same each day. */
#ifndef ADMISSION_CATALOG_SHAPES_H
#define ADMISSION_CATALOG_SHAPES_H

#include "admission/catalog/model_info.h"
#include "config/config.h"

enum {
    BASIC_CONTEXT_MAX = 32768,
    DRY_RUN_COVERED_CELLS = 1 << 20, /* by the usual ceiling on a dry run's need */
};

/* What `auto` may spend on a model's extra. */
struct allowance {
    int64_t bytes;
    const char *cause; /* a literal, for people */
};

struct shapes {
    /* Largest first. The last is the basic one, which is all that the model asks others to make
     * room for. What another one needs beyond it is its extra. */
    struct engine_shape items[1 + ENGINE_SMALLER_SHAPES_MAX];
    size_t count;
    struct allowance allowance;
    bool drafts; /* the last but one only adds to the basic one what drafting takes, which is free
                    of the allowance */
};

/* Whether a head or rollback states would be used, if the model had them. */
bool shapes_may_draft(const struct model_settings *settings, const struct model_info *info);

/* `memory_bytes` is what all models together can ever have, or 0 if that is unknown. */
struct shapes shapes_choose(const struct model_settings *settings, const struct model_info *info,
                            const struct engine_device *device, int64_t memory_bytes);

#endif
