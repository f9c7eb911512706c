#include "engine/worker/llama/batch.h"

#include <stdlib.h>

#include "engine/worker/llama/guard.h"

enum {
    DECODE_NO_CELLS = 1,
    DECODE_INVALID = -1,
    DECODE_NO_MEMORY = -2,
};

#ifdef HAVE_LLAMA_BATCH_EXT

static void create_native(void *data)
{
    struct batch *batch = data;
    batch->native = llama_batch_ext_init(batch->context);
}

static void free_native(struct batch *batch)
{
    if (batch->native)
        llama_batch_ext_free(batch->native);
}

static int32_t process(const struct batch *batch)
{
    struct llama_batch_ext *native = batch->native;
    llama_batch_ext_clear(native);
    size_t state_floats = (size_t)llama_model_n_embd_out(llama_get_model(batch->context));
    for (int32_t i = 0; i < batch->count; i++) {
        const struct batch_entry *entry = &batch->entries[i];
        struct llama_embd row = {entry->row, 1, batch->row_floats};
        if ((entry->row ? llama_batch_ext_add_embd(native, entry->sequence, row)
                        : llama_batch_ext_add_token(native, entry->sequence, entry->token)) != i)
            return DECODE_INVALID;
        struct llama_embd state = {entry->state, 1, state_floats};
        if (entry->state && !llama_batch_ext_set_embd_state(native, i, state))
            return DECODE_INVALID;
        llama_pos position[] = {entry->place.time, entry->place.y, entry->place.x, 0};
        llama_batch_ext_set_pos(native, i, position);
        if (entry->output)
            llama_batch_ext_set_output_logits(native, i, true);
    }
    bool decodes = llama_get_memory(batch->context) != NULL;
    return llama_process(batch->context,
                         decodes ? LLAMA_PROCESS_TYPE_DECODE : LLAMA_PROCESS_TYPE_ENCODE, native);
}

#else

/* One block holds the arrays of a llama_batch, the widest first. */
static void create_native(void *data)
{
    struct batch *batch = data;
    batch->native = calloc((size_t)batch->capacity, sizeof(void *) + 3 * sizeof(int32_t) + 1);
}

static void free_native(struct batch *batch)
{
    free(batch->native);
}

static int32_t process(const struct batch *batch)
{
    struct llama_batch view = {.n_tokens = batch->count, .seq_id = batch->native};
    view.token = (llama_token *)(view.seq_id + batch->count);
    view.pos = view.token + batch->count;
    view.n_seq_id = view.pos + batch->count;
    view.logits = (int8_t *)(view.n_seq_id + batch->count);
    for (int32_t i = 0; i < batch->count; i++) {
        struct batch_entry *entry = &batch->entries[i];
        if (entry->row || entry->state)
            return DECODE_INVALID;
        view.seq_id[i] = &entry->sequence;
        view.token[i] = entry->token;
        view.pos[i] = entry->place.time;
        view.n_seq_id[i] = 1;
        view.logits[i] = (int8_t)entry->output;
    }
    return (llama_get_memory(batch->context) ? llama_decode : llama_encode)(batch->context, view);
}

#endif

int batch_init(struct batch *batch, struct llama_context *context, int32_t capacity,
               struct fault *fault)
{
    *batch = (struct batch){
        .context = context,
        .entries = calloc((size_t)capacity, sizeof *batch->entries),
        .capacity = capacity,
        .row_floats = (size_t)llama_model_n_embd_inp(llama_get_model(context)),
    };
    if (guard_run(create_native, batch, fault))
        return -1;
    return batch->entries && batch->native ? 0 : fault_no_memory(fault);
}

void batch_free(struct batch *batch)
{
    free_native(batch);
    free(batch->entries);
}

void batch_add(struct batch *batch, llama_token token, llama_pos position, llama_seq_id sequence,
               bool output)
{
    batch->entries[batch->count++] = (struct batch_entry){
        .token = token, .place.time = position, .sequence = sequence, .output = output};
}

void batch_add_row(struct batch *batch, const float *row, struct batch_place place,
                   llama_seq_id sequence, bool output)
{
    batch->entries[batch->count++] =
        (struct batch_entry){.row = row, .place = place, .sequence = sequence, .output = output};
}

void batch_add_with_state(struct batch *batch, llama_token token, const float *state,
                          llama_pos position, llama_seq_id sequence, bool output)
{
    batch_add(batch, token, position, sequence, output);
    batch->entries[batch->count - 1].state = state;
}

struct batch_call {
    const struct batch *batch;
    int32_t status;
};

static void compute(void *data)
{
    struct batch_call *call = data;
    const struct batch *batch = call->batch;
    call->status = process(batch);
    for (int32_t i = batch->count; !call->status && i-- > 0;) {
        if (batch->entries[i].output || batch->always_waits) {
            llama_synchronize(batch->context);
            return;
        }
    }
}

enum batch_result batch_run(struct batch *batch, struct fault *fault)
{
    struct batch_call call = {batch, 0};
    int thrown = guard_run(compute, &call, fault);
    int32_t count = batch->count;
    batch->count = 0;
    if (thrown)
        return BATCH_FAILED;
    if (!call.status)
        return BATCH_DONE;
    fault_set(fault, call.status == DECODE_NO_MEMORY ? FAULT_NO_ROOM : FAULT_ENGINE,
              "libllama could not compute a batch of %d tokens (status %d)", count, call.status);
    return call.status == DECODE_NO_CELLS ? BATCH_NO_CELLS : BATCH_FAILED;
}

int batch_run_or_fail(struct batch *batch, struct fault *fault)
{
    return batch_run(batch, fault) == BATCH_DONE ? 0 : -1;
}
