/* Numbers within bounds, digit by digit. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/schema/compiler.h"
#include "server/chat/schema/decimal.h"

enum {
    /* Before the point, and after it. Bounded, or a weak model counts for ever. */
    DIGITS_MAX = 100,
    DIGITS_BYTES = 2 * DIGITS_MAX + 1,
    EXPONENT_DIGITS = 3,
    MULTIPLES_MAX = 1000,
    LISTED_FACTOR_MAX = 1000000000,
};

struct bound {
    bool set, open;
    struct decimal value;
};

struct range {
    struct bound low, high;
};

/* Magnitudes are strings of `whole` digits and then `decimals` more. */
struct digits {
    struct gbnf *gbnf;
    int whole, decimals;
    bool zeros_may_follow; /* the decimals are those of a factor, not a limit on the text */
};

/* Adds or takes one in the last place. False if that wraps around. */
static bool nudge(char *digits, int step)
{
    for (size_t i = strlen(digits); i-- > 0;) {
        if (digits[i] != (step > 0 ? '9' : '0')) {
            digits[i] = (char)(digits[i] + step);
            return true;
        }
        digits[i] = step > 0 ? '0' : '9';
    }
    return false;
}

/* The nearest magnitude that `bound` allows on its `inward` side. False if there is none. */
static bool round_inward(const struct digits *digits, const struct bound *bound, int inward,
                         char out[DIGITS_BYTES])
{
    const struct decimal *value = &bound->value;
    int width = digits->whole + digits->decimals;
    bool above = bound->set ? value->sign > 0 && value->exponent > digits->whole : inward < 0;
    bool below = bound->set ? value->sign < 0 : inward > 0;
    memset(out, above ? '9' : '0', (size_t)width);
    out[width] = '\0';
    if (above || below)
        return above == (inward < 0);
    int at = digits->whole - value->exponent;
    const char *digit = value->digits;
    for (; *digit && at < width; digit++)
        out[at++] = *digit;
    return (*digit ? inward < 0 : !bound->open) || nudge(out, inward);
}

static bool all_are(const char *digits, char digit)
{
    return digits[strspn(digits, (char[]){digit, '\0'})] == '\0';
}

/* The decimals from position `at` on, with the point if that is still to come. */
static int decimals_rule(const struct digits *digits, int at, bool only_zeros)
{
    struct gbnf *gbnf = digits->gbnf;
    if (digits->decimals == 0)
        return gbnf_empty(gbnf);
    int zero = gbnf_rulef(gbnf, "\"0\"");
    int digit = only_zeros ? zero : gbnf_rulef(gbnf, "[0-9]");
    int left = digits->whole + digits->decimals - at - (at == digits->whole);
    int rest = gbnf_repeat(gbnf, digit, 0, digits->zeros_may_follow ? left : DIGITS_MAX);
    if (digits->zeros_may_follow)
        rest = gbnf_rulef(gbnf, "r%d r%d", rest, gbnf_repeat(gbnf, zero, 0, DIGITS_MAX));
    return at == digits->whole ? gbnf_rulef(gbnf, "\"\" | \".\" r%d r%d", digit, rest) : rest;
}

/* Any digits from position `at` on. */
static int free_rule(const struct digits *digits, int at)
{
    int decimals = decimals_rule(digits, MAX(at, digits->whole), false);
    if (at >= digits->whole)
        return decimals;
    return gbnf_rulef(digits->gbnf, "[0-9]{%d} r%d", digits->whole - at, decimals);
}

