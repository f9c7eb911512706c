/* Monotonic time. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>

#define CLOCK_NEVER INT64_MAX

int64_t clock_now_us(void);
int64_t clock_now_ms(void);

/* The poll() timeout that ends at `deadline_ms`: 0 once it has passed, -1 for CLOCK_NEVER. */
int clock_timeout_ms(int64_t deadline_ms);

#endif
