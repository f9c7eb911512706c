#include "admission/counters/advice.h"

#include <inttypes.h>

#include "base/units.h"

#define WORTH_SAYING_BYTES GIB

enum {
    ARC_SHARE_OF_RAM = 16 /* ZFS ignores a limit under its floor, which is a 32nd */
};

struct advice advice_on_zfs(const struct readings *readings, int64_t arc_bytes)
{
    struct advice advice = {0};
    int64_t cap_bytes = readings->host.total_bytes / ARC_SHARE_OF_RAM / MIB * MIB;
    if (readings->host.state != READING_OK || arc_bytes < cap_bytes + WORTH_SAYING_BYTES)
        return advice;
    (void)snprintf(advice.cause, sizeof advice.cause,
                   "the ZFS ARC %s %s, which MemAvailable leaves out",
                   arc_bytes > readings->host.zfs_arc_bytes ? "may grow to" : "holds",
                   size_format(arc_bytes).text);
    (void)snprintf(advice.fix, sizeof advice.fix,
                   "cap it at %s with `echo %" PRId64
                   " | sudo tee /sys/module/zfs/parameters/zfs_arc_max`, and keep that with "
                   "zfs.zfs_arc_max=%" PRId64 " on the kernel command line",
                   size_format(cap_bytes).text, cap_bytes, cap_bytes);
    return advice;
}

struct advice advice_on_cma(const struct readings *readings)
{
    struct advice advice = {0};
    if (readings->host.cma_bytes < WORTH_SAYING_BYTES)
        return advice;
    (void)snprintf(advice.cause, sizeof advice.cause, "%s of RAM is CMA, which the GPU cannot use",
                   size_format(readings->host.cma_bytes).text);
    COPY_TEXT(advice.fix, readings->host.cma_handover_bytes > readings->host.cma_bytes / 2
                              ? "put kho=off on the kernel command line, and reboot"
                              : "lower cma= on the kernel command line, and reboot");
    return advice;
}