/* The digits from position `at` on. A bound is NULL once the earlier digits have cleared it. */
static int bounded_rule(const struct digits *digits, const char *low, const char *high, int at)
{
    if (low && all_are(low + at, '0'))
        low = NULL;
    if (!low && high && at >= digits->whole && all_are(high + at, '0'))
        return decimals_rule(digits, at, true);
    if (high && all_are(high + at, '9'))
        high = NULL;
    if (!low && !high)
        return free_rule(digits, at);
    const char *point = at == digits->whole ? "\".\" " : "";
    int first = low ? low[at] : '0';
    int last = high ? high[at] : '9';
    struct buf body = {0};
    if (at >= digits->whole && !low)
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

static int first_digit_at(const struct digits *digits, const char *magnitude)
{
    return MIN((int)strspn(magnitude, "0"), digits->whole - 1);
}

/* Three alternatives: the fewest whole digits, the most, and any count between. */
static int magnitude_rule(const struct digits *digits, const struct range *range)
{
    struct gbnf *gbnf = digits->gbnf;
    char low[DIGITS_BYTES];
    char high[DIGITS_BYTES];
    if (!round_inward(digits, &range->low, 1, low) ||
        !round_inward(digits, &range->high, -1, high) || strcmp(low, high) > 0)
        return GBNF_NEVER;
    int shortest_at = first_digit_at(digits, low);
    int longest_at = first_digit_at(digits, high);
    if (shortest_at == longest_at)
        return bounded_rule(digits, low, high, shortest_at);
    struct buf body = {0};
    gbnf_or_rule(&body, bounded_rule(digits, low, NULL, shortest_at));
    bool all_longest = all_are(high + longest_at, '9');
    int fewest = digits->whole - shortest_at;
    int most = digits->whole - longest_at - 2 + all_longest;
    if (most >= fewest) {
        int more = gbnf_repeat(gbnf, gbnf_rulef(gbnf, "[0-9]"), fewest, most);
        buf_printf(&body, " | [1-9] r%d r%d", more, free_rule(digits, digits->whole));
    }
    memset(low, '0', strlen(low));
    low[longest_at] = '1';
    if (!all_longest)
        gbnf_or_rule(&body, bounded_rule(digits, low, high, longest_at));
    return gbnf_rule(gbnf, &body);
}

static struct bound closed_at(double value)
{
    return (struct bound){.set = true, .value = decimal_of_double(value)};
}

static int exponent_rule(struct gbnf *gbnf, int min, int max)
{
    struct digits digits = {.gbnf = gbnf, .whole = EXPONENT_DIGITS};
    int up = magnitude_rule(&digits, &(struct range){closed_at(min), closed_at(max)});
    int down = magnitude_rule(&digits, &(struct range){closed_at(-max), closed_at(-min)});
    struct buf body = {0};
    if (up != GBNF_NEVER)
        buf_printf(&body, "[eE] \"+\"? \"0\"{0,2} r%d", up);
    if (down != GBNF_NEVER) {
        gbnf_or(&body);
        buf_printf(&body, "[eE] \"-\" \"0\"{0,2} r%d", down);
    }
    return gbnf_rule(gbnf, &body);
}

/* Adds mantissas of one whole digit, between the digits of `low` and `high` if those are given. */
static void add_scientific(struct gbnf *gbnf, struct buf *body, const struct bound *low,
                           const struct bound *high, int min_power, int max_power)
{
    struct range range = {low ? *low : closed_at(1), high ? *high : (struct bound){0}};
    range.low.value.exponent = range.high.value.exponent = 1;
    if (min_power > max_power)
        return;
    int mantissa = magnitude_rule(&(struct digits){gbnf, 1, DIGITS_MAX, false}, &range);
    if (mantissa == GBNF_NEVER)
        return;
    gbnf_or(body);
    buf_printf(body, "r%d r%d", mantissa, exponent_rule(gbnf, min_power, max_power));
}

/* Keeps the tighter of two bounds. `inward` is 1 for lower ones and -1 for upper ones. */
static void tighten(struct bound *bound, struct bound other, int inward)
{
    int order = decimal_compare(&other.value, &bound->value) * inward;
    if (!bound->set || order > 0 || (order == 0 && other.open))
        *bound = other;
}

/* The magnitudes with an exponent, as far as a double reaches. */
static void add_exponents(struct gbnf *gbnf, struct buf *body, struct range range)
{
    if (!range.high.set && (!range.low.set || range.low.value.sign <= 0)) {
        gbnf_or(body);
        buf_printf(body, "r%d r%d",
                   magnitude_rule(&(struct digits){gbnf, DIGITS_MAX, DIGITS_MAX, false}, &range),
                   exponent_rule(gbnf, -DIGITS_MAX, DIGITS_MAX));
    }
    tighten(&range.low, closed_at(DBL_TRUE_MIN), 1);
    tighten(&range.high, closed_at(DBL_MAX), -1);
    if (decimal_compare(&range.low.value, &range.high.value) > 0)
        return;
    int min_power = range.low.value.exponent - 1;
    int max_power = range.high.value.exponent - 1;
    add_scientific(gbnf, body, &range.low, min_power == max_power ? &range.high : NULL, min_power,
                   min_power);
    add_scientific(gbnf, body, NULL, NULL, min_power + 1, max_power - 1);
    add_scientific(gbnf, body, NULL, &range.high, MAX(max_power, min_power + 1), max_power);
}

struct number_demand {
    struct range range;
    int decimals; /* DIGITS_MAX for any number */
};

static int side_rule(struct gbnf *gbnf, const struct range *range, int decimals)
{
    struct buf body = {0};
    struct digits digits = {gbnf, DIGITS_MAX, decimals, decimals < DIGITS_MAX};
    gbnf_or_rule(&body, magnitude_rule(&digits, range));
    if (decimals == DIGITS_MAX)
        add_exponents(gbnf, &body, *range);
    return gbnf_rule(gbnf, &body);
}

static int make_range(struct gbnf *gbnf, const void *data)
{
    const struct number_demand *demand = data;
    struct range mirrored = {demand->range.high, demand->range.low};
    mirrored.low.value.sign *= -1;
    mirrored.high.value.sign *= -1;
    struct buf body = {0};
    gbnf_or_rule(&body, side_rule(gbnf, &demand->range, demand->decimals));
    /* Where only -0 would follow, a model that wants a negative number is better stopped here. */
    int negative = mirrored.high.set && mirrored.high.value.sign <= 0
                       ? GBNF_NEVER
                       : side_rule(gbnf, &mirrored, demand->decimals);
    if (negative != GBNF_NEVER) {
        gbnf_or(&body);
        buf_printf(&body, "\"-\" r%d", negative);
    }
    return gbnf_rule(gbnf, &body);
}

static int range_rule(struct gbnf *gbnf, const struct number_demand *demand)
{
    struct buf key = {0};
    const struct bound *bounds[] = {&demand->range.low, &demand->range.high};
    buf_printf(&key, "number %d", demand->decimals);
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        buf_printf(&key, " %d %d %d .%s %d", bounds[i]->set, bounds[i]->open, bounds[i]->value.sign,
                   bounds[i]->value.digits, bounds[i]->value.exponent);
    return gbnf_remember(gbnf, &key, make_range, demand);
}

/* Readers round a fraction to a double, so an open bound moves to the next of those. */
static void read_bound(struct bound *bound, const cJSON *number, bool open, int inward, bool whole)
{
    if (!number || !cJSON_IsNumber(number))
        return;
    struct bound own = {.set = true, .open = open, .value = decimal_of(number)};
    double next = nextafter(number->valuedouble, inward * (double)INFINITY);
    tighten(bound, open && !whole && isfinite(next) ? closed_at(next) : own, inward);
}

static struct range read_range(const struct terms *terms, bool whole)
{
    struct range range = {0};
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *schema = terms->schemas[i];
        const cJSON *above = json_get(schema, "exclusiveMinimum");
        const cJSON *below = json_get(schema, "exclusiveMaximum");
        /* In draft 4 those two are booleans. */
        read_bound(&range.low, json_get(schema, "minimum"), cJSON_IsTrue(above), 1, whole);
        read_bound(&range.high, json_get(schema, "maximum"), cJSON_IsTrue(below), -1, whole);
        read_bound(&range.low, above, true, 1, whole);
        read_bound(&range.high, below, true, -1, whole);
    }
    return range;
}

