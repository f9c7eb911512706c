#include "tests/support/sandbox.h"

#include "engine/worker/draft/ngram.h"
#include "engine/worker/generate/draft_cost.h"

enum {
    TOKENS_MAX = 128
};

/* Each character is a token. Returns the next `count` guesses. */
static const char *guess(struct ngram *ngram, const char *text, int32_t count)
{
    static char guessed[TOKENS_MAX];
    llama_token tokens[2 * TOKENS_MAX];
    int32_t length = (int32_t)strlen(text);
    for (int32_t i = 0; i < length; i++)
        tokens[i] = (unsigned char)text[i];
    ngram_follow(ngram, tokens, length);
    count = ngram_chance(ngram, 0) > 0 ? count : 0;
    ngram_draft(ngram, tokens, count);
    for (int32_t i = 0; i < count; i++)
        guessed[i] = (char)tokens[length + i];
    guessed[count] = '\0';
    return guessed;
}

static void follows_the_longest_match(void **state)
{
    (void)state;
    assert_string_equal(guess(&(struct ngram){0}, "a", 3), "");
    assert_string_equal(guess(&(struct ngram){0}, "abc", 3), "");
    assert_string_equal(guess(&(struct ngram){0}, "abc123 bc456 abc", 3), "123");
    assert_string_equal(guess(&(struct ngram){0}, "ab12 ab34 -ab", 2), "34");
    assert_string_equal(guess(&(struct ngram){0}, "xyzxy", 7), "zxyzxyz");
}

static void resumes_a_copy_near_the_edit(void **state)
{
    (void)state;
    struct ngram ngram = {0};
    guess(&ngram, "0123456789a=one, much later b=two|0", 1);
    assert_string_equal(guess(&ngram, "0123456789a=one, much later b=two|0123456789Z=", 3), "one");
}

static void learns_from_tokens_that_were_never_drafted(void **state)
{
    (void)state;
    struct ngram fresh = {0}, misled = {0};
    const char *text = "ab0ab1ab2ab3ab4ab5ab6ab7ab8ab9ab";
    guess(&fresh, text, 1);
    guess(&misled, "a", 1);
    guess(&misled, text, 1);
    assert_true(ngram_chance(&misled, 0) < ngram_chance(&fresh, 0) / 2);
}

static const int64_t no_time[DRAFT_SOURCES_MAX];
static const struct step_size plain = {.streams = 1, .context_tokens = 1000};
static const struct step_size drafted = {.streams = 1, .context_tokens = 1000, .draft_tokens = 7};

static void note_steps(struct draft_cost *costs, struct step_size size, int count, int64_t step_us)
{
    for (int i = 0; i < count; i++)
        draft_cost_note(costs, size, step_us, no_time);
}

static void prices_drafts_against_a_like_step(void **state)
{
    (void)state;
    struct draft_cost costs = {0};
    assert_true(draft_cost_needs_plain(&costs, drafted));
    note_steps(&costs, plain, 4, 1000);
    assert_false(draft_cost_needs_plain(&costs, drafted));
    assert_true(draft_cost_needs_plain(&costs, (struct step_size){2, 1000, .draft_tokens = 7}));
    assert_true(draft_cost_needs_plain(&costs, (struct step_size){1, 4000, .draft_tokens = 7}));
    note_steps(&costs, drafted, 4, 3000);
    assert_float_equal(draft_cost_of(&costs, drafted), 3, 0.01);

    struct step_size modelled = drafted;
    modelled.longest[1] = 7;
    for (int i = 0; i < 4; i++)
        draft_cost_note(&costs, modelled, 3000, (int64_t[DRAFT_SOURCES_MAX]){[1] = 1000});
    assert_float_equal(draft_cost_of(&costs, modelled), 4, 0.01);
}

static void gets_over_stalled_steps(void **state)
{
    (void)state;
    struct draft_cost costs = {0};
    note_steps(&costs, plain, 4, 1000);
    note_steps(&costs, drafted, 3, 3000);
    note_steps(&costs, drafted, 2, 50000000);
    assert_float_equal(draft_cost_of(&costs, drafted), 3, 0.01);
    note_steps(&costs, drafted, 3, 50000000);
    note_steps(&costs, plain, 10000, 1000);
    assert_float_equal(draft_cost_of(&costs, drafted), 1, 0.1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(follows_the_longest_match),
        cmocka_unit_test(resumes_a_copy_near_the_edit),
        cmocka_unit_test(learns_from_tokens_that_were_never_drafted),
        cmocka_unit_test(prices_drafts_against_a_like_step),
        cmocka_unit_test(gets_over_stalled_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
