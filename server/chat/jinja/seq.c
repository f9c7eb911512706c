#include <string.h>

#include "server/chat/jinja/value.h"

struct seq *seq_new(struct vm *vm)
{
    return heap_alloc(vm, OBJECT_SEQ, sizeof(struct seq), 0);
}

struct seq *seq_view(struct vm *vm, const struct seq *seq, size_t start, size_t end)
{
    struct seq *view = seq_new(vm);
    if (start < end) {
        view->items = seq->items + start;
        view->count = end - start;
        view->store = seq->store;
    }
    return view;
}

void seq_extend(struct vm *vm, struct seq *seq, const struct value *items, size_t count)
{
    if (count == 0)
        return;
    struct slots *store = seq->store;
    if (!store || seq->items + seq->count != store->items + store->used ||
        count > store->capacity - store->used) {
        size_t capacity = 2 * seq->count + count + 1;
        store = heap_alloc(vm, OBJECT_SLOTS, sizeof *store, capacity * sizeof *items);
        store->capacity = capacity;
        store->used = seq->count;
        vm_charge_bytes(vm, seq->count * sizeof *items);
        if (seq->count > 0)
            memcpy(store->items, seq->items, seq->count * sizeof *items);
        seq->store = store;
        seq->items = store->items;
    }
    vm_charge_bytes(vm, count * sizeof *items);
    memcpy(store->items + store->used, items, count * sizeof *items);
    store->used += count;
    seq->count += count;
}

void seq_add(struct vm *vm, struct seq *seq, struct value item)
{
    seq_extend(vm, seq, &item, 1);
}

struct seq *seq_reversed(struct vm *vm, const struct seq *seq)
{
    struct seq *reversed = seq_new(vm);
    for (size_t i = seq->count; i-- > 0;)
        seq_add(vm, reversed, seq->items[i]);
    return reversed;
}

struct value seq_pair(struct vm *vm, struct value first, struct value second)
{
    struct seq *pair = seq_new(vm);
    seq_extend(vm, pair, (struct value[]){first, second}, 2);
    return SEQ(T_TUPLE, pair);
}

/* A merge sort of positions: qsort is not stable, and a comparison may leave through vm_fail. */
struct seq *seq_sorted(struct vm *vm, const struct seq *items, const struct seq *keys, bool reverse)
{
    size_t count = items->count;
    struct object *room =
        heap_alloc(vm, OBJECT_BYTES, sizeof *room + 2 * count * sizeof(size_t), 0);
    size_t *from = (size_t *)(room + 1);
    size_t *to = from + count;
    for (size_t i = 0; i < count; i++)
        from[i] = i;
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = MIN(start + width, count);
            size_t end = MIN(middle + width, count);
            for (size_t i = start, left = start, right = middle; i < end; i++) {
                bool take_right =
                    left == middle ||
                    (right < end && value_order(vm, keys->items[from[right]],
                                                keys->items[from[left]]) == (reverse ? 1 : -1));
                to[i] = from[take_right ? right++ : left++];
            }
        }
        size_t *merged = to;
        to = from;
        from = merged;
    }
    struct seq *sorted = seq_new(vm);
    for (size_t i = 0; i < count; i++)
        seq_add(vm, sorted, items->items[from[i]]);
    return sorted;
}
