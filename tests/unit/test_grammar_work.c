/* Ordinary grammars stay within the matcher's limits when every token of a large vocabulary of many
 * scripts is tried, for one token after another. */
#include "tests/support/sandbox.h"

#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "engine/grammar/matcher.h"

enum {
    TOKENS = 40000,
    TOKEN_MAX_CHARACTERS = 12,
    MASKS = 3,
};

/* Every other token is words in Latin letters, and the rest are Chinese. */
static size_t make_piece(int32_t token, unsigned *seed, uint8_t *out)
{
    size_t size_bytes = 0;
    for (int left = 1 + rand_r(seed) % TOKEN_MAX_CHARACTERS; left > 0; left--) {
        ucs4_t roll = (ucs4_t)rand_r(seed);
        ucs4_t character = token % 2 ? 0x4E00 + roll % 20000 : roll % 5 ? 'a' + roll % 26 : ' ';
        size_bytes += (size_t)u8_uctomb(out + size_bytes, character, 3);
    }
    return size_bytes;
}

/* After `words` words, the grammar must allow every token, and cost no more than its share. */
static void assert_is_followed(const char *grammar, int words)
{
    struct grammar_program program;
    struct grammar_place place = {0};
    struct grammar_matcher *matcher = grammar_matcher_create();
    struct fault fault = {0};
    assert_int_equal(grammar_compile(grammar, NULL, &program, &fault), 0);
    for (int word = 0; word < words + MASKS; word++) {
        grammar_matcher_begin(matcher, &program, &place);
        unsigned seed = 1;
        for (int32_t token = 0; word >= words && token < TOKENS; token++) {
            uint8_t piece[3 * TOKEN_MAX_CHARACTERS];
            size_t size_bytes = make_piece(token, &seed, piece);
            assert_true(grammar_matcher_allows(matcher, token, (const char *)piece, size_bytes));
        }
        assert_int_equal(grammar_matcher_advance(matcher, 0, "an ", strlen("an "), &fault), 0);
        assert_int_equal(place.owed_work, 0);
    }
    grammar_matcher_free(matcher);
    grammar_place_free(&place);
    grammar_program_free(&program);
}

static void a_counted_string_takes_any_script(void **state)
{
    (void)state;
    assert_is_followed("root ::= c{0,2000} \"\\\"\"\n"
                       "c ::= [ !#-\\[\\]-\\uD7FF\\uE000-\\U0010FFFF] | \"\\\\\" [\"\\\\n]",
                       1);
}

static void free_text_may_be_read_in_hundreds_of_ways(void **state)
{
    (void)state;
    assert_is_followed("root ::= [^\\n]{1,2000} \" \" [^\\n]{1,2000}", 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_counted_string_takes_any_script),
        cmocka_unit_test(free_text_may_be_read_in_hundreds_of_ways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
