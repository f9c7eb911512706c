/* Monotonic time. A reading means nothing to another process. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define CLOCK_NEVER INT64_MAX

int64_t clock_now_us(void);
int64_t clock_now_ms(void);
/* CLOCK_MONOTONIC as it is, for the kernel and for other programs. */
int64_t clock_kernel_us(void);

/* From now on, the clock stands still while this process is stopped or frozen, but for the first
 * second. No deadline then runs out on somebody who could not be heard. Call it once. Returns 0 or
 * an errno. */
int clock_skip_pauses(void);

/* The poll() timeout that ends at `deadline_ms`: 0 once it has passed, -1 for CLOCK_NEVER. */
int clock_timeout_ms(int64_t deadline_ms);
/* The same moment in CLOCK_MONOTONIC, for pthread_cond_clockwait. Not for CLOCK_NEVER. */
struct timespec clock_timespec(int64_t deadline_ms);

#endif
