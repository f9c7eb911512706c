#include "server/chat/jinja/vm.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/units.h"

enum {
    STACK_MAX_BYTES = 512 * KIB,
    STEPS_BASE = 20000000,
    STEPS_PER_INPUT_BYTE = 32,
    STEPS_PER_LOOK = 500000, /* about 5 ms */
    STR_BASE_BYTES = 4 * MIB,
    STR_PER_INPUT_BYTE = 8,
    HEAP_BASE_BYTES = 64 * MIB,
    HEAP_PER_INPUT_BYTE = 40,
};

int vm_run(struct vm *vm, size_t input_bytes, vm_work *work, void *context, struct fault *fault)
{
    *vm = (struct vm){
        .fault = fault,
        .line = 1,
        .stack_base = (uintptr_t)__builtin_frame_address(0),
        .steps_left = STEPS_PER_LOOK,
        .spare_steps = STEPS_BASE - STEPS_PER_LOOK + STEPS_PER_INPUT_BYTE * (int64_t)input_bytes,
        .str_max_bytes = STR_BASE_BYTES + STR_PER_INPUT_BYTE * input_bytes,
        .heap_max_bytes =
            MIN(HEAP_BASE_BYTES + HEAP_PER_INPUT_BYTE * input_bytes, (size_t)(2 * GIB)),
        .collect_at_bytes = MIB,
    };
    if (setjmp(vm->escape)) {
        free(vm->pins);
        return -1;
    }
    work(vm, context);
    free(vm->pins);
    return 0;
}

void vm_fail(struct vm *vm, const char *format, ...)
{
    char cause[sizeof vm->fault->message];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    fault_set(vm->fault, FAULT_INVALID, "line %d: %s", vm->line, cause);
    longjmp(vm->escape, 1);
}

void vm_fail_limit(struct vm *vm, const char *limit)
{
    fault_set(vm->fault, FAULT_TOO_LARGE, "line %d: the template reached its %s limit", vm->line,
              limit);
    longjmp(vm->escape, 1);
}

void vm_fail_no_memory(struct vm *vm)
{
    fault_no_memory(vm->fault);
    longjmp(vm->escape, 1);
}

void vm_take_steps(struct vm *vm)
{
    int64_t all_steps = vm->spare_steps + vm->steps_left;
    if (all_steps < 0)
        vm_fail_limit(vm, "step");
    if (vm->watch.cancelled && vm->watch.cancelled(vm->watch.owner)) {
        fault_set(vm->fault, FAULT_CANCELLED, "the render was cancelled");
        longjmp(vm->escape, 1);
    }
    vm->steps_left = MIN(all_steps, STEPS_PER_LOOK);
    vm->spare_steps = all_steps - vm->steps_left;
}

void vm_descend(struct vm *vm)
{
    if (vm->stack_base > (uintptr_t)__builtin_frame_address(0) + STACK_MAX_BYTES)
        vm_fail(vm, "the template reached its depth limit");
    vm_charge(vm, 1);
}
