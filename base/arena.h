/* Memory that is freed all at once, so that a config's parts can share their strings. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include <stddef.h>

/* Zero-initialise it. */
struct arena {
    struct arena_block *blocks;
};

/* Zeroed memory, or NULL. */
void *arena_take(struct arena *arena, size_t size_bytes);
/* A copy, or NULL. */
char *arena_text(struct arena *arena, const char *text);
void arena_free(struct arena *arena);

#endif
