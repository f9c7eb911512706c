#include "tests/support/sandbox.h"

#include "engine/worker/text/reasoning.h"

static const struct engine_reasoning tags = {"<think>", "</think>", .budget_tokens = -1};
static const struct engine_reasoning opened = {"<think>", "</think>", .begun = true,
                                               .budget_tokens = -1};
static const struct engine_reasoning channels = {"<to>self<say>", "<end>", "<start>me",
                                                 "<to>user<say>", .budget_tokens = -1};

/* In pieces of every size. */
static void expect(const struct engine_reasoning *given, const char *stop, const char *said,
                   const char *kept)
{
    struct reasoning_marks marks = {0};
    struct substring substring;
    struct fault fault;
    assert_int_equal(reasoning_marks_init(&marks, given, NULL, &fault), 0);
    assert_int_equal(substring_init(&substring, stop), 0);
    for (size_t step = 1, size_bytes = strlen(said); step <= size_bytes; step++) {
        struct stop_filter filter = {.stops = &substring, .stop_count = 1};
        struct reasoning reasoning;
        reasoning_start(&reasoning, &marks);
        for (size_t at = 0; at < size_bytes; at += step)
            reasoning_add(&reasoning, &filter,
                          (struct token_piece){said + at, MIN(step, size_bytes - at)});
        reasoning_end(&reasoning, &filter);
        assert_string_equal(buf_text(&filter.text), kept);
        buf_free(&filter.text);
    }
    substring_free(&substring);
    reasoning_marks_free(&marks);
}

static void stops_end_only_the_answer(void **state)
{
    (void)state;
    expect(&tags, "X", "<think>aXb</think>cXd", "<think>aXb</think>c");
    expect(&opened, "X", "aXb</think>cXd", "aXb</think>c");
    expect(&opened, "X", "aXb", "aXb");
    expect(&tags, "\n", "\n<think>\na\n</think>\n\nb\nc", "\n<think>\na\n</think>\n\nb");
    expect(&tags, "think", "<think>a</think>I think", "<think>a</think>I ");
    expect(&channels, "<",
           "<to>self<say>a<end><start>me<to>self<say><<end><start>me<to>user<say>b<",
           "<to>self<say>a<end><start>me<to>self<say><<end><start>me<to>user<say>b");
}

static void an_answer_without_reasoning_stops_as_ever(void **state)
{
    (void)state;
    expect(&tags, "\n", "\na", "");
    expect(&tags, "<th", "<thin air", "");
    expect(&tags, "<th", "<thi", "");
    expect(&tags, "X", "a<think>X", "a<think>");
    expect(&opened, "X", "</think><think>X", "</think><think>");
    expect(&(struct engine_reasoning){0}, "X", "<think>X", "<think>");
    char blank[2 * REASONING_HELD_MAX_BYTES] = "";
    memset(blank, ' ', sizeof blank - 1);
    expect(&tags, "X", blank, blank);
}

/* Tokens are bytes here. `wanted` is what the model says whenever it is free to. */
static void expect_cut(int32_t budget_tokens, const char *wanted, const char *said)
{
    static const llama_token ending[] = {']', '|', '='};
    struct reasoning_marks marks = {0};
    struct fault fault;
    struct engine_reasoning given = {"[", "]", "|", "=", .budget_tokens = -1};
    assert_int_equal(reasoning_marks_init(&marks, &given, NULL, &fault), 0);
    marks.budget_tokens = budget_tokens;
    marks.close_count = 1;
    buf_add(&marks.ending, ending, sizeof ending);
    struct stop_filter filter = {0};
    struct reasoning reasoning;
    reasoning_start(&reasoning, &marks);
    while (*wanted) {
        llama_token due = reasoning_due(&reasoning, &filter);
        char byte = (char)(due == LLAMA_TOKEN_NULL ? *wanted++ : due);
        reasoning_count(&reasoning, due != LLAMA_TOKEN_NULL);
        reasoning_add(&reasoning, &filter, (struct token_piece){&byte, 1});
    }
    assert_string_equal(buf_text(&filter.text), said);
    buf_free(&filter.text);
    reasoning_marks_free(&marks);
}

static void the_budget_closes_reasoning(void **state)
{
    (void)state;
    expect_cut(2, "[abcd", "[ab]cd");
    expect_cut(0, "[ab", "[]ab");
    expect_cut(2, "[a]bcd", "[a]bcd");
    expect_cut(2, "abcd", "abcd");
    expect_cut(2, "[a€b", "[a€]b");
    expect_cut(1, "[a|[bc", "[a]|[]|=bc");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stops_end_only_the_answer),
        cmocka_unit_test(an_answer_without_reasoning_stops_as_ever),
        cmocka_unit_test(the_budget_closes_reasoning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
