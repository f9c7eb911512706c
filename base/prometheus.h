/* Prometheus's text format. */
#ifndef BASE_PROMETHEUS_H
#define BASE_PROMETHEUS_H

#include <stdint.h>

#include "base/buf.h"

/* Names and values in turn. Values are any valid UTF-8. */
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* One metric, whose samples must follow it without another's in between. */
struct metric {
    struct buf *out;
    const char *name;
};

/* These write the HELP and TYPE lines. */
struct metric metric_gauge(struct buf *out, const char *name, const char *help);
struct metric metric_counter(struct buf *out, const char *name, const char *help);
struct metric metric_histogram(struct buf *out, const char *name, const char *help);

/* `labels` is from LABELS, or NULL. */
void metric_add(struct metric metric, const char *const *labels, double value);

enum {
    HISTOGRAM_BUCKETS = 16
};

/* Durations from 10 ms to 10 minutes. Zero-initialise it. */
struct histogram {
    int64_t counts[HISTOGRAM_BUCKETS];
    int64_t sum_ms;
};

void histogram_observe(struct histogram *histogram, int64_t span_ms);
/* In seconds. */
void metric_add_histogram(struct metric metric, const char *const *labels,
                          const struct histogram *histogram);

#endif
