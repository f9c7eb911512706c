/* The same GPU for Mesa's Vulkan driver. Mesa's drm-shim, preloaded after this library, answers the
 * render node and runs nothing. This puts its buffers and submissions in the pool. While
 * double/gpu_was_reset is 1, submissions are cancelled. */
#ifndef TESTS_DOUBLES_GPU_RADV_H
#define TESTS_DOUBLES_GPU_RADV_H

#include <stdbool.h>

bool radv_has_shim(void);
/* As ioctl, for a descriptor that may be the shim's. */
int radv_ioctl(int fd, unsigned long request, void *argument);

#endif
