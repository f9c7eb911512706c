#include "base/units.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct unit {
    const char *names[5];
    int64_t factor;
};

struct quantity {
    const char *noun;
    const char *examples;
    const struct unit *units; /* ends with a zero factor */
    int64_t max;
};

static const struct unit size_units[] = {
    {{"", "b", "byte", "bytes"}, 1}, {{"k", "kb", "ki", "kib"}, KIB},
    {{"m", "mb", "mi", "mib"}, MIB}, {{"g", "gb", "gi", "gib"}, GIB},
    {{"t", "tb", "ti", "tib"}, TIB}, {{NULL}, 0},
};

static const struct unit duration_units[] = {
    {{"ms"}, 1},
    {{"", "s", "sec", "second", "seconds"}, 1000},
    {{"m", "min", "minute", "minutes"}, 60000},
    {{"h", "hour", "hours"}, 3600000},
    {{"d", "day", "days"}, 86400000},
    {{NULL}, 0},
};

static int64_t unit_factor(const struct unit *unit, const char *name)
{
    for (; unit->factor; unit++)
        for (size_t i = 0; i < COUNT_OF(unit->names) && unit->names[i]; i++)
            if (strcasecmp(unit->names[i], name) == 0)
                return unit->factor;
    return 0;
}

static int parse(const struct quantity *quantity, const char *text, int64_t *out,
                 struct fault *fault)
{
    const char *start = text + strspn(text, " \t");
    const char *digits_end = start + strspn(start, "0123456789.");
    if (*digits_end == ',')
        return fault_set(fault, FAULT_INVALID,
                         "'%s' has a comma, which could be a decimal or a thousands mark: "
                         "write a %s like %s",
                         text, quantity->noun, quantity->examples);
    char *end = NULL;
    long double number = strtold(start, &end);
    int64_t factor = unit_factor(quantity->units, end + strspn(end, " \t"));
    if (end == start || end != digits_end || !factor)
        return fault_set(fault, FAULT_INVALID, "'%s' is not a %s: write it like %s", text,
                         quantity->noun, quantity->examples);
    if (factor == 1 && memchr(start, '.', (size_t)(end - start)))
        return fault_set(fault, FAULT_INVALID, "'%s' needs a larger unit: write a %s like %s", text,
                         quantity->noun, quantity->examples);
    number *= (long double)factor;
    if (number > (long double)quantity->max)
        return fault_set(fault, FAULT_INVALID, "'%s' is too large for a %s", text, quantity->noun);
    *out = (int64_t)llroundl(number);
    return 0;
}

int size_parse(const char *text, int64_t *out_bytes, struct fault *fault)
{
    static const struct quantity size = {"size", "20GiB, 1.5G or 4096", size_units, SIZE_MAX_BYTES};
    return parse(&size, text, out_bytes, fault);
}

int duration_parse(const char *text, int64_t *out_ms, struct fault *fault)
{
    static const struct quantity duration = {"duration", "30, 1.5s or 10m", duration_units,
                                             INT64_C(3650) * 86400000};
    return parse(&duration, text, out_ms, fault);
}

struct size_text size_format(int64_t size_bytes)
{
    struct size_text out;
    double size = (double)size_bytes;
    if (fabs(size) >= GIB)
        (void)snprintf(out.text, sizeof out.text, "%.2f GiB", size / GIB);
    else if (fabs(size) >= MIB)
        (void)snprintf(out.text, sizeof out.text, "%.1f MiB", size / MIB);
    else if (fabs(size) >= KIB)
        (void)snprintf(out.text, sizeof out.text, "%.1f KiB", size / KIB);
    else
        (void)snprintf(out.text, sizeof out.text, "%.0f B", size);
    return out;
}

struct size_text size_format_known(int64_t size_bytes)
{
    return size_bytes < 0 ? (struct size_text){"unknown"} : size_format(size_bytes);
}
