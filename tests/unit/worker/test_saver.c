/* Which displaced conversations get a file. The test sets the speed of prefill, and times nothing.
 */
#include "tests/unit/worker/tiny_model.h"

#include <glob.h>

#include "base/log.h"
#include "base/units.h"
#include "engine/worker/generate/saver.h"

enum {
    CONTEXT = 1280,
    QUICK_TOKEN_US = 1,
    SLOW_TOKEN_US = 3000,
};

static char said[256];

static void keep_line(enum log_level level, const char *line, const char *const *fields)
{
    (void)level, (void)fields;
    COPY_TEXT(said, line);
}

static void compute(struct cache *cache, int32_t count)
{
    static llama_token tokens[CONTEXT];
    struct token_run run = {.tokens = tokens, .count = count};
    struct fault fault;
    assert_int_equal(cache_take(cache, &(struct slot_choice){0}, count, &fault), 0);
    for (int32_t held = 0; held < count;) {
        int32_t part = MIN(count - held, cache->batch->capacity);
        token_run_feed(&run, held, part, 0, cache->batch, 0);
        assert_int_equal(batch_run_or_fail(cache->batch, &fault), 0);
        cache_extend(cache, 0, &run, held += part);
    }
    cache_release(cache, 0);
}

/* `layers` is make_model's option. Each layer keeps 512 bytes of a token. `ahead` saves as if
 * between steps. */
static bool gets_a_file(const char *layers, int32_t tokens, double token_us, bool ahead)
{
    tiny_write("dense", layers, "tiny.gguf");
    struct engine_options options = tiny_options(false);
    options.context = CONTEXT;
    options.saving = (struct engine_saving){sandbox_path("saved"), 1, GIB, 60000};
    tiny_load(options);
    struct serve_setup setup = {
        .context = tiny.context, .options = &tiny.options, .note_work = tiny_ignore_work};
    struct prefill_size prefill = {.ubatch_tokens = 32, .token_us = token_us, .sample_count = 1};
    struct batch batch;
    struct cache cache = {0};
    struct scheduler scheduler = {0};
    struct fault fault;
    if (batch_init(&batch, tiny.context, 32, &fault) ||
        cache_init(&cache, tiny.context, &batch, CONTEXT, &tiny.options, &fault) ||
        scheduler_init(&scheduler, &cache, NULL, &fault) ||
        saver_attach(&scheduler, &prefill, &setup, &fault))
        fail_msg("%s", fault.message);
    compute(&cache, tokens);
    log_set_sink(keep_line);
    if (ahead && saver_begin_save(scheduler.saver, 0))
        saver_finish(scheduler.saver);
    if (!ahead)
        saver_save_now(scheduler.saver, 0);
    /* Idle conversations leave the pool only once none lacks a file, so a verdict must stand. */
    prefill.token_us = SLOW_TOKEN_US;
    assert_false(saver_lacks(scheduler.saver, 0));
    saver_free(scheduler.saver);
    scheduler_free(&scheduler);
    cache_free(&cache);
    batch_free(&batch);
    tiny_close();

    glob_t files;
    bool found = glob("saved/*", 0, NULL, &files) == 0;
    globfree(&files);
    assert_contains(said, found ? "saved a conversation" : "quicker to compute");
    return found;
}

static void a_short_one_that_is_quicker_to_compute_gets_none(void **state)
{
    (void)state;
    assert_false(gets_a_file("--layers=128", 300, QUICK_TOKEN_US, false));
    assert_false(gets_a_file("--layers=128", 300, QUICK_TOKEN_US, true));
    assert_true(gets_a_file("--layers=128", 300, SLOW_TOKEN_US, true));
}

static void a_long_one_always_does(void **state)
{
    (void)state;
    assert_true(gets_a_file("--layers=36", 1024, QUICK_TOKEN_US, false));
}

static void a_small_file_is_always_written(void **state)
{
    (void)state;
    assert_true(gets_a_file("--layers=2", 300, 0, false));
}

int main(int argc, char **argv)
{
    (void)argc;
    tiny_init(argv[0]);
    const struct CMUnitTest tests[] = {
        sandbox_test(a_short_one_that_is_quicker_to_compute_gets_none),
        sandbox_test(a_long_one_always_does),
        sandbox_test(a_small_file_is_always_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
