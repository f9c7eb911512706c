#include "engine/process/patience.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"

enum {
    STALLS_MAX = 5,
    LOOKS_PER_STALL = 8,
    STAT_MAX_BYTES = 4096,
    /* Of /proc/PID/stat, counted from the field after the name. */
    MINOR_FAULTS_FIELD = 8,
    MAJOR_FAULTS_FIELD = 10,
};

int64_t patience_count_faults(const char *stat)
{
    int64_t faults = 0;
    const char *at = strrchr(stat, ')');
    for (int field = 1; at && (at = strchr(at + 1, ' ')); field++) {
        if (field != MINOR_FAULTS_FIELD && field != MAJOR_FAULTS_FIELD)
            continue;
        int64_t count = strtoll(at, NULL, 10);
        faults += MIN(MAX(count, 0), INT64_MAX - faults);
    }
    return faults;
}

static int64_t count_page_faults(pid_t pid)
{
    char path[32];
    struct buf stat = {0};
    (void)snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    int64_t faults =
        file_read(path, STAT_MAX_BYTES, &stat) ? 0 : patience_count_faults(buf_text(&stat));
    buf_free(&stat);
    return faults;
}

enum child_news child_wait_patiently(struct child *child, int64_t stall_ms,
                                     struct control_message *out)
{
    int64_t began_ms = clock_now_ms(), advanced_ms = began_ms, faults = 0;
    for (;;) {
        enum child_news news =
            child_wait(child, -1, clock_now_ms() + stall_ms / LOOKS_PER_STALL + 1, out);
        if (news != CHILD_LATE)
            return news;
        int64_t now_ms = clock_now_ms(), faults_now = count_page_faults(child->pid);
        if (faults_now > faults) {
            faults = faults_now;
            advanced_ms = now_ms;
        }
        if (now_ms - advanced_ms >= stall_ms || now_ms - began_ms >= STALLS_MAX * stall_ms)
            return CHILD_LATE;
    }
}