static double rounded(const struct bound *bound)
{
    char text[DECIMAL_DIGITS_MAX + 20];
    (void)snprintf(text, sizeof text, "0.%se%d", bound->value.digits, bound->value.exponent);
    return bound->set ? bound->value.sign * strtod(text, NULL) : NAN;
}

/* Lists the multiples of `factor` in the range, and returns true, if they are few. */
static bool list_multiples(struct compiler *compiler, const struct terms *terms,
                           const struct range *range, const cJSON *factor, int *out_rule)
{
    struct decimal exact = decimal_of(factor);
    double scale = pow(10, decimal_places(&exact));
    double units = round(factor->valuedouble * scale);
    double first = floor(rounded(&range->low) / factor->valuedouble);
    double last = ceil(rounded(&range->high) / factor->valuedouble);
    if (!(last - first <= MULTIPLES_MAX && scale <= LISTED_FACTOR_MAX &&
          fmax(fabs(first), fabs(last)) * units < 1e15))
        return false;
    cJSON *schema = cJSON_CreateObject();
    cJSON *values = cJSON_AddArrayToObject(schema, "enum");
    for (int64_t n = (int64_t)first; n <= (int64_t)last; n++)
        json_attach(values, NULL, cJSON_CreateNumber((double)n * units / scale));
    compiler->gbnf->no_memory |= json_take_failure();
    struct terms multiples = *terms;
    struct listed listed = {0};
    terms_add(compiler, &multiples, schema);
    listed_add(compiler, &listed, &multiples);
    *out_rule = listed_others_rule(compiler, &listed, 0, listed.count);
    buf_free(&listed.pointers);
    cJSON_Delete(schema);
    return true;
}

/* A factor's decimals are enforced in any case, which is all there is to 1, 0.1 and 0.01. */
int number_rule(struct compiler *compiler, const struct terms *terms)
{
    struct number_demand demand = {.decimals = terms->types & SCHEMA_FRACTION ? DIGITS_MAX : 0};
    const cJSON *uneven = NULL;
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *factor = json_get(terms->schemas[i], "multipleOf");
        if (!(cJSON_GetNumberValue(factor) > 0))
            continue;
        struct decimal exact = decimal_of(factor);
        demand.decimals = MIN(demand.decimals, decimal_places(&exact));
        if (strcmp(exact.digits, "1") != 0 || exact.exponent > 1)
            uneven = factor;
    }
    demand.range = read_range(terms, demand.decimals < DIGITS_MAX);
    int rule = GBNF_NEVER;
    if (uneven && list_multiples(compiler, terms, &demand.range, uneven, &rule))
        return rule;
    return range_rule(compiler->gbnf, &demand);
}
