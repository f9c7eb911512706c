/* KFD's events, by which a queue wakes the threads that wait on a signal. */
#ifndef TESTS_DOUBLES_GPU_EVENTS_H
#define TESTS_DOUBLES_GPU_EVENTS_H

#include <linux/kfd_ioctl.h>
#include <stdint.h>

/* 0 if there are too many. */
uint32_t events_create(void);
void events_destroy(uint32_t id);
void events_set(uint32_t id);
void events_reset(uint32_t id);
void events_wait(struct kfd_ioctl_wait_events_args *wait);

#endif
