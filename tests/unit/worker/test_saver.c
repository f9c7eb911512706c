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

static struct {
    struct serve_setup setup;
    struct prefill_size prefill;
    struct batch batch;
    struct cache cache;
    struct scheduler scheduler;
} rig;

/* No two slots get a token in common. */
static void compute(int32_t slot, int32_t count)
{
    llama_token tokens[CONTEXT];
    for (int32_t i = 0; i < count; i++)
        tokens[i] = slot;
    struct token_run run = {.tokens = tokens, .count = count};
    struct fault fault;
    assert_int_equal(
        cache_take(&rig.cache, &(struct slot_choice){.slot = slot, .source = slot}, count, &fault),
        0);
    for (int32_t held = 0; held < count;) {
        int32_t part = MIN(count - held, rig.batch.capacity);
        token_run_feed(&run, held, part, 0, &rig.batch, slot);
        assert_int_equal(batch_run_or_fail(&rig.batch, &fault), 0);
        cache_extend(&rig.cache, slot, &run, held += part);
    }
    cache_release(&rig.cache, slot);
}

/* `layers` is make_model's option. Each layer keeps 512 bytes of a token. */
static struct saver *open_rig(const char *layers, double token_us)
{
    tiny_write("dense", layers, "tiny.gguf");
    struct engine_options options = tiny_options(false);
    options.context = CONTEXT;
    options.saving = (struct engine_saving){sandbox_path("saved"), 1, GIB, 60000};
    tiny_load(options);
    rig.setup = (struct serve_setup){
        .context = tiny.context, .options = &tiny.options, .note_work = tiny_ignore_work};
    rig.prefill =
        (struct prefill_size){.ubatch_tokens = 32, .token_us = token_us, .sample_count = 1};
    struct fault fault;
    if (batch_init(&rig.batch, tiny.context, 32, &fault) ||
        cache_init(&rig.cache, tiny.context, &rig.batch, CONTEXT, &tiny.options, &fault) ||
        scheduler_init(&rig.scheduler, &rig.cache, NULL, &fault) ||
        saver_attach(&rig.scheduler, &rig.prefill, &rig.setup, &fault))
        fail_msg("%s", fault.message);
    log_set_sink(keep_line);
    return rig.scheduler.saver;
}

static void close_rig(void)
{
    saver_free(rig.scheduler.saver);
    scheduler_free(&rig.scheduler);
    cache_free(&rig.cache);
    batch_free(&rig.batch);
    tiny_close();
}

/* `ahead` saves as if between steps. */
static bool gets_a_file(const char *layers, int32_t tokens, double token_us, bool ahead)
{
    struct saver *saver = open_rig(layers, token_us);
    compute(0, tokens);
    if (ahead && saver_begin_save(saver, 0))
        saver_finish(saver);
    if (!ahead)
        saver_save_now(saver, 0);
    /* Idle conversations leave the pool only once none lacks a file, so a verdict must stand. */
    rig.prefill.token_us = SLOW_TOKEN_US;
    assert_false(saver_lacks(saver, 0));
    close_rig();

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

static void a_save_that_is_needed_now_overtakes_one_between_steps(void **state)
{
    (void)state;
    struct saver *saver = open_rig("--layers=2", SLOW_TOKEN_US);
    compute(0, 600);
    compute(1, 300);
    assert_true(saver_begin_save(saver, 0));
    saver_save_now(saver, 1);
    assert_true(saver_lacks(saver, 0));
    assert_false(saver_lacks(saver, 1));
    saver_finish(saver);
    assert_false(saver_lacks(saver, 0));
    close_rig();
}

int main(int argc, char **argv)
{
    (void)argc;
    tiny_init(argv[0]);
    const struct CMUnitTest tests[] = {
        sandbox_test(a_short_one_that_is_quicker_to_compute_gets_none),
        sandbox_test(a_long_one_always_does),
        sandbox_test(a_small_file_is_always_written),
        sandbox_test(a_save_that_is_needed_now_overtakes_one_between_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
