#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "admission/history.h"

static void add(struct history *history, int64_t step, int64_t bytes)
{
    history_add(history, step * HISTORY_STEP_MS, (struct headroom){.known = true, .bytes = bytes});
}

static void test_a_step_keeps_its_lowest_and_a_gap_is_null(void **state)
{
    (void)state;
    struct history history = {0};
    add(&history, 1000, 7);
    add(&history, 1000, -3);
    add(&history, 1000, 9);
    history_add(&history, INT64_C(1001) * HISTORY_STEP_MS, (struct headroom){0});
    add(&history, 1003, 137438953471);
    struct buf text = {0};
    json_print(history_describe(&history), &text);
    assert_string_equal(
        buf_text(&text),
        "{\"step_seconds\":5,\"lowest_headroom_bytes\":[-3,null,null,137438953471]}");
    buf_free(&text);
}

static void test_only_the_last_hour_is_kept(void **state)
{
    (void)state;
    struct history history = {0};
    for (int step = 0; step < 2000; step++)
        add(&history, step, step);
    cJSON *body = history_describe(&history);
    const cJSON *points = json_get(body, "lowest_headroom_bytes");
    assert_int_equal(cJSON_GetArraySize(points), HISTORY_STEPS);
    assert_int_equal(points->child->valueint, 2000 - HISTORY_STEPS);
    assert_int_equal(cJSON_GetArrayItem(points, HISTORY_STEPS - 1)->valueint, 1999);
    cJSON_Delete(body);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_step_keeps_its_lowest_and_a_gap_is_null),
        cmocka_unit_test(test_only_the_last_hour_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
