/* Runs with pictures through the prefix cache, checkpoints and saved files, on real libllama. The
 * hybrid model has M-RoPE, so a picture of 60 cells takes 10 positions there. */
#include "tests/unit/worker/tiny_model.h"

#include <errno.h>
#include <fcntl.h>

#include "engine/worker/kv/reuse.h"
#include "engine/worker/kv/state_file.h"

enum {
    STEP_CELLS = 16,
    KEY = 5,
};

static struct batch batch;
static struct cache cache;
static struct tiny_prompt prompt;
static struct fault fault;

static void open_cache(const char *kind, bool split)
{
    tiny_open(kind, split);
    assert_int_equal(batch_init(&batch, tiny.context, STEP_CELLS, &fault), 0);
    assert_int_equal(cache_init(&cache, tiny.context, &batch, TINY_CONTEXT, &tiny.options, &fault),
                     0);
}

static void close_cache(void)
{
    cache_free(&cache);
    batch_free(&batch);
    tiny_close();
}

static int32_t held(int32_t slot)
{
    return cache.slots[slot].run.count;
}

/* Gives the prompt a slot. */
static int32_t seat(void)
{
    struct slot_choice choice = reuse_place(&cache, &prompt.run, prompt.run.count - 1);
    assert_int_equal(cache_take(&cache, &choice, prompt.run.count, &fault), 0);
    assert_int_equal(held(choice.slot), choice.reused);
    return choice.slot;
}

static int32_t start(const char *layout)
{
    tiny_spell(&prompt, layout);
    return seat();
}

/* In steps that take no notice of the spans' edges. */
static void prefill(int32_t slot, int32_t end)
{
    while (held(slot) < end) {
        int32_t count = MIN(end - held(slot), STEP_CELLS);
        token_run_feed(&prompt.run, held(slot), count, 1, &batch, slot);
        assert_int_equal(batch_run(&batch, &fault), BATCH_DONE);
        cache_extend(&cache, slot, &prompt.run, held(slot) + count);
    }
}

static bool has_logits_of(int32_t picture_positions)
{
    return tiny_agree(llama_get_logits_ith(tiny.context, -1),
                      tiny_logits(&prompt.run, prompt.run.count, picture_positions));
}

static void finish(int32_t slot)
{
    prefill(slot, prompt.run.count);
    assert_true(has_logits_of(PICTURE_COLUMNS));
}

/* Computes a prompt, and returns how many of its cells were cached. */
static int32_t ask(const char *layout)
{
    int32_t slot = start(layout), cached = held(slot);
    finish(slot);
    cache_release(&cache, slot);
    return cached;
}

static void checkpoint_at(int32_t slot, int32_t count)
{
    prefill(slot, count);
    cache_anchor(&cache, slot);
}

static void a_picture_takes_more_cells_than_positions(void **state)
{
    (void)state;
    open_cache("hybrid", false);
    int32_t slot = start("a01b");
    finish(slot);
    assert_false(has_logits_of(PICTURE_CELLS));
    assert_int_equal(cache.used_cells, 140);
    assert_int_equal(llama_memory_seq_pos_max(cache.memory, slot), 39);
    close_cache();
}

static void resume_copies(bool split)
{
    open_cache("hybrid", split);
    int32_t first = start("abcd0ef");
    checkpoint_at(first, 40);
    checkpoint_at(first, 70);
    assert_int_equal(cache.checkpoints.count, 1);
    checkpoint_at(first, 100);
    checkpoint_at(first, 110);
    finish(first);
    /* It stays busy, so these are copies. */
    assert_int_equal(ask("abcd0efg"), 120);
    assert_int_equal(ask("abcd0eh"), 110);
    assert_int_equal(ask("abcd01e"), 100);
    assert_int_equal(ask("abcd1ef"), 40);
    tiny_spell(&prompt, "abcd0efi");
    finish(first);
    close_cache();
}

static void a_hybrid_resumes_from_copies_and_checkpoints(void **state)
{
    (void)state;
    resume_copies(false);
    resume_copies(true);
}

