/* How short and long requests for embeddings share the model's passes. */
#include "tests/unit/worker/tiny_generator.h"

#include "engine/worker/embed/embedder.h"

enum {
    INPUT_TOKENS = 512, /* a pass has no room for anything else */
    BATCH_INPUTS = 4,
};

static struct embedder *embedder;

static void open_rig(void)
{
    tiny_write("dense", "--ascii", "tiny.gguf");
    struct engine_options options = tiny_options(false);
    options.pooling = "mean";
    tiny_load(options);
    serving_prepare();
    struct fault fault;
    embedder = embedder_create(tiny.context, &fault);
    assert_non_null(embedder);
}

static void close_rig(void)
{
    embedder_free(embedder);
    serving_close();
    tiny_close();
}

/* Returns the job's number. */
static int submit(int32_t inputs, size_t tokens)
{
    char text[INPUT_TOKENS + 1] = "";
    memset(text, 'A', tokens);
    struct engine_prompt prompts[BATCH_INPUTS];
    for (int32_t i = 0; i < inputs; i++)
        prompts[i] = (struct engine_prompt){.text = text, .text_bytes = tokens};
    struct engine_job asked = serving_ask(prompts, 0);
    asked.task = ENGINE_TASK_EMBED;
    asked.prompt_count = inputs;
    serving_submit(&asked);
    return serving.job_count - 1;
}

/* A job that is done is closed at the start of the next step. */
static bool pass_and_is_open(int job)
{
    struct fault fault;
    assert_int_not_equal(embedder_step(embedder, &serving.arrived, &fault), STEP_FAILED);
    return serving.queued_bytes[job] != 0;
}

static int passes_for(int job)
{
    int passes = 0;
    while (pass_and_is_open(job))
        passes++;
    return passes;
}

static void a_word_waits_for_one_pass_however_many_batches_there_are(void **state)
{
    (void)state;
    open_rig();
    for (int i = 0; i < 16; i++)
        submit(BATCH_INPUTS, INPUT_TOKENS);
    assert_int_equal(passes_for(submit(1, 4)), 1);
    for (int i = 0; i < 8; i++) {
        int first = submit(1, 4);
        submit(1, 3);
        assert_in_range(passes_for(first), 1, 2);
    }
    close_rig();
}

static void words_that_never_stop_leave_a_batch_every_other_pass(void **state)
{
    (void)state;
    open_rig();
    int batch = submit(BATCH_INPUTS, INPUT_TOKENS);
    for (int passes = 0; pass_and_is_open(batch); passes++) {
        assert_true(passes < 2 * BATCH_INPUTS);
        submit(1, 4);
    }
    close_rig();
}

int main(int argc, char **argv)
{
    (void)argc;
    tiny_init(argv[0]);
    const struct CMUnitTest tests[] = {
        sandbox_test(a_word_waits_for_one_pass_however_many_batches_there_are),
        sandbox_test(words_that_never_stop_leave_a_batch_every_other_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
