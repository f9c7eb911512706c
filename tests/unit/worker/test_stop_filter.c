#include "tests/support/sandbox.h"

#include "engine/worker/sample/sampler.h"
#include "engine/worker/text/stop_filter.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define NONE ((const char *const[]){NULL})
#define BAD "\xEF\xBF\xBD"

/* Appends what each piece and the end release, with `separator` between. Returns the stop. */
static int run(const char *const *stops, const char *const *pieces, const char *separator,
               struct buf *out)
{
    struct substring substrings[4];
    struct stop_filter filter = {.stops = substrings};
    for (; *stops; stops++)
        assert_int_equal(substring_init(&substrings[filter.stop_count++], *stops), 0);
    for (; *pieces; pieces++) {
        stop_filter_add(&filter, *pieces, strlen(*pieces));
        buf_add(out, filter.text.data, stop_filter_ready_bytes(&filter));
        buf_consume(&filter.text, stop_filter_ready_bytes(&filter));
        buf_puts(out, separator);
    }
    stop_filter_end(&filter);
    buf_add(out, filter.text.data, stop_filter_ready_bytes(&filter));
    buf_free(&filter.text);
    for (size_t i = 0; i < filter.stop_count; i++)
        substring_free(&substrings[i]);
    return filter.stopped ? filter.stop_index : -1;
}

static void expect(const char *const *stops, const char *const *pieces, const char *text, int stop)
{
    struct buf out = {0};
    assert_int_equal(run(stops, pieces, "|", &out), stop);
    assert_string_equal(buf_text(&out), text);
    buf_free(&out);
}

static void holds_split_characters(void **state)
{
    (void)state;
    expect(NONE, LIST("a\xF0\x9F", "\x98\x80"), "a|\xF0\x9F\x98\x80|", -1);
    expect(NONE, LIST("a\xF0\x9F"), "a|" BAD, -1);
}

static void replaces_invalid_bytes(void **state)
{
    (void)state;
    expect(NONE, LIST("\x85", "z"), BAD "|z|", -1);
    expect(NONE, LIST("\xF0\x9F", "z"), "|" BAD "z|", -1);
    expect(NONE, LIST("\xC3\xC3\xA9"), BAD "\xC3\xA9|", -1);
    expect(NONE, LIST("\xED\xA0\x80"), BAD BAD BAD "|", -1);
    struct stop_filter filter = {0};
    stop_filter_add(&filter, "a\0z", 3);
    assert_string_equal(buf_text(&filter.text), "a" BAD "z");
    buf_free(&filter.text);
}

static void never_leaks_a_stop(void **state)
{
    (void)state;
    expect(LIST("END"), LIST("ok E", "N", "D!"), "ok |||", 0);
    expect(LIST("END"), LIST("ok E", "N"), "ok ||EN", -1);
    expect(LIST("END"), LIST("E", "N", "E", "x"), "||EN|Ex|", -1);
    expect(LIST("aab"), LIST("aa", "a", "b"), "|a||", 0);
    expect(LIST("abcd", "bc"), LIST("abcd"), "a|", 1);
    expect(LIST("c", "bc"), LIST("abcd"), "a|", 1);
    expect(LIST("\xC3\xA9"), LIST("\xC3", "\xA8\xC3", "\xA9"), "|\xC3\xA8||", 0);
    expect(LIST(""), LIST("a"), "a|", -1);
}

static void ignores_how_bytes_are_split(void **state)
{
    (void)state;
    enum {
        LENGTH = 24
    };
    static const char alphabet[] = "aab\xC3\xA9\xE0\x80\xF0\x9F";
    for (uint64_t seed = 0; seed < 2000; seed++) {
        char text[LENGTH + 1] = "", bytes[LENGTH][2] = {""};
        const char *pieces[LENGTH + 1] = {NULL};
        for (size_t i = 0; i < LENGTH; i++) {
            text[i] = bytes[i][0] = alphabet[sampler_key(seed, i) % strlen(alphabet)];
            pieces[i] = bytes[i];
        }
        struct buf whole = {0}, split = {0};
        const char *const *stops = LIST("aab", "b\xC3\xA9");
        assert_int_equal(run(stops, LIST(text), "", &whole), run(stops, pieces, "", &split));
        assert_string_equal(buf_text(&whole), buf_text(&split));
        assert_null(strstr(buf_text(&whole), "aab"));
        buf_free(&whole);
        buf_free(&split);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holds_split_characters),
        cmocka_unit_test(replaces_invalid_bytes),
        cmocka_unit_test(never_leaks_a_stop),
        cmocka_unit_test(ignores_how_bytes_are_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
