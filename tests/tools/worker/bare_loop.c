/* usage: bare_loop MODEL BACKEND STREAMS TOKENS
 * Prints the tokens a second of libllama and a threaded top-40 scan, on split KV, with no HTTP
 * and no text: the ceiling for a server that waits on each step. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread_pool.h"
#include "engine/worker/llama/batch.h"
#include "engine/worker/llama/load.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/sample/logits.h"
#include "engine/worker/serve.h"

enum {
    STREAMS_MAX = 256,
    CONTEXT_TOKENS = 1024,
    TOP = 40,
    THREADS = 8,
};

struct loop {
    struct llama_context *context;
    struct batch batch;
    struct thread_pool *pool;
    int32_t streams, vocabulary;
    const float *rows[STREAMS_MAX];
    llama_token next[STREAMS_MAX];
};

static void scan(void *data, size_t index, size_t member)
{
    (void)member;
    struct loop *loop = data;
    llama_token_data top[TOP];
    size_t count = logits_top(loop->rows[index], loop->vocabulary, TOP, top);
    loop->next[index] = top[index % count].id;
}

static int generate(struct loop *loop, int32_t tokens, struct fault *fault)
{
    llama_memory_clear(llama_get_memory(loop->context), false);
    for (int32_t position = 0; position < tokens; position++) {
        for (int32_t i = 0; i < loop->streams; i++)
            batch_add(&loop->batch, loop->next[i], position, i, true);
        if (batch_run_or_fail(&loop->batch, fault) < 0)
            return -1;
        for (int32_t i = 0; i < loop->streams; i++)
            loop->rows[i] = llama_get_logits_ith(loop->context, i);
        thread_pool_run(loop->pool, scan, loop, (size_t)loop->streams,
                        (size_t)MIN(loop->streams, THREADS) - 1);
    }
    return 0;
}

static bool carry_on(float progress, void *unused)
{
    (void)progress;
    (void)unused;
    return true;
}

static int open_loop(struct loop *loop, const struct engine_options *options, struct fault *fault)
{
    struct load load;
    struct llama_model *model = NULL;
    if (load_prepare(&load, options, fault) < 0 || !(model = load_model(&load, carry_on, fault)))
        return -1;
    sizes_set_context(model, options, CONTEXT_TOKENS, &load.tuning);
    loop->context = load_context(&load, model, load.tuning, fault);
    if (!loop->context)
        return -1;
    load_attach_threads(&load, loop->context);
    loop->streams = options->parallel;
    loop->vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    loop->pool = thread_pool_create("sample", THREADS);
    return loop->pool ? batch_init(&loop->batch, loop->context, loop->streams, fault)
                      : fault_no_memory(fault);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    struct engine_options options = {.files = {{{.path = argv[1]}}, 1},
                                     .pci = "",
                                     .context = CONTEXT_TOKENS,
                                     .parallel = (int32_t)strtol(argv[3], NULL, 10),
                                     .kv_per_slot = true};
    while (options.backend < ENGINE_BACKEND_CPU &&
           strcmp(engine_backend_name(options.backend), argv[2]) != 0)
        options.backend++;
    int32_t tokens = (int32_t)strtol(argv[4], NULL, 10);
    static struct loop loop;
    struct fault fault;
    bool failed = open_loop(&loop, &options, &fault) < 0 || generate(&loop, tokens / 4, &fault) < 0;
    int64_t start_us = clock_now_us();
    if (failed || generate(&loop, tokens, &fault) < 0) {
        fprintf(stderr, "%s\n", fault.message);
        return 1;
    }
    printf("%f\n", 1e6 * loop.streams * tokens / (double)(clock_now_us() - start_us));
    llama_free(loop.context);
    return 0;
}
