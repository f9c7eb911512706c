/* How an editor's completion and a small request share the generator's steps with long prompts. */
#include "tests/unit/worker/tiny_model.h"

#include <sys/socket.h>

#include "engine/worker/generate/generator.h"
#include "engine/worker/sample/defaults.h"

enum {
    REQUESTS_MAX = 8,
    LONG_TOKENS = 400, /* and a step takes 32 */
};

static struct request {
    _Atomic int64_t queued_bytes; /* 0 once its job is closed */
    int fd;
} requests[REQUESTS_MAX];

static struct {
    struct vocab vocab;
    struct job_rules rules;
    struct serve_setup setup;
    struct event_writer *writer;
    struct generator *generator;
    struct job_list arrived;
    atomic_bool stopping;
    int request_count;
} rig;

static void open_rig(int32_t slots)
{
    tiny_write("dense", "--ascii", "tiny.gguf");
    struct engine_options options = tiny_options(true);
    options.parallel = slots;
    options.max_draft = 0;
    tiny_load(options);
    memset(&rig, 0, sizeof rig);
    TAILQ_INIT(&rig.arrived);
    struct fault fault;
    assert_int_equal(vocab_init(&rig.vocab, llama_model_get_vocab(tiny.model), &fault), 0);
    rig.rules = (struct job_rules){.model = tiny.model,
                                   .vocab = &rig.vocab,
                                   .target = {"tiny", ENGINE_TASK_GENERATE, TINY_VOCABULARY},
                                   .sequence_tokens = TINY_CONTEXT,
                                   .sampling = sampling_defaults(tiny.model)};
    rig.setup = (struct serve_setup){
        .context = tiny.context, .options = &tiny.options, .sequence_tokens = TINY_CONTEXT};
    rig.writer = event_writer_create(&fault);
    rig.generator = generator_create(&rig.setup, &rig.rules, &fault);
    assert_true(rig.writer && rig.generator);
}

static void close_rig(void)
{
    generator_free(rig.generator);
    event_writer_free(rig.writer);
    for (int i = 0; i < rig.request_count; i++)
        close(requests[i].fd);
    vocab_free(&rig.vocab);
    tiny_close();
}

/* Its prompt shares no token with another's. */
static const struct request *submit(size_t prompt_tokens, const char *suffix, int32_t max_tokens)
{
    char text[TINY_CONTEXT] = "";
    memset(text, 'A' + rig.request_count, prompt_tokens);
    struct request *request = &requests[rig.request_count++];
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    request->fd = fds[0];
    request->queued_bytes = 0;
    struct job *job = malloc(sizeof *job);
    assert_non_null(job);
    *job = (struct job){.outbox = outbox_open(rig.writer, fds[1]),
                        .stopping = &rig.stopping,
                        .queued_bytes = &request->queued_bytes};
    struct engine_prompt prompt = {.text = text, .text_bytes = prompt_tokens, .suffix = suffix};
    struct engine_job asked = {.prompts = &prompt,
                               .prompt_count = 1,
                               .max_tokens = max_tokens,
                               .ignore_eos = true,
                               .sampling = sampling_unset(),
                               .top_logprobs = -1};
    struct fault fault;
    assert_int_equal(job_prepare(job, &asked, &rig.rules, &fault), 0);
    TAILQ_INSERT_TAIL(&rig.arrived, job, link);
    return request;
}

static void step(void)
{
    struct fault fault = {0};
    assert_int_not_equal(generator_step(rig.generator, &rig.arrived, &fault), STEP_FAILED);
}

static void finish(const struct request *request)
{
    while (request->queued_bytes)
        step();
}

/* Of the first request's prompt, while the model answers a second request. */
static int32_t tokens_read_beside(const char *suffix, int32_t max_tokens, int steps)
{
    open_rig(2);
    submit(LONG_TOKENS, NULL, 1);
    step();
    llama_memory_t memory = llama_get_memory(tiny.context);
    int32_t slot = llama_memory_seq_pos_max(memory, 0) < 0;
    int32_t before = llama_memory_seq_pos_max(memory, slot);
    assert_in_range(before, 0, 64);
    submit(40, suffix, max_tokens);
    while (steps--)
        step();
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
    const struct request *starved = submit(280, NULL, 1);
    for (int i = 0; i < 3; i++) {
        submit(4, "}", 120);
        for (int j = 0; j < 100; j++)
            step();
    }
    assert_int_equal(starved->queued_bytes, 0);
    close_rig();
}

static void a_completion_takes_the_next_free_slot(void **state)
{
    (void)state;
    open_rig(1);
    const struct request *running = submit(4, NULL, 8);
    step();
    const struct request *earlier = submit(4, NULL, 8), *completion = submit(4, "}", 8);
    finish(completion);
    assert_int_equal(running->queued_bytes, 0);
    assert_int_not_equal(earlier->queued_bytes, 0);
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
