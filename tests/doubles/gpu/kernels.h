/* Kernel launches. The runtimes' own copies and fills are carried out; no other kernel is. */
#ifndef TESTS_DOUBLES_GPU_KERNELS_H
#define TESTS_DOUBLES_GPU_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

void kernels_run(uint64_t descriptor, const uint64_t *arguments);
/* While set, copies and fills leave device memory as it is. */
void kernels_spare_device(bool spare);

#endif
