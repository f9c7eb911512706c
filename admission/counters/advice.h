/* Settings of the host that keep RAM from models, and how to change each. Refusals, /budget and
 * `roomctl doctor` all use these words. */
#ifndef ADMISSION_COUNTERS_ADVICE_H
#define ADMISSION_COUNTERS_ADVICE_H

#include "admission/counters/counters.h"

/* Both are "" if there is nothing to say. */
struct advice {
    char cause[160], fix[240];
};

/* About a ZFS ARC of `arc_bytes`, its size now or its limit. */
struct advice advice_on_zfs(const struct readings *readings, int64_t arc_bytes);
struct advice advice_on_cma(const struct readings *readings);

#endif
