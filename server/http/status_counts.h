/* Counts of answers by route and status, for /metrics. Thread-safe. */
#ifndef SERVER_HTTP_STATUS_COUNTS_H
#define SERVER_HTTP_STATUS_COUNTS_H

#include "base/buf.h"
#include "server/http/route.h"

enum {
    STATUS_CLIENT_LEFT = 499 /* nginx's status for a request that got no answer */
};

/* `route` is NULL if none matched. */
void status_counts_add(const struct route *route, unsigned status);

/* Of all that were answered. */
int64_t status_counts_total(void);

/* In Prometheus's text format. */
void status_counts_write(struct buf *out);

#endif
