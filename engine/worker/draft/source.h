/* A source of drafts: guesses at how running sequences go on. The speculator decides which of them
 * to compute, and checks them, so a source can cost time but never change a text. Its functions
 * run on the engine thread, and each takes all the sequences of a step, by the cache's slots. */
#ifndef ENGINE_WORKER_DRAFT_SOURCE_H
#define ENGINE_WORKER_DRAFT_SOURCE_H

#include "base/thread_pool.h"
#include "engine/worker/jobs/serve_setup.h"
#include "engine/worker/kv/cache.h"
#include "engine/worker/sample/sampler.h"
#include "engine/worker/text/token_run.h"

enum {
    DRAFT_SOURCES_MAX = 4
};

/* A running sequence. */
struct draft_sequence {
    const struct token_run *run; /* guesses go into its tokens, after its count */
    int32_t prompt_count;
    uint64_t id; /* lower is older. It stays the same if a pause leads to another slot */
    /* Writes the guess at `index` from a row of logits, which it may change. It draws with the same
     * noise as the real draw will, so that like logits give the same token. */
    void (*guess)(void *owner, int32_t index, float *logits, struct sampler_scratch *scratch);
    void *owner;
};

/* One slot's share of a call. The rest means nothing where `sequence.run` is NULL. */
struct draft_part {
    struct draft_sequence sequence;
    /* For `observe`: the batch's entries from `batch_index` on were the run's cells from `first`
     * on, and the slot has kept `kept` of them. The others were undone with a wrong draft. */
    int32_t batch_index, first, kept;
    int32_t drafts; /* for `propose` */
    float *logits;  /* for draft_guess_all */
};

/* The model that is drafted for. */
struct draft_target {
    const struct serve_setup *setup;
    struct cache *cache;
    struct thread_pool *pool;
    struct sampler_scratch *scratches; /* by member of the pool */
};

/* For each part that has logits, of `vocabulary` tokens: writes from them the guess that comes
 * after `depth` others, and sets them to NULL. */
void draft_guess_all(const struct draft_target *target, struct draft_part *parts, int32_t depth,
                     int32_t vocabulary);

/* What a source's memory depends on. */
struct draft_sizes {
    int32_t slot_count, sequence_tokens;
    /* What it computes with, if it does. */
    const struct llama_model *model;
    const struct llama_context_params *params;
};

/* Those that may be NULL say so. */
struct draft_source_ops {
    bool lasting; /* it has guesses at every step */
    /* For the plan: the most that it allocates outside libllama. */
    int64_t (*host_bytes)(const struct draft_sizes *sizes);
    bool (*applies)(const struct serve_setup *setup);
    /* Borrows what `target` points to. NULL sets the fault. */
    void *(*create)(const struct draft_target *target, struct fault *fault);
    void (*destroy)(void *source);

    /* After every batch of the target, prompts included, once its tokens are drawn and while its
     * outputs can still be read. May be NULL. */
    void (*observe)(void *source, const struct draft_part *parts);
    /* Before a step that could take drafts for these sequences. It readies `chance`. */
    void (*offer)(void *source, const struct draft_part *parts);
    /* That a guess would be right, if the `depth` before it are. 0 for a slot that it leaves to
     * other sources. */
    double (*chance)(const void *source, int32_t slot, int32_t depth);
    /* Writes each part's `drafts` guesses, and lowers that number where it wrote fewer. There is
     * one part at least, and only slots that it gave a chance have any. The step may yet go without
     * them. */
    void (*propose)(void *source, struct draft_part *parts);
    /* Before `observe`: the first `right` of a slot's `drafts` were drawn. May be NULL. */
    void (*accept)(void *source, int32_t slot, int32_t drafts, int32_t right);
    /* Frees what it can allocate again. May be NULL. */
    void (*shed)(void *source);
};

/* Cheapest first, and NULL after the last. */
extern const struct draft_source_ops *const draft_sources[DRAFT_SOURCES_MAX];

#endif
