/* Memory that is freed all at once, so that a config's parts can share their strings. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include <stddef.h>

/* Zero-initialise it. */
struct pool {
    struct pool_block *blocks;
};

/* Zeroed memory, or NULL. */
void *pool_take(struct pool *pool, size_t size_bytes);
/* A copy, or NULL. */
char *pool_text(struct pool *pool, const char *text);
void pool_free(struct pool *pool);

#endif
