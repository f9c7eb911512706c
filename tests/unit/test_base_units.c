/* Sizes, durations and deadlines. */
#include <limits.h>

#include "base/clock.h"
#include "base/units.h"
#include "tests/support/sandbox.h"

static void reads_sizes_and_durations(void **state)
{
    (void)state;
    static const struct {
        int (*parse)(const char *, int64_t *, struct fault *);
        const char *text;
        int64_t value;
        const char *cause;
    } cases[] = {
        {size_parse, "20GiB", 20 * GIB, NULL},
        {size_parse, " 20 gb", 20 * GIB, NULL},
        {size_parse, "1.5M", 1536 * KIB, NULL},
        {size_parse, "1125899906842623", SIZE_MAX_BYTES - 1, NULL},
        {size_parse, "0", 0, NULL},
        {size_parse, "1025T", 0, "too large"},
        {size_parse, "1,5 GB", 0, "comma"},
        {size_parse, "1.5", 0, "needs a larger unit"},
        {size_parse, "1.000.000", 0, "not a size"},
        {size_parse, "-1", 0, "not a size"},
        {size_parse, "1e9", 0, "not a size"},
        {size_parse, "inf", 0, "not a size"},
        {size_parse, "", 0, "not a size"},
        {duration_parse, "1.5", 1500, NULL},
        {duration_parse, "250ms", 250, NULL},
        {duration_parse, "10 Min", 600000, NULL},
        {duration_parse, "1d", 86400000, NULL},
        {duration_parse, "1h30m", 0, "not a duration"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct fault fault;
        int64_t value = 0;
        assert_int_equal(cases[i].parse(cases[i].text, &value, &fault), cases[i].cause ? -1 : 0);
        assert_int_equal(value, cases[i].value);
        if (cases[i].cause)
            assert_contains(fault.message, cases[i].cause);
    }
}

static void writes_sizes(void **state)
{
    (void)state;
    assert_string_equal(size_format(375809638).text, "358.4 MiB");
    assert_string_equal(size_format(16481936998).text, "15.35 GiB");
    assert_string_equal(size_format(-1536).text, "-1.5 KiB");
    assert_string_equal(size_format(0).text, "0 B");
    assert_string_equal(size_format(INT64_MIN).text, "-8589934592.00 GiB");
}

static void turns_deadlines_into_timeouts(void **state)
{
    (void)state;
    assert_int_equal(clock_timeout_ms(CLOCK_NEVER), -1);
    assert_int_equal(clock_timeout_ms(CLOCK_NEVER - 1), INT_MAX);
    assert_int_equal(clock_timeout_ms(clock_now_ms() - 1), 0);
    assert_in_range(clock_timeout_ms(clock_now_ms() + 600000), 1, 600000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_sizes_and_durations),
        cmocka_unit_test(writes_sizes),
        cmocka_unit_test(turns_deadlines_into_timeouts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
