#include "base/arena.h"

#include <stdlib.h>
#include <string.h>

#include "base/account.h"

struct arena_block {
    struct arena_block *next;
    max_align_t data[];
};

void *arena_take(struct arena *arena, size_t size_bytes)
{
    struct arena_block *block = account_calloc(1, sizeof *block + size_bytes);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

char *arena_text(struct arena *arena, const char *text)
{
    size_t size_bytes = strlen(text) + 1;
    char *copy = arena_take(arena, size_bytes);
    return copy ? memcpy(copy, text, size_bytes) : NULL;
}

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *next = arena->blocks->next;
        account_free(arena->blocks);
        arena->blocks = next;
    }
}
