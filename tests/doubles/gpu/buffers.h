/* A process's device buffers. They are ordinary memory, at the addresses that the GPU would use. */
#ifndef TESTS_DOUBLES_GPU_BUFFERS_H
#define TESTS_DOUBLES_GPU_BUFFERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns a handle, or 0 if the pool refuses. A buffer of the process's own pages is not `pooled`.
 */
uint64_t buffers_add(uint64_t address, uint64_t size_bytes, bool pooled);
void buffers_remove(uint64_t handle);
/* Where the pooled buffer that holds `address` starts, or 0 if there is none. */
uint64_t buffers_start(uint64_t address);

/* As mmap of the device. Pages cost nothing until they are touched. */
void *buffers_map(void *address, size_t size_bytes, int flags);
/* Repeats `pattern`. Zeros give the pages back, so an unused KV cache takes no real memory. */
void buffers_fill(uint64_t address, size_t size_bytes, const void *pattern, size_t pattern_bytes);

#endif
