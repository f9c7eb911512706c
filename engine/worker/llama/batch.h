/* What one call of libllama computes for a context: tokens, and rows of embeddings. */
#ifndef ENGINE_WORKER_LLAMA_BATCH_H
#define ENGINE_WORKER_LLAMA_BATCH_H

#include <llama.h>

#include "base/fault.h"

/* Where a row lies. Only an M-RoPE model reads more than the time. */
struct batch_place {
    llama_pos time, y, x;
};

struct batch_entry {
    const float *row;   /* NULL for a token */
    const float *state; /* for a prediction head: the hidden row before it */
    llama_token token;
    struct batch_place place;
    llama_seq_id sequence;
    bool output;
};

struct batch {
    struct llama_context *context;
    struct batch_entry *entries;
    int32_t count, capacity;
    size_t row_floats;
    bool always_waits;
    void *native; /* libllama's form of it */
};

/* Free it after a failure too. */
int batch_init(struct batch *batch, struct llama_context *context, int32_t capacity,
               struct fault *fault);
void batch_free(struct batch *batch);
void batch_add(struct batch *batch, llama_token token, llama_pos position, llama_seq_id sequence,
               bool output);
/* Borrows the row until batch_run, which fails if libllama is too old to have llama_batch_ext. */
void batch_add_row(struct batch *batch, const float *row, struct batch_place place,
                   llama_seq_id sequence, bool output);
/* Likewise, for a token of a prediction head. */
void batch_add_with_state(struct batch *batch, llama_token token, const float *state,
                          llama_pos position, llama_seq_id sequence, bool output);

enum batch_result {
    BATCH_DONE,
    BATCH_NO_CELLS, /* nothing changed */
    BATCH_FAILED,   /* the fault says why; the context is of no more use */
};

/* Computes the batch and empties it. Unless `always_waits`, it waits only for a batch that has
 * outputs, so that a long prompt's next batch is prepared while the device works. */
enum batch_result batch_run(struct batch *batch, struct fault *fault);
/* As batch_run, where cells cannot be lacking. */
int batch_run_or_fail(struct batch *batch, struct fault *fault);

#endif
