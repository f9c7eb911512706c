#include "server/chat/schema/table.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

const void *table_key(const struct table *table, int entry)
{
    return buf_text(&table->keys) + table->entries[entry].key_at_bytes;
}

static int *find_slot(const struct table *table, const void *key, size_t key_bytes)
{
    for (size_t at = XXH3_64bits(key, key_bytes);; at++) {
        int *slot = &table->slots[at % table->slot_count];
        if (!*slot || (table->entries[*slot - 1].key_bytes == key_bytes &&
                       memcmp(table_key(table, *slot - 1), key, key_bytes) == 0))
            return slot;
    }
}

static int grow(struct table *table)
{
    size_t slot_count = MAX(table->slot_count * 2, 32);
    struct table_entry *entries = reallocarray(table->entries, slot_count / 2, sizeof *entries);
    if (!entries)
        return -1;
    table->entries = entries;
    int *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return -1;
    free(table->slots);
    table->slots = slots;
    table->slot_count = slot_count;
    for (int i = 0; i < table->count; i++)
        *find_slot(table, table_key(table, i), entries[i].key_bytes) = i + 1;
    return 0;
}

int table_add(struct table *table, const void *key, size_t key_bytes)
{
    if ((size_t)table->count >= table->slot_count / 2 && grow(table) < 0)
        return -1;
    int *slot = find_slot(table, key, key_bytes);
    if (*slot)
        return *slot - 1;
    table->entries[table->count] = (struct table_entry){table->keys.size_bytes, key_bytes, 0};
    buf_add(&table->keys, key, key_bytes);
    if (table->keys.failed)
        return -1;
    *slot = ++table->count;
    return *slot - 1;
}

void table_free(struct table *table)
{
    buf_free(&table->keys);
    free(table->entries);
    free(table->slots);
    *table = (struct table){0};
}
