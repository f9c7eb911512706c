/* Opening a model and its context, the same way for a dry run and for real. */
#ifndef ENGINE_WORKER_LLAMA_LOAD_H
#define ENGINE_WORKER_LLAMA_LOAD_H

#include <llama.h>

#include "base/fault.h"
#include "base/units.h"
#include "engine/protocol/model.h"

/* A dry run's peak on the CPU, with the largest vocabularies in use. */
#define LOAD_DRY_RUN_BYTES (190 * MIB)

/* What to load, and where. */
struct load {
    const struct engine_options *options;
    ggml_backend_dev_t gpu; /* NULL on the CPU */
    struct llama_context_params tuning;
    ggml_backend_dev_t peers[ENGINE_PEERS_MAX + 1]; /* ends with NULL */
    int32_t layers, lent_layers[ENGINE_PEERS_MAX];  /* 0 until a split is chosen */
};

/* The CPU threads to run when `wanted` is set, or is 0. */
int load_threads(int32_t wanted);
/* The layers that are on peers. */
int32_t load_lent_layers(const struct load *load);

/* Checks the options, starts the backend and connects to the peers. */
int load_prepare(struct load *load, const struct engine_options *options, struct fault *fault);

/* These return NULL with FAULT_NO_ROOM, FAULT_BAD_FILE, FAULT_INVALID or FAULT_ENGINE. */

/* Only its vocabulary and header, which need no backend. */
struct llama_model *load_vocabulary(const struct engine_options *options, struct fault *fault);
/* Everything but the weights. */
struct llama_model *load_dry_model(const struct load *load, struct fault *fault);
/* `progress` is told the share of the weights that has been read. */
struct llama_model *load_model(const struct load *load, llama_progress_callback progress,
                               struct fault *fault);
/* `params` start as load->tuning, and are then shaped by the serving loop. */
struct llama_context *load_context(const struct load *load, struct llama_model *model,
                                   struct llama_context_params params, struct fault *fault);

/* Keeps the CPU's threads from one step to the next, and returns them. */
ggml_threadpool_t load_attach_threads(const struct load *load, struct llama_context *context);

#endif
