#include "base/clock.h"

#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <time.h>

#include "base/thread.h"
#include "base/util.h"

enum {
    TICK_MS = 500,
    LEAD_US = 2 * TICK_MS * 1000,
};

/* The clock cannot pass the horizon, which a thread keeps moving. So whichever thread runs first
 * after a pause already finds it left out. Only that thread writes these, and in this order. */
static _Atomic int64_t skipped_us;
static _Atomic int64_t horizon_us = INT64_MAX;

int64_t clock_kernel_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_now_us(void)
{
    int64_t latest_us = horizon_us;
    int64_t behind_us = skipped_us;
    int64_t now_us = clock_kernel_us() - behind_us;
    return MIN(now_us, latest_us);
}

static void *move_horizon(void *unused)
{
    for (;;) {
        int64_t now_us = clock_kernel_us() - skipped_us;
        int64_t paused_us = MAX(now_us - horizon_us, 0);
        skipped_us += paused_us;
        horizon_us = now_us - paused_us + LEAD_US;
        poll(NULL, 0, TICK_MS);
    }
    return unused;
}

int clock_skip_pauses(void)
{
    return thread_start_without_signals("clock", move_horizon);
}

int64_t clock_now_ms(void)
{
    return clock_now_us() / 1000;
}

int clock_timeout_ms(int64_t deadline_ms)
{
    if (deadline_ms == CLOCK_NEVER)
        return -1;
    int64_t left_ms = deadline_ms - clock_now_ms();
    return left_ms < 0 ? 0 : (int)MIN(left_ms, INT_MAX);
}

struct timespec clock_timespec(int64_t deadline_ms)
{
    int64_t kernel_us = deadline_ms * 1000 + skipped_us;
    return (struct timespec){kernel_us / 1000000, kernel_us % 1000000 * 1000};
}
