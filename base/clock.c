#include "base/clock.h"

#include <limits.h>
#include <time.h>

#include "base/util.h"

int64_t clock_now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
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
