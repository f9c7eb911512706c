/* The state of one parse or render: its heap, its limits and its way out. Any function that takes
 * a vm may leave through vm_fail, so all memory comes from the vm. */
#ifndef SERVER_CHAT_JINJA_VM_H
#define SERVER_CHAT_JINJA_VM_H

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/fault.h"
#include "server/chat/jinja/jinja.h"

enum object_kind {
    OBJECT_BYTES,
    OBJECT_STR,
    OBJECT_SEQ,
    OBJECT_SLOTS,
    OBJECT_DICT,
    OBJECT_LOOP,
    OBJECT_CALLABLE
};

/* Starts everything on the heap. */
struct object {
    struct object *next;
    uint32_t size_bytes;
    uint8_t kind;
    bool marked; /* stays set on a template's constants, which no render may write to */
};

struct vm {
    jmp_buf escape;
    struct fault *fault;
    int line;
    uintptr_t stack_base;
    int64_t steps_left;  /* until the next look at `watch` */
    int64_t spare_steps; /* the rest of the limit */
    struct jinja_watch watch;
    size_t str_max_bytes, heap_max_bytes;

    struct buf numbers; /* the texts of the client's numbers, each with its NUL */

    struct object *objects;
    size_t heap_bytes, collect_at_bytes;
    int collect_holds; /* nothing is collected while this is above 0 */
    struct object **pins;
    size_t pin_count, pin_capacity;
};

typedef void vm_work(struct vm *vm, void *context);

/* Runs `work` under limits that scale with `input_bytes`. Afterwards the caller owns vm->objects.
 */
int vm_run(struct vm *vm, size_t input_bytes, vm_work *work, void *context, struct fault *fault);

_Noreturn void vm_fail(struct vm *vm, const char *format, ...) PRINTF_LIKE(2, 3);
_Noreturn void vm_fail_limit(struct vm *vm, const char *limit);
_Noreturn void vm_fail_no_memory(struct vm *vm);

/* Fails if the steps are used up or the work is cancelled. */
void vm_take_steps(struct vm *vm);

/* A step is about as much work as evaluating one node. */
static inline void vm_charge(struct vm *vm, size_t steps)
{
    vm->steps_left -= (int64_t)steps;
    if (vm->steps_left < 0)
        vm_take_steps(vm);
}

/* For bytes that are copied or compared in bulk. */
static inline void vm_charge_bytes(struct vm *vm, size_t size_bytes)
{
    vm_charge(vm, 1 + size_bytes / 32);
}

/* Every recursive function calls this first. */
void vm_descend(struct vm *vm);

/* The first `zeroed_bytes` are cleared; `tail_bytes` more follow them. */
void *heap_alloc(struct vm *vm, enum object_kind kind, size_t zeroed_bytes, size_t tail_bytes);
/* Keeps `object` (or NULL) alive until vm->pin_count is set back. Returns it. */
void *heap_pin(struct vm *vm, void *object);
/* When enough has been allocated, frees what no pin leads to. Only statements call it, so code
 * that evaluates no node needs no pins. */
void heap_collect(struct vm *vm);
void heap_free(struct object *objects);

#endif