static void only_the_same_picture_and_namespace_share_cells(void **state)
{
    (void)state;
    open_cache("dense", false);
    assert_int_equal(ask("abcd0e"), 0);
    assert_int_equal(ask("abcd0f"), 100);
    assert_int_equal(ask("abcd1f"), 40);
    assert_int_equal(ask("abcd1"), 40); /* its last cell must be computed again */
    tiny_spell(&prompt, "abcd1f");
    prompt.run.namespace_id = 1;
    assert_int_equal(held(seat()), 0);
    close_cache();
}

static void cut_at_edges(const char *kind)
{
    open_cache(kind, false);
    int32_t slot = start("abcd0e1f");
    checkpoint_at(slot, 40);
    checkpoint_at(slot, 110);
    finish(slot);
    cache_rewind(&cache, slot, 150);
    assert_int_equal(held(slot), 110);
    finish(slot);

    cache_release(&cache, slot);
    assert_true(reuse_free_cells(&cache, cache.pool_cells - 90));
    assert_int_equal(held(slot), 40);
    assert_int_equal(cache.used_cells, 40);

    /* As when a request is cancelled halfway through a picture. */
    assert_int_equal(seat(), slot);
    prefill(slot, 70);
    cache_release(&cache, slot);
    assert_int_equal(ask("abcd0e"), 40);
    close_cache();
}

static void cuts_fall_only_at_the_edges_of_pictures(void **state)
{
    (void)state;
    cut_at_edges("hybrid");
    cut_at_edges("dense");
    cut_at_edges("swa");
}

static void note_work(void)
{
}

static int32_t saved_cells(const struct state_file *file, const char *layout)
{
    tiny_spell(&prompt, layout);
    prompt.run.namespace_id = 9;
    return state_file_resumable(file, &cache,
                                state_file_match(file, &prompt.run, prompt.run.count - 1));
}

/* Into an empty cache, and another slot. */
static void restore(const struct state_file *file, const char *layout, int32_t expected)
{
    for (int32_t slot = 0; slot < cache.slot_count; slot++)
        assert_int_equal(cache_empty(&cache, slot, &fault), 0);
    checkpoints_clear(&cache.checkpoints);
    assert_int_equal(saved_cells(file, layout), expected);
    assert_true(state_file_load(file, &cache, 2, expected));
    int32_t slot = seat();
    assert_int_equal(held(slot), expected);
    finish(slot);
    cache_release(&cache, slot);
}

static void a_saved_file_knows_its_pictures(void **state)
{
    (void)state;
    open_cache("hybrid", false);
    tiny_spell(&prompt, "abcd0e1f");
    prompt.run.namespace_id = 9;
    int32_t slot = seat();
    checkpoint_at(slot, 40);
    checkpoint_at(slot, 110);
    finish(slot);
    cache_release(&cache, slot);
    struct state_file file;
    assert_int_equal(state_file_write(&file, "saved", KEY, &cache, slot, note_work), 0);
    state_file_close(&file);

    assert_int_equal(state_file_open(&file, AT_FDCWD, "saved", KEY + 1), -EBADMSG);
    assert_int_equal(state_file_open(&file, AT_FDCWD, "saved", KEY), 0);
    assert_int_equal(state_file_verify(&file, &cache, note_work), 0);
    restore(&file, "abcd0e1fg", 180);
    restore(&file, "abcd0e2fg", 110);
    restore(&file, "abcd2e1fg", 40);
    prompt.run.namespace_id = 0;
    assert_int_equal(state_file_match(&file, &prompt.run, prompt.run.count), 0);
    state_file_close(&file);
    close_cache();
}

int main(int argc, char **argv)
{
    (void)argc;
    tiny_init(argv[0]);
    const struct CMUnitTest tests[] = {
        sandbox_test(a_picture_takes_more_cells_than_positions),
        sandbox_test(a_hybrid_resumes_from_copies_and_checkpoints),
        sandbox_test(only_the_same_picture_and_namespace_share_cells),
        sandbox_test(cuts_fall_only_at_the_edges_of_pictures),
        sandbox_test(a_saved_file_knows_its_pictures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
