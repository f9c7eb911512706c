/* The serving loop of a loaded model: takes jobs from the submit socket, batches them, streams
 * events. */
#ifndef ENGINE_WORKER_SERVE_H
#define ENGINE_WORKER_SERVE_H

#include <llama.h>

#include "engine/protocol.h"

/* What this model is for. Works on a dry run's model. */
enum engine_task sizes_task(const struct llama_model *model, const struct engine_options *options);

/* Sets the fields of `params` that depend on how the loop batches: n_ctx, n_batch, n_ubatch,
 * n_seq_max, n_outputs_max, kv_unified, swa_full, embeddings and pooling_type. The dry run and
 * the real load both call it. Returns the most tokens that one sequence may have. */
int32_t sizes_set_context(const struct llama_model *model, const struct engine_options *options,
                          int32_t context, struct llama_context_params *params);

/* A ceiling on the host memory that the loop uses beside libllama's model, KV and compute buffers:
 * the output buffer, samplers, queued jobs and caches. */
int64_t serve_host_bytes(const struct llama_model *model, const struct engine_options *options,
                         const struct llama_context_params *params);

struct serve_setup {
    struct llama_context *context;
    struct llama_context *draft_context; /* NULL without a draft model */
    const struct engine_options *options;
    int32_t sequence_tokens; /* from sizes_set_context */
    int submit_fd;
    /* Called on the engine thread after each step, and at least once a second while idle. */
    void (*note_work)(void);
};

struct serve;

/* Allocates the loop's state and runs a warm-up step. */
struct serve *serve_create(const struct serve_setup *setup, struct fault *fault);
/* Runs on the engine thread until serve_stop. -1 means that the engine cannot go on; the fault
 * is FAULT_NO_ROOM if libllama could not allocate. Open jobs are closed with no event. */
int serve_run(struct serve *serve, struct fault *fault);
/* After serve_run has returned 0: saves the conversations, calling `announce` before each. */
void serve_finish(struct serve *serve, enum engine_stop_mode stop_mode, void (*announce)(void));
/* Any thread. */
void serve_stop(struct serve *serve);
/* Any thread: frees the host memory that can be rebuilt. */
void serve_shed(struct serve *serve);
void serve_free(struct serve *serve);

#endif
