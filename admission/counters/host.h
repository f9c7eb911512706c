/* The host's RAM: meminfo, and what it misstates. */
#ifndef ADMISSION_COUNTERS_HOST_H
#define ADMISSION_COUNTERS_HOST_H

#include "admission/counters/kernel_file.h"

/* The CMA pages of all zones, or 0. They are set aside at boot, so one reading serves. */
int64_t host_zone_cma_bytes(const char *root, struct buf *scratch);

/* Fills the ARC's figures in out->host. */
void host_read_zfs(const char *root, struct buf *scratch, struct readings *out);
/* Fills the rest of it. *cma_bytes is the largest CMA area that anything has shown so far. */
void host_read(const char *root, int64_t *cma_bytes, struct buf *scratch, struct readings *out);

#endif
