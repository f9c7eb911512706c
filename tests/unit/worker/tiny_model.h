/* A tiny model in real libllama, runs with pictures for it, and what it makes of them by itself. */
#ifndef TESTS_UNIT_WORKER_TINY_MODEL_H
#define TESTS_UNIT_WORKER_TINY_MODEL_H

#include "tests/support/sandbox.h"

#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/worker/llama/load.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/text/token_run.h"

enum {
    TINY_CONTEXT = 512,
    TINY_WIDTH = 64,
    TINY_VOCABULARY = 512,
    PICTURE_COLUMNS = 10,
    PICTURE_CELLS = 60,
    PICTURES = 3,
};

static struct {
    char build[PATH_MAX];
    bool grids; /* the model has M-RoPE */
    struct engine_options options;
    struct load load;
    struct llama_model *model;
    struct llama_context *context, *reference;
    float pictures[PICTURES][PICTURE_CELLS * TINY_WIDTH];
} tiny;

static void tiny_ignore_log(enum ggml_log_level level, const char *text, void *data)
{
    (void)level, (void)text, (void)data;
}

static inline void tiny_ignore_work(void)
{
}

static bool tiny_keep_loading(float share, void *data)
{
    (void)share, (void)data;
    return true;
}

/* `program` is the test's own path. */
static void tiny_init(const char *program)
{
    char path[PATH_MAX];
    if (realpath(program, path))
        (void)snprintf(tiny.build, sizeof tiny.build, "%s", dirname(dirname(dirname(path))));
    llama_log_set(tiny_ignore_log, NULL);
    uint32_t seed = 1;
    for (int picture = 0; picture < PICTURES; picture++)
        for (int i = 0; i < PICTURE_CELLS * TINY_WIDTH; i++)
            tiny.pictures[picture][i] = (float)((seed = seed * 1664525 + 1) >> 16) / 32768 - 1;
}

/* `words` ends with NULL. */
static void tiny_run_make_model(const char **words)
{
    char launcher[PATH_MAX + 64], tool[PATH_MAX + 64];
    (void)snprintf(launcher, sizeof launcher, "%s/with-runtime", tiny.build);
    (void)snprintf(tool, sizeof tool, "%s/tests/tools/worker/make_model", tiny.build);
    const char *line[16] = {launcher, tool};
    for (size_t i = 2; *words && i + 1 < COUNT_OF(line); i++)
        line[i] = *words++;
    pid_t pid = 0;
    int status = -1;
    assert_int_equal(posix_spawn(&pid, launcher, NULL, NULL, (char *const *)line, environ), 0);
    assert_true(waitpid(pid, &status, 0) == pid && status == 0);
}

/* `kind` and `option` are make_model's. */
static void tiny_write(const char *kind, const char *option, const char *path)
{
    tiny_run_make_model(
        (const char *[]){"--kind", kind, "--width=64", "--vocab=512", option, path, NULL});
}

static struct engine_options tiny_options(bool split)
{
    return (struct engine_options){
        .files = {{{.path = "tiny.gguf"}}, 1},
        .backend = ENGINE_BACKEND_CPU,
        .pci = "",
        .context = TINY_CONTEXT,
        .parallel = 3,
        .kv_per_slot = split,
        .kv_type = "f32",
        .flash_attention = "off",
        .batch_size = 32,
        .threads = 1,
        .max_draft = 7,
    };
}

static void tiny_load(struct engine_options options)
{
#ifndef HAVE_LLAMA_BATCH_EXT
    print_message("this libllama has no llama_batch_ext, and so takes no rows\n");
    skip();
#endif
    tiny.options = options;
    struct fault fault;
    if (load_prepare(&tiny.load, &tiny.options, &fault) ||
        !(tiny.model = load_model(&tiny.load, tiny_keep_loading, &fault)))
        fail_msg("%s", fault.message);
    sizes_set_context(tiny.model, &tiny.options, options.context, &tiny.load.tuning);
    tiny.context = load_context(&tiny.load, tiny.model, tiny.load.tuning, &fault);
    tiny.reference = load_context(&tiny.load, tiny.model, tiny.load.tuning, &fault);
    assert_true(tiny.context && tiny.reference);
}

/* In a sandbox. */
static inline void tiny_open(const char *kind, bool split)
{
    tiny_write(kind, "--seed=0", "tiny.gguf");
    tiny.grids = !strcmp(kind, "hybrid");
    tiny_load(tiny_options(split));
}

static void tiny_close(void)
{
    llama_free(tiny.context);
    llama_free(tiny.reference);
    llama_model_free(tiny.model);
}

/* Not to be copied: the run points into it. */
struct tiny_prompt {
    struct token_run run;
    llama_token tokens[TINY_CONTEXT];
    struct media_span spans[PICTURES];
    const float *rows[PICTURES];
};

/* Each digit of `layout` is that picture, and each letter is ten tokens of its own. */
static inline void tiny_spell(struct tiny_prompt *out, const char *layout)
{
    struct token_run *run = &out->run;
    *run = (struct token_run){.tokens = out->tokens, .spans = out->spans, .rows = out->rows};
    for (; *layout; layout++) {
        for (int i = 0; *layout > '9' && i < 10; i++)
            run->tokens[run->count++] = (*layout * 7 + i * 13) % 256;
        if (*layout > '9')
            continue;
        struct media_span span = {.hash = {(uint8_t)*layout},
                                  .count = PICTURE_CELLS,
                                  .columns = tiny.grids ? PICTURE_COLUMNS : 0};
        struct fault fault;
        out->rows[run->span_count] = tiny.pictures[*layout - '0'];
        assert_int_equal(token_run_add_media(run, span, &fault), 0);
    }
}

/* The logits after the first `count` cells, computed from nothing and one cell at a time, with
 * none of token_run's arithmetic. Text goes on `picture_positions` after a grid's start. */
static inline const float *tiny_logits(const struct token_run *run, int32_t count,
                                       int32_t picture_positions)
{
    struct batch batch;
    struct fault fault;
    assert_int_equal(batch_init(&batch, tiny.reference, 1, &fault), 0);
    llama_memory_clear(llama_get_memory(tiny.reference), true);
    llama_pos next = 0;
    for (int32_t i = 0, media = 0; i < count; i++) {
        if (run->tokens[i] != TOKEN_RUN_MEDIA) {
            batch_add(&batch, run->tokens[i], next++, 0, true);
        } else {
            int32_t cell = media % PICTURE_CELLS;
            const float *row = run->rows[media++ / PICTURE_CELLS] + (size_t)cell * TINY_WIDTH;
            struct batch_place place = {next, next + cell / PICTURE_COLUMNS,
                                        next + cell % PICTURE_COLUMNS};
            batch_add_row(&batch, row, place, 0, true);
            next += !tiny.grids ? 1 : cell == PICTURE_CELLS - 1 ? picture_positions : 0;
        }
        assert_int_equal(batch_run(&batch, &fault), BATCH_DONE);
    }
    batch_free(&batch);
    return llama_get_logits_ith(tiny.reference, -1);
}

/* Batches of different shapes add in different orders. */
static inline bool tiny_agree(const float *a, const float *b)
{
    for (int i = 0; i < TINY_VOCABULARY; i++)
        if (!(fabsf(a[i] - b[i]) < 2e-3F))
            return false;
    return true;
}

#endif
