/* A made-up Strix Halo for the real HSA, HIP, rocBLAS and ggml libraries. This folder builds one
 * LD_PRELOAD library, which stands in for the kernel's driver and for the chip. GPU_DOUBLE names
 * the folder that holds its sysfs tree and its state, which tests/e2e/harness/gpu_double.py writes.
 */
#ifndef TESTS_DOUBLES_GPU_INTERPOSE_H
#define TESTS_DOUBLES_GPU_INTERPOSE_H

#include <dlfcn.h>
#include <stdint.h>

/* Begins the definition of a function that programs get in place of the library's `name`. */
#define REPLACE(type, name, parameters)                                                            \
    __attribute__((visibility("default"))) type replace_##name parameters __asm__(#name);          \
    type replace_##name parameters

/* The function that `name` would be without this library. */
#define NEXT(name) NEXT_AS(name, #name)
#define NEXT_AS(function, symbol)                                                                  \
    __extension__({                                                                                \
        static void *_Atomic next;                                                                 \
        if (!next)                                                                                 \
            next = dlsym(RTLD_NEXT, symbol);                                                       \
        (__typeof__(function) *)(void *)next;                                                      \
    })

/* The same, from a library that was opened for another one's own use. */
#define NEXT_IN(library, function, symbol)                                                         \
    ((__typeof__(function) *)dlsym(dlopen(library, RTLD_NOW | RTLD_NOLOAD), symbol))

/* The GPU's addresses are the process's own. */
static inline void *memory_at(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

#define VALUE_AT(type, address) (*(volatile __typeof__(type) *)memory_at(address))

#endif
