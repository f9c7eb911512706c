#include "engine/worker/serve.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/clock.h"
#include "engine/worker/embed/embedder.h"
#include "engine/worker/generate/generator.h"
#include "engine/worker/jobs/reader.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/sample/defaults.h"

enum {
    /* On the CPU, sending competes with computing for the cores, so text goes out in bursts. */
    CPU_SEND_PERIOD_MS = 60
};

struct serve {
    bool on_cpu;
    int64_t sent_ms;
    void (*note_work)(void);
    struct vocab vocab;
    struct job_rules rules;
    struct event_writer *writer;
    struct job_reader *reader;
    /* At most one of these two: with neither, the reader takes only jobs that tokenize. */
    struct generator *generator;
    struct embedder *embedder;
    atomic_bool shedding;
};

static int start(struct serve *serve, const struct llama_model *model,
                 const struct serve_setup *setup, struct fault *fault)
{
    serve->note_work = setup->note_work;
    serve->on_cpu = setup->options->backend == ENGINE_BACKEND_CPU;
    serve->rules = (struct job_rules){
        .model = model,
        .vocab = &serve->vocab,
        .target = {engine_file_path(&setup->options->files, ENGINE_FILE_WEIGHTS),
                   setup->context ? engine_task_of(setup->options) : ENGINE_TASK_COUNT_TOKENS,
                   llama_vocab_n_tokens(llama_model_get_vocab(model))},
        .sequence_tokens = setup->sequence_tokens,
        .sampling = sampling_defaults(model),
        .media = setup->media,
    };
    if (vocab_init(&serve->vocab, llama_model_get_vocab(model), fault))
        return -1;
    if (setup->context && !sizes_unsupported(model)) {
        if (serve->rules.target.task == ENGINE_TASK_GENERATE)
            serve->generator = generator_create(setup, &serve->rules, fault);
        else
            serve->embedder = embedder_create(setup->context, fault);
        if (!serve->generator && !serve->embedder)
            return -1;
    }
    serve->writer = event_writer_create(fault);
    if (serve->writer)
        serve->reader = job_reader_create(setup->submit_fd, &serve->rules, serve->writer, fault);
    return serve->reader ? 0 : -1;
}

static struct serve *create(const struct llama_model *model, const struct serve_setup *setup,
                            struct fault *fault)
{
    struct serve *serve = calloc(1, sizeof *serve);
    if (!serve) {
        fault_no_memory(fault);
        return NULL;
    }
    if (start(serve, model, setup, fault) == 0)
        return serve;
    serve_free(serve);
    return NULL;
}

struct serve *serve_create(const struct serve_setup *setup, struct fault *fault)
{
    return create(llama_get_model(setup->context), setup, fault);
}

struct serve *serve_create_for_vocabulary(const struct llama_model *model,
                                          const struct serve_setup *setup, struct fault *fault)
{
    return create(model, setup, fault);
}

static enum step_result step(struct serve *serve, struct job_list *arrived, struct fault *fault)
{
    if (atomic_exchange(&serve->shedding, false)) {
        if (serve->generator)
            generator_shed(serve->generator);
        malloc_trim(0);
    }
    if (serve->generator)
        return generator_step(serve->generator, arrived, fault);
    return serve->embedder ? embedder_step(serve->embedder, arrived, fault) : STEP_IDLE;
}

/* Where every core computes, each thread that wakes to pass text on holds up the whole step. So
 * there, text goes out in fewer pieces. A short prompt's first token and a job's end never wait. */
static bool is_time_to_send(struct serve *serve, int64_t step_start_ms, bool newcomers)
{
    int64_t now_ms = clock_now_ms();
    int64_t next_chance_ms = now_ms + (now_ms - step_start_ms);
    if (serve->on_cpu && !newcomers && next_chance_ms < serve->sent_ms + CPU_SEND_PERIOD_MS)
        return false;
    serve->sent_ms = now_ms;
    return true;
}

int serve_run(struct serve *serve, struct fault *fault)
{
    static const int waits_ms[] = {[STEP_WORKED] = 0, [STEP_BLOCKED] = 2, [STEP_IDLE] = 500};
    struct job_list arrived = TAILQ_HEAD_INITIALIZER(arrived);
    enum step_result result = STEP_IDLE;
    for (bool stopped = false; !stopped;) {
        /* After a stop, one more step closes the jobs, since all are over. */
        stopped = job_reader_is_stopped(serve->reader);
        job_reader_take(serve->reader, &arrived, waits_ms[result]);
        bool newcomers = !TAILQ_EMPTY(&arrived);
        int64_t start_ms = clock_now_ms();
        result = step(serve, &arrived, fault);
        if (result == STEP_FAILED) /* a stop may cut a batch short */
            return job_reader_is_stopped(serve->reader) ? 0 : -1;
        if (result == STEP_BLOCKED ||
            (result == STEP_WORKED && is_time_to_send(serve, start_ms, newcomers)))
            event_writer_wake(serve->writer);
        serve->note_work();
    }
    return 0;
}

void serve_finish(struct serve *serve, enum engine_stop_mode stop_mode, void (*announce)(void))
{
    if (serve->generator && stop_mode != ENGINE_STOP_MODE_DROP)
        generator_save(serve->generator, stop_mode == ENGINE_STOP_MODE_FLUSH, announce);
}

void serve_stop(struct serve *serve)
{
    job_reader_stop(serve->reader);
}

void serve_shed(struct serve *serve)
{
    serve->shedding = true;
}

void serve_free(struct serve *serve)
{
    if (!serve)
        return;
    generator_free(serve->generator);
    embedder_free(serve->embedder);
    job_reader_free(serve->reader);
    event_writer_free(serve->writer);
    vocab_free(&serve->vocab);
    free(serve);
}
