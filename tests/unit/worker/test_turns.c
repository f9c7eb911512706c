/* A conversation that grew beside others is saved and restored between their steps, and all stay
 * the same. */
#include "tests/unit/worker/tiny_model.h"

#include <fcntl.h>

#include "engine/worker/kv/state_file.h"
#include "engine/worker/llama/turns.h"

enum {
    SAVED = 1, /* the slot */
    SAVED_TOKENS = 60,
    KEY = 7,
};

static struct batch batch;
static struct cache cache;
static struct tiny_prompt prompts[3];
static struct fault fault;

/* A token for each slot whose bit is set. Returns the last one's logits. */
static const float *step(unsigned slots)
{
    for (int32_t slot = 0; slot < 3; slot++)
        if (slots >> slot & 1)
            token_run_feed(&prompts[slot].run, cache.slots[slot].run.count, 1, 1, &batch, slot);
    assert_int_equal(batch_run(&batch, &fault), BATCH_DONE);
    for (int32_t slot = 0; slot < 3; slot++)
        if (slots >> slot & 1)
            cache_extend(&cache, slot, &prompts[slot].run, cache.slots[slot].run.count + 1);
    return llama_get_logits_ith(tiny.context, -1);
}

static void check_next(int32_t slot)
{
    const float *logits = step(1U << slot);
    assert_true(
        tiny_agree(logits, tiny_logits(&prompts[slot].run, cache.slots[slot].run.count, 0)));
}

static _Atomic int written; /* 1 until state_file_write returns */

static void write_file(void *file)
{
    turns_take();
    written = state_file_write(file, "saved", KEY, &cache, SAVED, tiny_ignore_work);
    turns_give_back();
}

static _Atomic int loaded; /* -1 while state_file_load runs */

static void load_file(void *file)
{
    turns_take();
    loaded = -1;
    loaded = state_file_load(file, &cache, SAVED, SAVED_TOKENS);
    turns_give_back();
}

/* Its cells go back among those of the others, which get new ones meanwhile. */
static void restore_between_steps(struct state_file *file)
{
    cache_truncate(&cache, SAVED, 0);
    int32_t others_cells = cache.used_cells;
    cache_reserve(&cache, SAVED, SAVED_TOKENS);
    assert_int_equal(cache_busy_cells(&cache), SAVED_TOKENS);
    loaded = 0;
    struct context_turns *turns = turns_start("restore", load_file, file);
    assert_non_null(turns);
    int pauses = 0, steps = 0;
    while (!turns_lend(turns, 0)) {
        pauses += loaded < 0;
        /* Ever more seldom, so that some fall in each part of the state. */
        if (loaded < 0 && pauses > steps * steps * steps) {
            step(5);
            steps++;
        }
    }
    turns_finish(turns);
    assert_int_equal(loaded, 1);
    assert_true(steps > 4);
    cache_reserve(&cache, SAVED, 0);
    assert_int_equal(cache.used_cells, others_cells + 2 * steps + SAVED_TOKENS);
}

static void save_between_steps(const char *kind)
{
    tiny_open(kind, false);
    assert_int_equal(batch_init(&batch, tiny.context, 32, &fault), 0);
    assert_int_equal(cache_init(&cache, tiny.context, &batch, TINY_CONTEXT, &tiny.options, &fault),
                     0);
    tiny_spell(&prompts[0], "abcdefghijklmnopqrst");
    tiny_spell(&prompts[1], "ABCDEFGHIJKLMNOPQRST");
    tiny_spell(&prompts[2], "tsrqponmlkjihgfedcba");
    for (int i = 0; i < SAVED_TOKENS; i++)
        step(7);

    struct state_file file;
    written = 1;
    struct context_turns *turns = turns_start("save", write_file, &file);
    assert_non_null(turns);
    int steps = 0;
    while (!turns_lend(turns, 0) && steps < 100) {
        if (access("saved", F_OK) == 0 && written == 1) {
            step(5);
            steps++;
            cache_checkpoint(&cache, 2);
        }
    }
    turns_finish(turns);
    assert_int_equal(steps, 100);
    assert_int_equal(written, 0);

    restore_between_steps(&file);
    for (int32_t slot = 0; slot < 3; slot++)
        check_next(slot);
    state_file_close(&file);
    unlink("saved");
    cache_free(&cache);
    batch_free(&batch);
    tiny_close();
}

static void every_kind_of_state_stays_whole(void **state)
{
    (void)state;
    save_between_steps("dense");
    save_between_steps("swa");
    save_between_steps("hybrid");
}

int main(int argc, char **argv)
{
    (void)argc;
    tiny_init(argv[0]);
    const struct CMUnitTest tests[] = {sandbox_test(every_kind_of_state_stays_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
