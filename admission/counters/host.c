#include "admission/counters/host.h"

#include <string.h>

#include "base/units.h"

int64_t host_zone_cma_bytes(const char *root, struct buf *scratch)
{
    (void)source_load(scratch, root, "proc/zoneinfo");
    int64_t total_bytes = 0;
    for (const char *at = buf_text(scratch); (at = strstr(at, " cma ")); at++) {
        int64_t pages = source_number(at + 1, "cma", SOURCE_PLAIN);
        if (pages > 0 && pages <= (SIZE_MAX_BYTES - total_bytes) / KERNEL_PAGE_BYTES)
            total_bytes += pages * KERNEL_PAGE_BYTES;
    }
    return total_bytes;
}

/* A line is "NAME TYPE VALUE". */
static int64_t arc_statistic(const char *text, const char *name)
{
    const char *type = source_field(text, name);
    int64_t value = -1;
    if (type) {
        type += strcspn(type, " \n");
        (void)source_parse(type + strspn(type, " "), SOURCE_PLAIN, &value);
    }
    return value;
}

void host_read_zfs(const char *root, struct buf *scratch, struct readings *out)
{
    (void)source_load(scratch, root, "proc/spl/kstat/zfs/arcstats");
    out->host.zfs_arc_bytes = arc_statistic(buf_text(scratch), "size");
    out->host.zfs_arc_max_bytes = arc_statistic(buf_text(scratch), "c_max");
}

/* Every Linux has meminfo, so a missing one is hidden from us rather than absent. */
void host_read(const char *root, int64_t *cma_bytes, struct buf *scratch, struct readings *out)
{
    (void)source_load(scratch, root, "proc/meminfo");
    const char *text = buf_text(scratch);
    int64_t total_bytes = source_number(text, "MemTotal", SOURCE_KB);
    int64_t available_bytes = source_number(text, "MemAvailable", SOURCE_KB);
    int64_t cma_free_bytes =
        source_field(text, "CmaFree") ? source_number(text, "CmaFree", SOURCE_KB) : 0;
    out->host.gpu_reclaim_bytes = source_number(text, "GPUReclaim", SOURCE_KB);
    out->host.state = READING_UNREADABLE;
    if (total_bytes < 0 || available_bytes < 0 || cma_free_bytes < 0)
        return;
    out->host.state = READING_OK;
    out->host.total_bytes = total_bytes;
    out->host.available_bytes = available_bytes;
    out->host.cma_free_bytes = cma_free_bytes;
    /* Kexec handover's area is missing from CmaTotal, and after a handover from the zones too. */
    int64_t listed_bytes = MAX(source_number(text, "CmaTotal", SOURCE_KB), 0);
    *cma_bytes = MAX(*cma_bytes, MAX(listed_bytes, cma_free_bytes));
    out->host.cma_bytes = *cma_bytes;
    out->host.cma_handover_bytes = *cma_bytes - listed_bytes;
}
