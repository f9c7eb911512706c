#include "engine/worker/embed/embedder.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "engine/worker/text/token_run.h"

enum {
    /* Attention spans a whole batch, so packing more inputs than this costs more than it saves. */
    PACKED_TOKENS = 512,
};

struct input {
    struct job *job;
    int32_t prompt;
};

struct embedder {
    struct llama_context *context;
    struct batch batch;
    struct job_list jobs; /* those served last are last */
    struct input *inputs; /* by sequence */
    int32_t input_count, inputs_max;
    int32_t fed_tokens;  /* not 0 while the only input is longer than a batch, and unfinished */
    bool per_token;      /* there is no pooling, and a batch has one input */
    bool favoured;       /* the last batch began with a new job, out of its turn */
    int32_t unsent_rows; /* of that input, which wait in libllama's buffer for their reader */
};

static void forget_inputs(struct embedder *embedder)
{
    llama_memory_t memory = llama_get_memory(embedder->context);
    for (int32_t i = 0; memory && i < embedder->input_count; i++)
        llama_memory_seq_rm(memory, i, -1, -1);
    embedder->input_count = embedder->fed_tokens = embedder->unsent_rows = 0;
}

static int init(struct embedder *embedder, struct fault *fault)
{
    embedder->per_token = llama_pooling_type(embedder->context) == LLAMA_POOLING_TYPE_NONE;
    embedder->inputs_max = embedder->per_token ? 1 : (int32_t)llama_n_seq_max(embedder->context);
    embedder->inputs = calloc((size_t)embedder->inputs_max, sizeof *embedder->inputs);
    if (!embedder->inputs)
        return fault_no_memory(fault);
    if (batch_init(&embedder->batch, embedder->context, (int32_t)llama_n_ubatch(embedder->context),
                   fault))
        return -1;
    batch_add(&embedder->batch, 0, 0, embedder->input_count++, true);
    int result = batch_run_or_fail(&embedder->batch, fault);
    forget_inputs(embedder);
    return result;
}

struct embedder *embedder_create(struct llama_context *context, struct fault *fault)
{
    struct embedder *embedder = calloc(1, sizeof *embedder);
    if (!embedder) {
        fault_no_memory(fault);
        return NULL;
    }
    embedder->context = context;
    TAILQ_INIT(&embedder->jobs);
    if (init(embedder, fault) == 0)
        return embedder;
    embedder_free(embedder);
    return NULL;
}

