/* A llama_batch that is allocated once. */
#ifndef ENGINE_WORKER_LLAMA_BATCH_H
#define ENGINE_WORKER_LLAMA_BATCH_H

#include <llama.h>

#include "base/fault.h"

struct batch {
    struct llama_batch view;
    int32_t capacity;
    llama_seq_id *sequences;
};

/* Free it after a failure too. */
int batch_init(struct batch *batch, int32_t capacity, struct fault *fault);
void batch_free(struct batch *batch);
void batch_add(struct batch *batch, llama_token token, llama_pos position, llama_seq_id sequence,
               bool output);

enum batch_result {
    BATCH_DONE,
    BATCH_NO_CELLS, /* nothing changed */
    BATCH_FAILED,   /* the fault says why; the context is of no more use */
};

/* Computes the batch and empties it. It waits only for a batch that has outputs, so that a long
 * prompt's next batch is prepared while the device works. */
enum batch_result batch_run(struct batch *batch, struct llama_context *context,
                            struct fault *fault);
/* As batch_run, where cells cannot be lacking. */
int batch_run_or_fail(struct batch *batch, struct llama_context *context, struct fault *fault);

#endif
