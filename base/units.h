/* Byte sizes and durations, as people write and read them. */
#ifndef BASE_UNITS_H
#define BASE_UNITS_H

#include <stdint.h>

#include "base/fault.h"

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define TIB (1024 * GIB)

/* The largest size accepted from outside. Thousands of them still add up inside int64_t. */
#define SIZE_MAX_BYTES (1024 * TIB)

/* "20GiB", "20G" and "20 GB" are all 20 x 2^30, as RAM is sold; a bare number is bytes. */
int size_parse(const char *text, int64_t *out_bytes, struct fault *fault);

/* "500ms", "30s", "10m", "2h" or "1d"; a bare number is seconds. */
int duration_parse(const char *text, int64_t *out_ms, struct fault *fault);

struct size_text {
    char text[24];
};

/* "358.4 MiB", "15.35 GiB", "-12 B". Pass size_format(n).text straight to a printf. */
struct size_text size_format(int64_t size_bytes);
/* The same, but "unknown" for a negative size. */
struct size_text size_format_known(int64_t size_bytes);

#endif
