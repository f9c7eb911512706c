/* A generator on the tiny model, and jobs for it whose events nobody reads. */
#ifndef TESTS_UNIT_WORKER_TINY_GENERATOR_H
#define TESTS_UNIT_WORKER_TINY_GENERATOR_H

#include "tests/unit/worker/tiny_model.h"

#include <sys/socket.h>

#include "engine/protocol/job_check.h"
#include "engine/worker/generate/generator.h"
#include "engine/worker/sample/defaults.h"

enum {
    TINY_JOBS_MAX = 40
};

static struct {
    struct vocab vocab;
    struct job_rules rules;
    struct serve_setup setup;
    struct event_writer *writer;
    struct generator *generator;
    struct job_list arrived;
    atomic_bool stopping;
    int job_count;
    int fds[TINY_JOBS_MAX];
    _Atomic int64_t queued_bytes[TINY_JOBS_MAX]; /* 0 once that job is closed */
} serving;

/* After tiny_load. It makes no generator. */
static void serving_prepare(void)
{
    memset(&serving, 0, sizeof serving);
    TAILQ_INIT(&serving.arrived);
    struct fault fault;
    assert_int_equal(vocab_init(&serving.vocab, llama_model_get_vocab(tiny.model), &fault), 0);
    serving.rules =
        (struct job_rules){.model = tiny.model,
                           .vocab = &serving.vocab,
                           .target = {"tiny", engine_task_of(&tiny.options), TINY_VOCABULARY},
                           .sequence_tokens = TINY_CONTEXT,
                           .sampling = sampling_defaults(tiny.model)};
    serving.setup = (struct serve_setup){
        .context = tiny.context, .options = &tiny.options, .sequence_tokens = TINY_CONTEXT};
    serving.writer = event_writer_create(&fault);
    assert_non_null(serving.writer);
}

/* After tiny_load. `head_context` may be NULL, and stays the caller's. */
static inline void serving_open(struct llama_context *head_context)
{
    serving_prepare();
    serving.setup.head_context = head_context;
    struct fault fault;
    serving.generator = generator_create(&serving.setup, &serving.rules, &fault);
    if (!serving.generator)
        fail_msg("%s", fault.message);
}

static void serving_close(void)
{
    generator_free(serving.generator);
    event_writer_free(serving.writer);
    for (int i = 0; i < serving.job_count; i++)
        close(serving.fds[i]);
    vocab_free(&serving.vocab);
}

static struct engine_job serving_ask(const struct engine_prompt *prompt, int32_t max_tokens)
{
    return (struct engine_job){.prompts = prompt,
                               .prompt_count = 1,
                               .max_tokens = max_tokens,
                               .sampling = sampling_unset(),
                               .top_logprobs = -1};
}

/* The generator owns the job, and sees it at its next step. */
static struct job *serving_submit(struct engine_job *asked)
{
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    serving.fds[serving.job_count] = fds[0];
    struct job *job = malloc(sizeof *job);
    assert_non_null(job);
    *job = (struct job){.outbox = outbox_open(serving.writer, fds[1]),
                        .stopping = &serving.stopping,
                        .queued_bytes = &serving.queued_bytes[serving.job_count++]};
    struct fault fault;
    assert_int_equal(job_prepare(job, asked, &serving.rules, &fault), 0);
    TAILQ_INSERT_TAIL(&serving.arrived, job, link);
    return job;
}

/* False once it is idle. */
static inline bool serving_step(void)
{
    struct fault fault = {0};
    enum step_result result = generator_step(serving.generator, &serving.arrived, &fault);
    if (result != STEP_WORKED && result != STEP_IDLE)
        fail_msg("%s", fault.message);
    return result == STEP_WORKED;
}

#endif
