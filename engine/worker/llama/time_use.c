#include "engine/worker/llama/time_use.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"

static const char *const names[TIME_USE_COUNT] = {
    "idle",     "answers",     "drafted", "prompts", "mixed",    "tails",      "sampling",
    "drafting", "checkpoints", "rewinds", "saves",   "restores", "scheduling",
};

static struct {
    enum time_use now;
    int64_t since_us;
    int64_t spent_us[TIME_USE_COUNT], times[TIME_USE_COUNT];
} account;

void time_use_resume(enum time_use use)
{
    int64_t now_us = clock_now_us();
    account.spent_us[account.now] += now_us - account.since_us;
    account.since_us = now_us;
    account.now = use;
}

enum time_use time_use_begin(enum time_use use)
{
    enum time_use before = account.now;
    time_use_resume(use);
    account.times[use]++;
    return before;
}

void time_use_report(void)
{
    if (account.now == TIME_USE_IDLE)
        return;
    time_use_resume(TIME_USE_IDLE);
    char line[TIME_USE_COUNT * 64] = "";
    for (int use = TIME_USE_IDLE + 1; use < TIME_USE_COUNT; use++)
        if (account.times[use])
            (void)snprintf(line + strlen(line), sizeof line - strlen(line), ", %s %lld in %.1f ms",
                           names[use], (long long)account.times[use],
                           (double)account.spent_us[use] / 1000);
    log_info("time since idle:%s", line + 1);
    memset(&account, 0, sizeof account);
}
