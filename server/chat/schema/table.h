/* Numbers byte strings in the order they are first seen. Zero-initialise it. */
#ifndef SERVER_CHAT_SCHEMA_TABLE_H
#define SERVER_CHAT_SCHEMA_TABLE_H

#include "base/buf.h"

struct table_entry {
    size_t key_at_bytes, key_bytes;
    int value; /* the caller's; 0 at first */
};

struct table {
    struct buf keys;
    struct table_entry *entries;
    int count;
    int *slots; /* entry + 1, or 0 */
    size_t slot_count;
};

/* The key's entry, which is the last one if it is new. -1 when memory runs out. */
int table_add(struct table *table, const void *key, size_t key_bytes);
/* Unaligned, and valid until the next table_add. */
const void *table_key(const struct table *table, int entry);
void table_free(struct table *table);

#endif
