/* How an editor's completion and a small request share the generator's steps with long prompts. */
#include "tests/unit/worker/tiny_generator.h"

enum {
    LONG_TOKENS = 400, /* and a step takes 32 */
};

static void open_rig(int32_t slots)
{
    tiny_write("dense", "--ascii", "tiny.gguf");
    struct engine_options options = tiny_options(true);
    options.parallel = slots;
    options.max_draft = 0;
    tiny_load(options);
    serving_open(NULL);
}

static void close_rig(void)
{
    serving_close();
    tiny_close();
}

/* Returns the job's number. Its prompt shares no token with another's. */
static int submit(size_t prompt_tokens, const char *suffix, int32_t max_tokens)
{
    char text[TINY_CONTEXT] = "";
    memset(text, 'A' + serving.job_count, prompt_tokens);
    struct engine_prompt prompt = {.text = text, .text_bytes = prompt_tokens, .suffix = suffix};
    struct engine_job asked = serving_ask(&prompt, max_tokens);
    asked.ignore_eos = true;
    serving_submit(&asked);
    return serving.job_count - 1;
}

static bool is_open(int job)
{
    return serving.queued_bytes[job] != 0;
}

static void finish(int job)
{
    while (is_open(job))
        serving_step();
}

/* Of the first request's prompt, while the model answers a second request. */
static int32_t tokens_read_beside(const char *suffix, int32_t max_tokens, int steps)
{
    open_rig(2);
    submit(LONG_TOKENS, NULL, 1);
    serving_step();
    llama_memory_t memory = llama_get_memory(tiny.context);
    int32_t slot = llama_memory_seq_pos_max(memory, 0) < 0;
    int32_t before = llama_memory_seq_pos_max(memory, slot);
    assert_in_range(before, 0, 64);
    submit(40, suffix, max_tokens);
    while (steps--)
        serving_step();
    int32_t read = llama_memory_seq_pos_max(memory, slot) - before;
    close_rig();
    return read;
}

static void a_long_prompt_stands_still_for_a_completion(void **state)
{
    (void)state;
    assert_int_equal(tokens_read_beside("}", 20, 20), 0);
    assert_true(tokens_read_beside("}", 20, 30) > 0);
}

static void it_does_for_the_first_tokens_of_a_small_request(void **state)
{
    (void)state;
    assert_int_equal(tokens_read_beside(NULL, 100, 6), 0);
    assert_true(tokens_read_beside(NULL, 100, 40) > 0);
}

static void it_does_not_for_one_that_only_warms_the_cache(void **state)
{
    (void)state;
    assert_true(tokens_read_beside("}", 0, 2) > 0);
}

static void a_long_completion_stops_being_urgent(void **state)
{
    (void)state;
    assert_true(tokens_read_beside("}", 400, 140) > 0);
}

static void overlapping_completions_do_not_starve_a_long_prompt(void **state)
{
    (void)state;
    open_rig(3);
    int starved = submit(280, NULL, 1);
    for (int i = 0; i < 3; i++) {
        submit(4, "}", 120);
        for (int j = 0; j < 100; j++)
            serving_step();
    }
    assert_false(is_open(starved));
    close_rig();
}

static void a_completion_takes_the_next_free_slot(void **state)
{
    (void)state;
    open_rig(1);
    int running = submit(4, NULL, 8);
    serving_step();
    int earlier = submit(4, NULL, 8), completion = submit(4, "}", 8);
    finish(completion);
    assert_false(is_open(running));
    assert_true(is_open(earlier));
    finish(earlier);
    close_rig();
}

int main(int argc, char **argv)
{
    (void)argc;
    tiny_init(argv[0]);
    const struct CMUnitTest tests[] = {
        sandbox_test(a_long_prompt_stands_still_for_a_completion),
        sandbox_test(it_does_for_the_first_tokens_of_a_small_request),
        sandbox_test(it_does_not_for_one_that_only_warms_the_cache),
        sandbox_test(a_long_completion_stops_being_urgent),
        sandbox_test(overlapping_completions_do_not_starve_a_long_prompt),
        sandbox_test(a_completion_takes_the_next_free_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
