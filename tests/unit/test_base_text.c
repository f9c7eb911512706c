/* Buffers, text, faults and the log. */
#include <stdlib.h>

#include "base/buf.h"
#include "base/fault.h"
#include "base/log.h"
#include "base/text.h"
#include "tests/support/sandbox.h"

static void a_buffer_grows_and_shrinks(void **state)
{
    (void)state;
    struct buf buf = {0};
    buf_consume(&buf, 1);
    assert_string_equal(buf_text(&buf), "");
    for (int i = 0; i < 1000; i++)
        buf_printf(&buf, "%03d", i);
    buf_consume(&buf, 2991);
    assert_string_equal(buf.data, "997998999");
    buf_truncate(&buf, 3);
    buf_truncate(&buf, 4);
    buf_putc(&buf, '!');
    char *text = buf_take(&buf);
    assert_string_equal(text, "997!");
    free(text);
    text = buf_take(&buf);
    assert_string_equal(text, "");
    free(text);
}

static void a_buffers_failure_sticks(void **state)
{
    (void)state;
    struct buf buf = {0};
    buf_puts(&buf, "kept");
    assert_null(buf_reserve(&buf, SIZE_MAX));
    buf_puts(&buf, "lost");
    assert_string_equal(buf_text(&buf), "kept");
    assert_null(buf_take(&buf));
    assert_false(buf.failed);
}

static void outside_text_is_made_safe(void **state)
{
    (void)state;
    char text[] = "é\xFF\xED\xA0\x80\n\x1B[m\xC2\x9B\xE2\x82";
    text_scrub(text);
    assert_string_equal(text, "é????\n\x1B[m\xC2\x9B??");
    text_flatten(text);
    assert_string_equal(text, "é????  [m  ??");
    char one[33];
    char other[33];
    text_random_hex(one, sizeof one);
    text_random_hex(other, sizeof other);
    assert_int_equal(strspn(one, "0123456789abcdef"), 32);
    assert_string_not_equal(one, other);
}

static void a_fault_may_quote_itself_and_is_cut_to_valid_text(void **state)
{
    (void)state;
    struct fault fault;
    assert_int_equal(fault_invalid(&fault, "key", "inner"), -1);
    fault_invalid(&fault, fault.param, "outer: %s", fault.message);
    assert_string_equal(fault.message, "outer: inner");
    assert_string_equal(fault.param, "key");
    fault_set(&fault, FAULT_SYSTEM, "%*sé", (int)sizeof fault.message - 2, "");
    assert_string_equal(fault.message + sizeof fault.message - 2, "?");
    assert_string_equal(fault.param, "");
}

static char last_line[64];

static void keep_line(enum log_level level, const char *message, const char *const *fields)
{
    snprintf(last_line, sizeof last_line, "%d %s %s", level, message, fields ? *fields : "-");
}

static void the_log_filters_and_keeps_to_one_line(void **state)
{
    (void)state;
    log_set_sink(keep_line);
    log_write(LOG_LEVEL_WARN, (const char *[]){"A=1", NULL}, "a%sb", "\n");
    log_debug("hidden");
    assert_string_equal(last_line, "1 a b A=1");
    log_set_level(LOG_LEVEL_DEBUG);
    log_debug("shown");
    assert_string_equal(last_line, "3 shown -");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_buffer_grows_and_shrinks),
        cmocka_unit_test(a_buffers_failure_sticks),
        cmocka_unit_test(outside_text_is_made_safe),
        cmocka_unit_test(a_fault_may_quote_itself_and_is_cut_to_valid_text),
        cmocka_unit_test(the_log_filters_and_keeps_to_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