static void close_jobs(struct embedder *embedder, bool all)
{
    for (struct job *job = TAILQ_FIRST(&embedder->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (!all && !job_is_over(job) && job->finished < job->prompt_count)
            continue;
        if (embedder->input_count && embedder->inputs[0].job == job)
            forget_inputs(embedder);
        TAILQ_REMOVE(&embedder->jobs, job, link);
        job_close(job);
    }
}

void embedder_free(struct embedder *embedder)
{
    if (!embedder)
        return;
    close_jobs(embedder, true);
    batch_free(&embedder->batch);
    free(embedder->inputs);
    free(embedder);
}

/* Adds the input's tokens from `first` on. Returns where it must go on, or 0 if that was all. */
static int32_t feed(struct embedder *embedder, int32_t sequence, int32_t first)
{
    const struct input *input = &embedder->inputs[sequence];
    const struct token_run *run = &input->job->prompts[input->prompt].run;
    int32_t count = MIN(run->count - first, embedder->batch.capacity);
    token_run_feed(run, first, count, count, &embedder->batch, sequence);
    return first + count < run->count ? first + count : 0;
}

/* Adds the job's next inputs. False if the batch is then full. */
static bool pack_job(struct embedder *embedder, struct job *job)
{
    int32_t most_tokens = MIN(embedder->batch.capacity, PACKED_TOKENS);
    while (job->begun < job->prompt_count && !outbox_is_full(job->outbox)) {
        int32_t tokens = embedder->batch.count + job->prompts[job->begun].run.count;
        if (embedder->input_count == embedder->inputs_max ||
            (embedder->input_count && tokens > most_tokens))
            return false;
        if (!job->begun)
            outbox_send(job->outbox,
                        &(struct engine_event){.kind = ENGINE_EVENT_PROGRESS,
                                               .at_us = clock_kernel_us(),
                                               .progress.activity = ENGINE_ACTIVITY_READS});
        embedder->inputs[embedder->input_count] = (struct input){job, job->begun++};
        embedder->fed_tokens = feed(embedder, embedder->input_count++, 0);
    }
    return true;
}

static int64_t rough_tokens(const struct job *job)
{
    return (int64_t)job->prompt_count * job->prompts->run.count;
}

/* Of the jobs that have not begun; or NULL. */
static struct job *shortest_new_job(const struct embedder *embedder)
{
    struct job *shortest = NULL, *job = NULL;
    TAILQ_FOREACH (job, &embedder->jobs, link)
        if (!job->begun && !outbox_is_full(job->outbox) &&
            (!shortest || rough_tokens(job) < rough_tokens(shortest)))
            shortest = job;
    return shortest;
}

/* New jobs go first, so that a short one waits for no round of the long ones. They never do so
 * twice in a row, so that those go on too. */
static void pack(struct embedder *embedder)
{
    struct job *job = embedder->favoured ? NULL : shortest_new_job(embedder);
    embedder->favoured = job != NULL;
    for (; job; job = shortest_new_job(embedder))
        if (!pack_job(embedder, job))
            return;
    TAILQ_FOREACH (job, &embedder->jobs, link)
        if (!pack_job(embedder, job))
            return;
}

static void normalize(float *values, size_t count)
{
    double scale = engine_unit_scale(values, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(values[i] * scale);
}

static void send_values(const struct input *input, const float *values, size_t count)
{
    bool finite = values != NULL;
    for (size_t i = 0; finite && i < count; i++)
        finite = isfinite(values[i]);
    if (!finite) {
        struct fault fault;
        fault_set(&fault, FAULT_ENGINE, "the model gave no usable result for input %d",
                  input->prompt);
        job_fail(input->job, &fault);
    }
    if (job_is_over(input->job))
        return;
    struct engine_event event = {
        .kind = ENGINE_EVENT_VECTOR, .index = input->prompt, .vector = {values, count}};
    outbox_put(input->job->outbox, &event);
}

static size_t width_of(const struct embedder *embedder)
{
    return (size_t)llama_model_n_embd_out(llama_get_model(embedder->context));
}

static void send_pooled(struct embedder *embedder, int32_t sequence)
{
    float *values = llama_get_embeddings_seq(embedder->context, sequence);
    size_t count = 1;
    if (values && llama_pooling_type(embedder->context) != LLAMA_POOLING_TYPE_RANK) {
        count = width_of(embedder);
        normalize(values, count);
    }
    send_values(&embedder->inputs[sequence], values, count);
}

static void finish_inputs(struct embedder *embedder)
{
    for (int32_t i = 0; i < embedder->input_count; i++) {
        struct job *job = embedder->inputs[i].job;
        job->finished += !job_is_over(job);
        /* To the back, so that a job of thousands of inputs takes turns with a short one. */
        TAILQ_REMOVE(&embedder->jobs, job, link);
        TAILQ_INSERT_TAIL(&embedder->jobs, job, link);
    }
    forget_inputs(embedder);
}

/* As many as the reader has room for, since all of them may be far more than an outbox holds. */
static enum step_result send_rows(struct embedder *embedder)
{
    const struct input *input = embedder->inputs;
    int32_t count = input->job->prompts[input->prompt].run.count;
    if (outbox_is_full(input->job->outbox))
        return STEP_BLOCKED;
    do {
        int32_t row = count - embedder->unsent_rows--;
        send_values(input, llama_get_embeddings_ith(embedder->context, row), width_of(embedder));
    } while (embedder->unsent_rows && !outbox_is_full(input->job->outbox));
    if (!embedder->unsent_rows)
        finish_inputs(embedder);
    return STEP_WORKED;
}

enum step_result embedder_step(struct embedder *embedder, struct job_list *arrived,
                               struct fault *fault)
{
    TAILQ_CONCAT(&embedder->jobs, arrived, link);
    close_jobs(embedder, false);
    if (embedder->unsent_rows)
        return send_rows(embedder);
    if (embedder->fed_tokens)
        embedder->fed_tokens = feed(embedder, 0, embedder->fed_tokens);
    else
        pack(embedder);
    if (!embedder->input_count)
        return TAILQ_EMPTY(&embedder->jobs) ? STEP_IDLE : STEP_BLOCKED;
    if (batch_run_or_fail(&embedder->batch, fault))
        return STEP_FAILED;
    if (embedder->per_token) {
        const struct input *input = embedder->inputs;
        embedder->unsent_rows = input->job->prompts[input->prompt].run.count;
    } else if (!embedder->fed_tokens) {
        for (int32_t i = 0; i < embedder->input_count; i++)
            send_pooled(embedder, i);
        finish_inputs(embedder);
    }
    return STEP_WORKED;
}
