/* A mark-and-sweep heap, so that a long loop's garbage does not pile up. */
#include <stdlib.h>
#include <string.h>

#include "base/account.h"
#include "base/units.h"
#include "server/chat/jinja/value.h"

void *heap_alloc(struct vm *vm, enum object_kind kind, size_t zeroed_bytes, size_t tail_bytes)
{
    size_t size_bytes = zeroed_bytes + tail_bytes;
    if (size_bytes > vm->heap_max_bytes - vm->heap_bytes)
        vm_fail_limit(vm, "memory");
    vm_charge(vm, 2);
    struct object *object = account_malloc(size_bytes);
    if (!object)
        vm_fail_no_memory(vm);
    memset(object, 0, zeroed_bytes);
    *object =
        (struct object){.next = vm->objects, .size_bytes = (uint32_t)size_bytes, .kind = kind};
    vm->objects = object;
    vm->heap_bytes += size_bytes;
    return object;
}

void *heap_pin(struct vm *vm, void *object)
{
    if (vm->pin_count == vm->pin_capacity) {
        size_t capacity = MAX(2 * vm->pin_capacity, 64);
        if (capacity * sizeof(void *) > vm->heap_max_bytes)
            vm_fail_limit(vm, "memory");
        struct object **pins = reallocarray(vm->pins, capacity, sizeof(void *));
        if (!pins)
            vm_fail_no_memory(vm);
        vm->pins = pins;
        vm->pin_capacity = capacity;
    }
    vm->pins[vm->pin_count++] = object;
    return object;
}

/* Objects whose children are still to be marked wait on top of the pins. */
static void mark(struct vm *vm, void *pointer)
{
    struct object *object = pointer;
    if (!object || object->marked)
        return;
    object->marked = true;
    heap_pin(vm, object);
}

static void mark_value(struct vm *vm, struct value value)
{
    if (value.type >= T_UNDEFINED)
        mark(vm, value.object);
}

static void mark_children(struct vm *vm, struct object *object)
{
    struct value as = {.object = object};
    switch (object->kind) {
    case OBJECT_STR:
        mark(vm, as.str->store);
        break;
    case OBJECT_SEQ:
        mark(vm, as.seq->store);
        break;
    case OBJECT_SLOTS:
        for (size_t i = 0; i < ((struct slots *)object)->used; i++)
            mark_value(vm, ((struct slots *)object)->items[i]);
        break;
    case OBJECT_DICT:
        mark(vm, as.dict->table);
        mark(vm, as.dict->outer);
        for (size_t i = 0; i < as.dict->count; i++) {
            mark_value(vm, as.dict->entries[i].key);
            mark_value(vm, as.dict->entries[i].value);
        }
        break;
    case OBJECT_LOOP:
        mark(vm, as.loop->scope);
        mark(vm, as.loop->source);
        mark(vm, as.loop->items);
        mark_value(vm, as.loop->last_changed);
        break;
    case OBJECT_CALLABLE:
        mark_value(vm, as.callable->self);
        break;
    default:
        break;
    }
}

void heap_collect(struct vm *vm)
{
    if (vm->heap_bytes < vm->collect_at_bytes || vm->collect_holds > 0)
        return;
    size_t root_count = vm->pin_count;
    for (size_t i = 0; i < root_count; i++)
        mark(vm, vm->pins[i]);
    while (vm->pin_count > root_count)
        mark_children(vm, vm->pins[--vm->pin_count]);

    size_t kept = 0;
    for (struct object **link = &vm->objects; *link;) {
        struct object *object = *link;
        if (object->marked) {
            object->marked = false;
            link = &object->next;
            kept++;
        } else {
            *link = object->next;
            vm->heap_bytes -= object->size_bytes;
            account_free(object);
        }
    }
    vm_charge(vm, kept);
    vm->collect_at_bytes = vm->heap_bytes + vm->heap_bytes / 2 + MIB;
}

void heap_free(struct object *objects)
{
    while (objects) {
        struct object *next = objects->next;
        account_free(objects);
        objects = next;
    }
}
