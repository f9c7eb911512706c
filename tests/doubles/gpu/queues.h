/* The GPU's queues. One thread polls their rings, and works through the packets. */
#ifndef TESTS_DOUBLES_GPU_QUEUES_H
#define TESTS_DOUBLES_GPU_QUEUES_H

#include <linux/kfd_ioctl.h>
#include <stdint.h>

enum {
    GPU_TICK_NS = 10,
};

/* Both return 0 or an errno. */
int queues_create(struct kfd_ioctl_create_queue_args *request);
int queues_destroy(uint32_t id);

/* The GPU's clock. */
uint64_t queues_now_ticks(void);

#endif
