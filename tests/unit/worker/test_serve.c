/* The loop on the real model, through its submit socket: the parts of a job that no route passes as
 * is. */
#include "tests/support/sandbox.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/buf.h"
#include "engine/builtin/stream.h"
#include "engine/worker/llama/load.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/serve.h"

enum {
    START_OF_TURN = 1
};

static const struct engine_options options = {
    .files = {{{.path = "models/SmolLM2-135M-Instruct.gguf"}}, 1},
    .backend = ENGINE_BACKEND_CPU,
    .pci = "",
    .context = 256,
    .parallel = 2,
    .threads = 1,
};

static struct {
    struct llama_model *model;
    struct llama_context *context;
    struct serve *serve;
    pthread_t thread;
    int submit_fds[2];
} engine;

static void note_work(void)
{
}

static bool keep_loading(float share, void *data)
{
    (void)share, (void)data;
    return true;
}

static void ignore_log(enum ggml_log_level level, const char *text, void *data)
{
    (void)level, (void)text, (void)data;
}

static void *run(void *data)
{
    struct fault fault;
    return serve_run(data, &fault) ? data : NULL;
}

static int set_up(void **state)
{
    (void)state;
    struct load load;
    struct fault fault;
    llama_log_set(ignore_log, NULL);
    if (load_prepare(&load, &options, &fault) ||
        !(engine.model = load_model(&load, keep_loading, &fault)))
        fail_msg("%s", fault.message);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, engine.submit_fds), 0);
    struct serve_setup setup = {
        .options = &options, .submit_fd = engine.submit_fds[1], .note_work = note_work};
    setup.sequence_tokens = sizes_set_context(engine.model, &options, 256, &load.tuning);
    setup.context = engine.context = load_context(&load, engine.model, load.tuning, &fault);
    assert_non_null(engine.context);
    engine.serve = serve_create(&setup, &fault);
    assert_non_null(engine.serve);
    return pthread_create(&engine.thread, NULL, run, engine.serve);
}

static int tear_down(void **state)
{
    (void)state;
    void *failed = NULL;
    serve_stop(engine.serve);
    pthread_join(engine.thread, &failed);
    serve_free(engine.serve);
    llama_free(engine.context);
    llama_model_free(engine.model);
    close(engine.submit_fds[0]);
    close(engine.submit_fds[1]);
    return failed ? -1 : 0;
}

struct outcome {
    char text[256]; /* of the first result */
    int32_t prompt_tokens;
    enum engine_finish reason;
    struct fault fault;
};

static struct engine_job greedy(int32_t max_tokens)
{
    struct engine_job job = {
        .choices = 1, .max_tokens = max_tokens, .sampling = sampling_unset(), .top_logprobs = -1};
    job.sampling.temperature = 0;
    return job;
}

static struct outcome ask(struct engine_job job, const char *text)
{
    struct outcome outcome = {0};
    job.prompts = &(struct engine_prompt){.text = text, .text_bytes = strlen(text)};
    job.prompt_count = 1;
    struct engine_stream *stream =
        engine_stream_through(engine.submit_fds[0], &job, &outcome.fault);
    assert_non_null(stream);
    struct buf answer = {0};
    struct engine_event event = {0};
    while (event.kind != ENGINE_EVENT_DONE && event.kind != ENGINE_EVENT_FAILED) {
        enum engine_stream_status status = engine_stream_next(stream, &event);
        assert_int_not_equal(status, ENGINE_STREAM_LOST);
        if (status == ENGINE_STREAM_WAIT) {
            struct pollfd polled;
            engine_stream_pollfd(stream, &polled);
            assert_int_equal(poll(&polled, 1, 120000), 1);
        } else if (event.kind == ENGINE_EVENT_ACCEPTED) {
            outcome.prompt_tokens = event.prompt_tokens;
        } else if (event.kind == ENGINE_EVENT_TEXT && !event.index) {
            buf_add(&answer, event.text.text, event.text.text_bytes);
        } else if (event.kind == ENGINE_EVENT_FINISH) {
            outcome.reason = event.finish.reason;
        } else if (event.kind == ENGINE_EVENT_FAILED) {
            outcome.fault = event.failed;
        }
    }
    COPY_TEXT(outcome.text, buf_text(&answer));
    buf_free(&answer);
    engine_stream_close(stream);
    return outcome;
}

static void a_grammar_binds_every_choice(void **state)
{
    (void)state;
    struct engine_job job = greedy(20);
    job.choices = 3;
    job.grammar = "root ::= \"Oslo\" | \"Bergen\"";
    struct outcome outcome = ask(job, "The capital of Norway is\n");
    assert_true(!strcmp(outcome.text, "Oslo") || !strcmp(outcome.text, "Bergen"));
    assert_int_equal(outcome.reason, ENGINE_FINISH_END);
    job.ignore_eos = true;
    assert_string_equal(ask(job, "The capital of Norway is\n").text, outcome.text);
}

static void a_grammar_can_start_after_a_text(void **state)
{
    (void)state;
    struct engine_job job = greedy(20);
    job.grammar = "root ::= \"!x\"";
    job.grammar_after = "6, 7";
    assert_string_equal(ask(job, "1, 2, 3, 4,").text, " 5, 6, 7!x");
}

static void a_bad_grammar_is_refused(void **state)
{
    (void)state;
    static const char *const grammars[] = {"root ::= (", "other ::= \"a\"", "root ::= root \"a\""};
    for (size_t i = 0; i < COUNT_OF(grammars); i++) {
        struct engine_job job = greedy(1);
        job.grammar = grammars[i];
        struct fault fault = ask(job, "a").fault;
        assert_int_equal(fault.kind, FAULT_INVALID);
        assert_string_equal(fault.param, "grammar");
    }
}

static void control_tokens_show_only_when_asked(void **state)
{
    (void)state;
    struct engine_job job = greedy(1);
    job.biases = &(struct engine_bias){START_OF_TURN, 100};
    job.bias_count = 1;
    assert_string_equal(ask(job, "a").text, "");
    job.show_control = true;
    assert_string_equal(ask(job, "a").text, "<|im_start|>");
}

static void counting_ignores_the_context(void **state)
{
    (void)state;
    char digits[1001] = "";
    memset(digits, '7', sizeof digits - 1);
    struct outcome outcome = ask((struct engine_job){.task = ENGINE_TASK_COUNT_TOKENS}, digits);
    assert_int_equal(outcome.fault.kind, FAULT_NONE);
    assert_int_equal(outcome.prompt_tokens, 1000);
    assert_int_equal(ask(greedy(1), digits).fault.kind, FAULT_TOO_LONG);
}

static void another_task_is_refused_with_advice(void **state)
{
    (void)state;
    struct fault fault = ask((struct engine_job){.task = ENGINE_TASK_EMBED}, "a").fault;
    assert_int_equal(fault.kind, FAULT_INVALID);
    assert_string_equal(fault.param, "model");
    assert_contains(fault.message, "`pooling`");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_grammar_binds_every_choice),
        cmocka_unit_test(a_grammar_can_start_after_a_text),
        cmocka_unit_test(a_bad_grammar_is_refused),
        cmocka_unit_test(control_tokens_show_only_when_asked),
        cmocka_unit_test(counting_ignores_the_context),
        cmocka_unit_test(another_task_is_refused_with_advice),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
