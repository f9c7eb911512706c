#include <string.h>
#include <xxhash.h>

#include "server/chat/jinja/str.h"

/* Up to this many entries are searched in order, with no index. */
enum {
    SMALL_CAPACITY = 16
};

/* In a large one, 2 x capacity index slots follow the entries: 0, or an entry's position + 1. */
struct dict_table {
    struct object object;
    struct dict_entry entries[];
};

enum {
    SHORT_KEY_BYTES = 32
};

struct dict *dict_new(struct vm *vm, struct dict *outer)
{
    struct dict *dict = heap_alloc(vm, OBJECT_DICT, sizeof *dict, 0);
    dict->outer = outer;
    return dict;
}

static uint64_t hash_key(struct vm *vm, struct value key)
{
    vm_descend(vm);
    if (key.type == T_STR) {
        vm_charge_bytes(vm, key.str->size_bytes);
        return XXH3_64bits(key.str->data, key.str->size_bytes);
    }
    if (value_is_number(key)) {
        double real = value_need_real(vm, key) + 0.0; /* the sum turns -0 into 0 */
        return XXH3_64bits(&real, sizeof real);
    }
    uint64_t hash = 0;
    for (size_t i = 0; key.type == T_TUPLE && i < key.seq->count; i++)
        hash = hash * 31 + hash_key(vm, key.seq->items[i]);
    return hash;
}

/* The slot that holds `key`, or the empty one where it belongs. */
static uint32_t *find_slot(struct vm *vm, const struct dict *dict, struct value key)
{
    uint32_t *index = (uint32_t *)(dict->entries + dict->capacity);
    for (uint64_t at = hash_key(vm, key);; at++) {
        uint32_t *slot = &index[at & (2 * dict->capacity - 1)];
        if (*slot == 0 || value_equal(vm, dict->entries[*slot - 1].key, key))
            return slot;
    }
}

static struct dict_entry *find(struct vm *vm, const struct dict *dict, struct value key)
{
    if (key.type == T_LIST || key.type == T_DICT)
        value_refuse(vm, "make a key of", key);
    if (dict->capacity > SMALL_CAPACITY) {
        uint32_t position = *find_slot(vm, dict, key);
        return position ? &dict->entries[position - 1] : NULL;
    }
    for (size_t i = 0; i < dict->count; i++) {
        struct value held = dict->entries[i].key;
        /* Nearly every key is a short name, so those are settled here. */
        bool names =
            held.type == T_STR && key.type == T_STR && key.str->size_bytes <= SHORT_KEY_BYTES;
        if (names ? held.str->size_bytes == key.str->size_bytes &&
                        memcmp(held.str->data, key.str->data, key.str->size_bytes) == 0
                  : value_equal(vm, held, key))
            return &dict->entries[i];
    }
    return NULL;
}

struct value dict_get(struct vm *vm, const struct dict *dict, struct value key)
{
    const struct dict_entry *entry = dict ? find(vm, dict, key) : NULL;
    return entry ? entry->value : MISSING;
}

struct value dict_get_named(struct vm *vm, const struct dict *dict, const char *name)
{
    struct str key = {.data = name, .size_bytes = strlen(name)};
    return dict_get(vm, dict, STR(&key));
}

static void grow(struct vm *vm, struct dict *dict)
{
    size_t capacity = MAX(2 * dict->capacity, 4);
    size_t index_bytes = capacity > SMALL_CAPACITY ? 2 * capacity * sizeof(uint32_t) : 0;
    struct dict_table *table =
        heap_alloc(vm, OBJECT_BYTES, sizeof *table, capacity * sizeof *dict->entries + index_bytes);
    if (dict->entries)
        memcpy(table->entries, dict->entries, dict->count * sizeof *dict->entries);
    memset(table->entries + capacity, 0, index_bytes);
    dict->table = table;
    dict->entries = table->entries;
    dict->capacity = capacity;
    for (size_t i = 0; index_bytes > 0 && i < dict->count; i++)
        *find_slot(vm, dict, dict->entries[i].key) = (uint32_t)i + 1;
}

void dict_set(struct vm *vm, struct dict *dict, struct value key, struct value value)
{
    struct dict_entry *entry = find(vm, dict, key);
    if (entry) {
        entry->value = value;
        return;
    }
    if (!dict->entries || dict->count == dict->capacity)
        grow(vm, dict);
    if (dict->capacity > SMALL_CAPACITY)
        *find_slot(vm, dict, key) = (uint32_t)dict->count + 1;
    dict->entries[dict->count++] = (struct dict_entry){key, value};
}

void dict_update(struct vm *vm, struct dict *dict, struct value source)
{
    if (source.type == T_DICT) {
        for (size_t i = 0; i < source.dict->count; i++)
            dict_set(vm, dict, source.dict->entries[i].key, source.dict->entries[i].value);
        return;
    }
    if (source.type == T_UNDEFINED)
        value_refuse(vm, "make a dict of", source);
    const struct seq *pairs = value_iterate(vm, source);
    for (size_t i = 0; i < pairs->count; i++) {
        const struct seq *pair = value_iterate(vm, pairs->items[i]);
        if (pair->count != 2)
            vm_fail(vm, "a dict is made of pairs");
        dict_set(vm, dict, pair->items[0], pair->items[1]);
    }
}

struct seq *dict_list(struct vm *vm, const struct dict *dict, enum value_type part)
{
    struct seq *list = seq_new(vm);
    for (size_t i = 0; i < dict->count; i++) {
        const struct dict_entry *entry = &dict->entries[i];
        if (part == T_ITEMS)
            seq_add(vm, list, seq_pair(vm, entry->key, entry->value));
        else
            seq_add(vm, list, part == T_KEYS ? entry->key : entry->value);
    }
    return list;
}
