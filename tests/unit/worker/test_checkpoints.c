/* Which checkpoints stay when there is room for few, and how the rest come back from disk. */
#include "tests/unit/worker/tiny_model.h"

#include <glob.h>

#include "engine/worker/kv/cache.h"

enum {
    TASK_TOKENS = 200,
    TURN_TOKENS = 20,
    END_TOKENS = 500,
};

static struct batch batch;
static struct cache cache;
static struct state_dir dir;
static struct tiny_prompt prompt;
static struct fault fault;

static void prefill(int32_t count)
{
    for (int32_t held; (held = cache.slots[0].run.count) < count;) {
        int32_t part = MIN(count - held, batch.capacity);
        token_run_feed(&prompt.run, held, part, 1, &batch, 0);
        assert_int_equal(batch_run(&batch, &fault), BATCH_DONE);
        cache_extend(&cache, 0, &prompt.run, held + part);
    }
}

/* A task's start and then many turns, with memory for `room` checkpoints. */
static void work(size_t room, int64_t quota_bytes)
{
    tiny_open("hybrid", false);
    assert_int_equal(batch_init(&batch, tiny.context, 32, &fault), 0);
    assert_int_equal(cache_init(&cache, tiny.context, &batch, TINY_CONTEXT, &tiny.options, &fault),
                     0);
    state_dir_open(&dir, &(struct engine_saving){.state_dir = ".", .quota_bytes = quota_bytes});
    cache.checkpoints.dir = &dir;
    tiny_spell(&prompt, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXY");
    assert_int_equal(cache_take(&cache, &(struct slot_choice){0}, END_TOKENS, &fault), 0);
    prefill(TASK_TOKENS);
    cache_anchor(&cache, 0);
    cache.checkpoints.ceiling_bytes = room * cache.checkpoints.size_bytes;
    for (int32_t count = TASK_TOKENS + TURN_TOKENS; count <= END_TOKENS; count += TURN_TOKENS) {
        prefill(count);
        cache_checkpoint(&cache, 0);
        assert_true(cache.checkpoints.size_bytes <= cache.checkpoints.ceiling_bytes);
    }
    prefill(END_TOKENS + 1);
    assert_int_equal(cache_resumable(&cache, 0, END_TOKENS), END_TOKENS);
}

/* Returns where the slot got to when it went back to the task's start. */
static int32_t go_back(void)
{
    cache_rewind(&cache, 0, TASK_TOKENS + 5);
    int32_t held = cache.slots[0].run.count;
    prefill(TASK_TOKENS + 10);
    assert_true(tiny_agree(llama_get_logits_ith(tiny.context, -1),
                           tiny_logits(&prompt.run, TASK_TOKENS + 10, 0)));
    return held;
}

/* Returns how many are on disk. */
static size_t damage_files(void)
{
    glob_t found;
    size_t count = glob("conversations/*/*/*", 0, NULL, &found) ? 0 : found.gl_pathc;
    for (size_t i = 0; i < count; i++) {
        FILE *file = fopen(found.gl_pathv[i], "r+");
        assert_true(file && !fseek(file, -4, SEEK_END) && fputs("torn", file) >= 0);
        assert_int_equal(fclose(file), 0);
    }
    globfree(&found);
    return count;
}

static void finish(void)
{
    cache_free(&cache);
    assert_int_equal(damage_files(), 0);
    batch_free(&batch);
    tiny_close();
}

static void the_start_of_a_task_outlasts_later_turns(void **state)
{
    (void)state;
    work(3, 0);
    assert_int_equal(go_back(), TASK_TOKENS);
    finish();
}

static void what_has_no_room_comes_back_from_disk(void **state)
{
    (void)state;
    work(1, 1 << 30);
    assert_in_range(cache.checkpoints.count, 2, 4); /* one short turn is not worth a write */
    assert_int_equal(go_back(), TASK_TOKENS);
    finish();
}

static void a_damaged_file_costs_a_prefill(void **state)
{
    (void)state;
    work(1, 1 << 30);
    assert_true(damage_files() > 0);
    assert_int_equal(go_back(), 0);
    finish();
}

/* `state_bytes` is one checkpoint of the published model that has this shape. */
static void expect_room(const char *shape, int64_t state_bytes, int64_t basic, int64_t for_agents)
{
    tiny_run_make_model((const char *[]){"--shape", shape, "--sparse", "tiny.gguf", NULL});
    struct engine_options options = tiny_options(false);
    struct load load;
    assert_int_equal(load_prepare(&load, &options, &fault), 0);
    struct llama_model *model = load_dry_model(&load, &fault);
    assert_non_null(model);
    options.parallel = 4;
    assert_int_equal(sizes_checkpoint_bytes(model, &options) / state_bytes, basic);
    options.parallel = 8;
    assert_int_equal(sizes_checkpoint_bytes(model, &options) / state_bytes, for_agents);
    llama_model_free(model);
}

static void slots_for_agents_bring_room_for_their_checkpoints(void **state)
{
    (void)state;
    expect_room("27b", 150 * MIB, 4, 20);
    expect_room("31b", 800 * MIB, 1, 6);
    expect_room("35b-a3b", 63 * MIB, 12, 28);
}

int main(int argc, char **argv)
{
    (void)argc;
    tiny_init(argv[0]);
    const struct CMUnitTest tests[] = {
        sandbox_test(the_start_of_a_task_outlasts_later_turns),
        sandbox_test(what_has_no_room_comes_back_from_disk),
        sandbox_test(a_damaged_file_costs_a_prefill),
        sandbox_test(slots_for_agents_bring_room_for_their_checkpoints),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
