#include "base/prometheus.h"

static const int64_t BOUNDS_MS[HISTOGRAM_BUCKETS - 1] = {
    10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 120000, 300000, 600000};

static struct metric begin(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
    return (struct metric){out, name};
}

struct metric metric_gauge(struct buf *out, const char *name, const char *help)
{
    return begin(out, name, "gauge", help);
}

struct metric metric_counter(struct buf *out, const char *name, const char *help)
{
    return begin(out, name, "counter", help);
}

struct metric metric_histogram(struct buf *out, const char *name, const char *help)
{
    return begin(out, name, "histogram", help);
}

static void put_label(struct buf *out, bool first, const char *name, const char *value)
{
    buf_printf(out, "%c%s=\"", first ? '{' : ',', name);
    for (; *value; value++) {
        if (*value == '\\' || *value == '"' || *value == '\n')
            buf_putc(out, '\\');
        buf_add(out, *value == '\n' ? "n" : value, 1);
    }
    buf_putc(out, '"');
}

static void put_sample(struct metric metric, const char *suffix, const char *const *labels,
                       const char *bound, double value)
{
    buf_printf(metric.out, "%s%s", metric.name, suffix);
    for (size_t i = 0; labels && labels[i]; i += 2)
        put_label(metric.out, i == 0, labels[i], labels[i + 1]);
    if (bound)
        put_label(metric.out, !labels, "le", bound);
    buf_printf(metric.out, "%s %.16g\n", labels || bound ? "}" : "", value);
}

void metric_add(struct metric metric, const char *const *labels, double value)
{
    put_sample(metric, "", labels, NULL, value);
}

void histogram_observe(struct histogram *histogram, int64_t span_ms)
{
    size_t bucket = 0;
    while (bucket < COUNT_OF(BOUNDS_MS) && span_ms > BOUNDS_MS[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_ms += span_ms;
}

void metric_add_histogram(struct metric metric, const char *const *labels,
                          const struct histogram *histogram)
{
    int64_t count = 0;
    for (size_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
        char bound[32] = "+Inf";
        if (bucket < COUNT_OF(BOUNDS_MS))
            (void)snprintf(bound, sizeof bound, "%g", (double)BOUNDS_MS[bucket] / 1000);
        count += histogram->counts[bucket];
        put_sample(metric, "_bucket", labels, bound, (double)count);
    }
    put_sample(metric, "_sum", labels, NULL, (double)histogram->sum_ms / 1000);
    put_sample(metric, "_count", labels, NULL, (double)count);
}
