#include "base/json.h"
#include "tests/support/sandbox.h"

static struct fault fault;

static cJSON *parse(const char *text)
{
    return json_parse(text, strlen(text), &fault);
}

static void refuses_what_would_be_misread(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "unexpected end"},
        {"{\"a\":", "unexpected end"},
        {"{} x", "unexpected text at byte 3"},
        {"\"\xFF\"", "invalid UTF-8 at byte 1"},
        {"\"a\nb\"", "control character"},
        {"\"\\u0000\"", "\\u0000 is not supported"},
        {"\"\\u12\"", "four hex digits"},
        {"\"\\u", "four hex digits"},
        {"\"\\ud800\"", "half of a surrogate pair"},
        {"\"a\\", "never ends"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(parse(cases[i][0]));
        assert_int_equal(fault.kind, FAULT_INVALID);
        assert_contains(fault.message, cases[i][1]);
    }
    assert_null(json_parse("{}\0{}", 5, &fault));
    assert_contains(fault.message, "NUL");
}

static void bounds_depth_and_values(void **state)
{
    (void)state;
    size_t tree_bytes = 0;
    static char text[JSON_VALUES_MAX];
    memset(text, '[', JSON_DEPTH_MAX + 1);
    assert_int_equal(json_check(text, JSON_DEPTH_MAX, &tree_bytes, &fault), 0);
    assert_int_equal(json_check(text, JSON_DEPTH_MAX + 1, &tree_bytes, &fault), -1);
    assert_contains(fault.message, "nested past 64");
    memset(text, ',', sizeof text);
    assert_int_equal(json_check(text, sizeof text, &tree_bytes, &fault), -1);
    assert_int_equal(fault.kind, FAULT_TOO_LARGE);
}

static void reads_members_strictly(void **state)
{
    (void)state;
    cJSON *tree = parse("{\"s\":\"\\\\u0000\",\"n\":null,\"i\":-3,\"f\":1.5,\"big\":1e999}");
    int64_t number = 0;
    assert_string_equal(json_get_string(tree, "s"), "\\u0000");
    assert_null(json_get(tree, "S"));
    assert_null(json_get(tree, "n"));
    assert_null(json_get(json_get(tree, "i"), "i"));
    assert_false(json_to_int(json_get(tree, "f"), &number));
    assert_false(json_to_int(json_get(tree, "big"), &number));
    assert_true(json_to_int(json_get(tree, "i"), &number) && number == -3);
    cJSON_Delete(tree);
}

static void prints_exact_integers_and_reports_a_missing_tree(void **state)
{
    (void)state;
    struct buf out = {0};
    cJSON *tree = cJSON_CreateArray();
    cJSON *object = json_append_object(tree);
    json_add_int(object, "n", INT64_MAX);
    json_add_text(object, "t", NULL);
    json_print(tree, &out);
    assert_string_equal(out.data, "[{\"n\":9223372036854775807,\"t\":null}]");
    json_add_int(json_append_object(NULL), "n", 1);
    json_print(NULL, &out);
    assert_true(out.failed);
    buf_free(&out);
}

int main(void)
{
    json_init();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_what_would_be_misread),
        cmocka_unit_test(bounds_depth_and_values),
        cmocka_unit_test(reads_members_strictly),
        cmocka_unit_test(prints_exact_integers_and_reports_a_missing_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
