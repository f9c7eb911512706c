#include "engine/worker/llama/batch.h"

#include <stdlib.h>
#include <string.h>

#include "engine/worker/llama/guard.h"

enum {
    DECODE_NO_CELLS = 1,
    DECODE_NO_MEMORY = -2,
};

int batch_init(struct batch *batch, int32_t capacity, struct fault *fault)
{
    size_t count = (size_t)capacity;
    struct llama_batch *view = &batch->view;
    *batch = (struct batch){
        .view = {.token = calloc(count, sizeof *view->token),
                 .pos = calloc(count, sizeof *view->pos),
                 .n_seq_id = calloc(count, sizeof *view->n_seq_id),
                 .seq_id = calloc(count, sizeof *view->seq_id),
                 .logits = calloc(count, sizeof *view->logits)},
        .capacity = capacity,
        .sequences = calloc(count, sizeof *batch->sequences),
    };
    if (!view->token || !view->pos || !view->n_seq_id || !view->seq_id || !view->logits ||
        !batch->sequences)
        return fault_no_memory(fault);
    for (size_t i = 0; i < count; i++) {
        view->n_seq_id[i] = 1;
        view->seq_id[i] = &batch->sequences[i];
    }
    return 0;
}

void batch_free(struct batch *batch)
{
    free(batch->view.token);
    free(batch->view.pos);
    free(batch->view.n_seq_id);
    free((void *)batch->view.seq_id);
    free(batch->view.logits);
    free(batch->sequences);
}

void batch_add(struct batch *batch, llama_token token, llama_pos position, llama_seq_id sequence,
               bool output)
{
    int32_t at = batch->view.n_tokens++;
    batch->view.token[at] = token;
    batch->view.pos[at] = position;
    batch->view.logits[at] = (int8_t)output;
    batch->sequences[at] = sequence;
}

static void synchronize(void *context)
{
    llama_synchronize(context);
}

enum batch_result batch_run(struct batch *batch, struct llama_context *context, struct fault *fault)
{
    struct llama_batch view = batch->view;
    batch->view.n_tokens = 0;
    int32_t status = 0;
    if ((llama_get_memory(context) ? guard_decode : guard_encode)(context, view, &status, fault))
        return BATCH_FAILED;
    if (!status && !memchr(view.logits, true, (size_t)view.n_tokens))
        return BATCH_DONE;
    if (!status)
        return guard_run(synchronize, context, fault) ? BATCH_FAILED : BATCH_DONE;
    fault_set(fault, status == DECODE_NO_MEMORY ? FAULT_NO_ROOM : FAULT_ENGINE,
              "libllama could not compute a batch of %d tokens (status %d)", view.n_tokens, status);
    return status == DECODE_NO_CELLS ? BATCH_NO_CELLS : BATCH_FAILED;
}

int batch_run_or_fail(struct batch *batch, struct llama_context *context, struct fault *fault)
{
    return batch_run(batch, context, fault) == BATCH_DONE ? 0 : -1;
}
