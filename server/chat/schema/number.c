/* Numbers within bounds, digit by digit, in plain decimal. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/schema/compiler.h"

enum {
    WHOLE_DIGITS_MAX = 18, /* fits a 64-bit integer */
    DECIMALS_MAX = 15,
    DIGITS_BYTES = WHOLE_DIGITS_MAX + DECIMALS_MAX + 2,
    MULTIPLES_MAX = 1000,
};

/* Magnitudes are strings of WHOLE_DIGITS_MAX digits and then `decimals` more. */
struct digits {
    struct gbnf *gbnf;
    int decimals;
};

/* Adds or takes one in the last place. */
static void nudge(char *digits, int step)
{
    for (size_t i = strlen(digits); i-- > 0;) {
        if (digits[i] != (step > 0 ? '9' : '0')) {
            digits[i] = (char)(digits[i] + step);
            return;
        }
        digits[i] = step > 0 ? '0' : '9';
    }
}

/* The nearest magnitude that a JSON reader finds on the `inward` side of `bound`, or at it. */
static void round_inward(double bound, int decimals, int inward, char out[DIGITS_BYTES])
{
    char text[DIGITS_BYTES + 1];
    int width = WHOLE_DIGITS_MAX + decimals;
    memset(out, bound >= 1e18 ? '9' : '0', (size_t)width);
    out[width] = '\0';
    if (bound >= 1e18)
        return;
    /* As few decimals as read back the same, so that 789.29 is not 789.28999... */
    int shown = 0;
    while (snprintf(text, sizeof text, "%#0*.*f", WHOLE_DIGITS_MAX + 1 + shown, shown,
                    fabs(bound)) > 0 &&
           shown < decimals && strtod(text, NULL) != bound)
        shown++;
    memcpy(out, text, WHOLE_DIGITS_MAX);
    memcpy(out + WHOLE_DIGITS_MAX, text + WHOLE_DIGITS_MAX + 1, (size_t)shown);
    if ((strtod(text, NULL) - bound) * inward < 0)
        nudge(out, inward);
}

static bool all_are(const char *digits, char digit)
{
    return digits[strspn(digits, (char[]){digit, '\0'})] == '\0';
}

/* Any digits from position `at` on. */
static int free_rule(const struct digits *digits, int at)
{
    int left = WHOLE_DIGITS_MAX + digits->decimals - at;
    if (left == 0)
        return gbnf_empty(digits->gbnf);
    if (at > WHOLE_DIGITS_MAX)
        return gbnf_rulef(digits->gbnf, "[0-9]{0,%d}", left);
    if (at == WHOLE_DIGITS_MAX)
        return gbnf_rulef(digits->gbnf, "\"\" | \".\" [0-9]{1,%d}", left);
    return gbnf_rulef(digits->gbnf, "[0-9] r%d", free_rule(digits, at + 1));
}

/* The digits from position `at` on. A bound is NULL once the earlier digits have cleared it. */
static int bounded_rule(const struct digits *digits, const char *low, const char *high, int at)
{
    if (low && all_are(low + at, '0'))
        low = NULL;
    if (high && all_are(high + at, '9'))
        high = NULL;
    if (!low && !high)
        return free_rule(digits, at);
    const char *point = at == WHOLE_DIGITS_MAX ? "\".\" " : "";
    int first = low ? low[at] : '0';
    int last = high ? high[at] : '9';
    struct buf body = {0};
    if (at >= WHOLE_DIGITS_MAX && !low)
        buf_puts(&body, "\"\"");
    for (int digit = first; digit <= last; digit++) {
        const char *still_low = digit == first ? low : NULL;
        const char *still_high = digit == last ? high : NULL;
        int from = digit;
        if (!still_low && !still_high)
            digit = high ? last - 1 : last;
        gbnf_or(&body);
        buf_printf(&body, "%s[%c-%c] r%d", point, from, digit,
                   bounded_rule(digits, still_low, still_high, at + 1));
    }
    return gbnf_rule(digits->gbnf, &body);
}

static int first_digit_at(const char *digits)
{
    return (int)MIN(strspn(digits, "0"), WHOLE_DIGITS_MAX - 1);
}

/* Three alternatives: the fewest whole digits, the most, and any count between. */
static int magnitude_rule(const struct digits *digits, double min, double max)
{
    char low[DIGITS_BYTES];
    char high[DIGITS_BYTES];
    if (min > max || min >= 1e18)
        return GBNF_NEVER;
    round_inward(min, digits->decimals, 1, low);
    round_inward(max, digits->decimals, -1, high);
    if (strcmp(low, high) > 0)
        return GBNF_NEVER;
    int shortest_at = first_digit_at(low);
    int longest_at = first_digit_at(high);
    if (shortest_at == longest_at)
        return bounded_rule(digits, low, high, shortest_at);
    struct buf body = {0};
    gbnf_or_rule(&body, bounded_rule(digits, low, NULL, shortest_at));
    if (shortest_at - longest_at > 1)
        buf_printf(&body, " | [1-9] [0-9]{%d,%d} r%d", WHOLE_DIGITS_MAX - shortest_at,
                   WHOLE_DIGITS_MAX - longest_at - 2, free_rule(digits, WHOLE_DIGITS_MAX));
    memset(low, '0', strlen(low));
    low[longest_at] = '1';
    gbnf_or_rule(&body, bounded_rule(digits, low, high, longest_at));
    return gbnf_rule(digits->gbnf, &body);
}

static int range_rule(struct gbnf *gbnf, struct number_range range, bool whole)
{
    if (!whole && range.min == -INFINITY && range.max == INFINITY)
        return gbnf_rulef(gbnf,
                          "\"-\"? (\"0\" | [1-9] [0-9]{0,%d}) (\".\" [0-9]{1,17})? "
                          "([eE] [-+]? [0-9]{1,2})?",
                          WHOLE_DIGITS_MAX - 1);
    struct digits digits = {gbnf, whole ? 0 : DECIMALS_MAX};
    struct buf body = {0};
    gbnf_or_rule(&body, magnitude_rule(&digits, fmax(range.min, 0), range.max));
    int negative = magnitude_rule(&digits, fmax(-range.max, nextafter(0, 1)), -range.min);
    if (negative != GBNF_NEVER) {
        gbnf_or(&body);
        buf_printf(&body, "\"-\" r%d", negative);
    }
    return gbnf_rule(gbnf, &body);
}

int number_rule(struct compiler *compiler, const struct terms *terms)
{
    struct number_range range = terms_numbers(compiler, terms);
    bool whole = !(terms->types & SCHEMA_FRACTION);
    double step = 1;
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *multiple = json_get(terms->schemas[i], "multipleOf");
        if (!multiple)
            continue;
        double factor = cJSON_GetNumberValue(multiple);
        bool listable = factor > 1 && floor(factor) == factor && step == 1 && factor < 1e15 &&
                        fmax(fabs(range.min), fabs(range.max)) < 1e15 &&
                        (range.max - range.min) / factor <= MULTIPLES_MAX;
        if (listable)
            step = factor;
        else if (factor != 1)
            compiler_relax(compiler, terms->schemas[i], "multipleOf");
        whole |= listable || factor == 1;
    }
    if (step == 1)
        return range_rule(compiler->gbnf, range, whole);
    struct buf body = {0};
    for (int64_t n = (int64_t)ceil(range.min / step); (double)n * step <= range.max; n++) {
        if ((double)n * step < range.min)
            continue;
        gbnf_or(&body);
        buf_printf(&body, "\"%.0f\"", (double)n * step);
    }
    return gbnf_rule(compiler->gbnf, &body);
}
