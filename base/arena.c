#include "base/arena.h"

#include <stdlib.h>
#include <string.h>

struct pool_block {
    struct pool_block *next;
    max_align_t data[];
};

void *pool_take(struct pool *pool, size_t size_bytes)
{
    struct pool_block *block = calloc(1, sizeof *block + size_bytes);
    if (!block)
        return NULL;
    block->next = pool->blocks;
    pool->blocks = block;
    return block->data;
}

char *pool_text(struct pool *pool, const char *text)
{
    size_t size_bytes = strlen(text) + 1;
    char *copy = pool_take(pool, size_bytes);
    return copy ? memcpy(copy, text, size_bytes) : NULL;
}

void pool_free(struct pool *pool)
{
    while (pool->blocks) {
        struct pool_block *next = pool->blocks->next;
        free(pool->blocks);
        pool->blocks = next;
    }
}
