/* The libllama calls that have C++ linkage or can throw. An exception becomes a fault:
 * FAULT_NO_ROOM if it says that memory ran out, otherwise FAULT_ENGINE unless stated. */
#ifndef ENGINE_WORKER_LLAMA_GUARD_H
#define ENGINE_WORKER_LLAMA_GUARD_H

#include <llama.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "base/fault.h"
#include "engine/protocol/model.h"

/* Runs `work`, for any other call that may throw. An exception skips the rest of `work`, so it
 * should own nothing. Returns 0 or -1. */
int guard_run(void (*work)(void *data), void *data, struct fault *fault);

/* Returns 0 with libllama's own result in *out, or -1 after an exception: FAULT_INVALID for text
 * that the vocabulary cannot hold. Never adds BOS or EOS. */
int guard_tokenize(const struct llama_vocab *vocab, const char *text, int32_t text_bytes,
                   llama_token *tokens, int32_t capacity, bool parse_special, int32_t *out,
                   struct fault *fault);

/* The lookup tables that libllama maps, and of which it reads only the rows that tokens need. Its
 * own figures count them as if they were resident. */
int64_t guard_lazy_bytes(const struct llama_model *model);

/* llama_state_seq_*_ext. Each returns a byte count, or 0 on any failure. */
size_t guard_state_size(struct llama_context *context, llama_seq_id sequence,
                        llama_state_seq_flags flags);
size_t guard_state_get(struct llama_context *context, uint8_t *out, size_t size_bytes,
                       llama_seq_id sequence, llama_state_seq_flags flags);
size_t guard_state_set(struct llama_context *context, const uint8_t *data, size_t size_bytes,
                       llama_seq_id sequence, llama_state_seq_flags flags);
/* Likewise llama_state_seq_save_file and _load_file, with no tokens in the file. `unbroken_cells`
 * is as in transfer.h. */
size_t guard_state_save(struct llama_context *context, const char *path, llama_seq_id sequence);
size_t guard_state_load(struct llama_context *context, const char *path, llama_seq_id sequence,
                        int64_t unbroken_cells);

/* Makes a context keep the hidden row of each entry of a batch, or of each that has logits. */
void guard_give_hidden_rows(struct llama_context *context, bool all);
/* Of llama_model_n_embd_out floats, until the next batch. NULL if there is none. */
const float *guard_hidden_row(struct llama_context *context, int32_t index);

/* Fills the weights, kv and compute of *out from libllama's account of a context's buffers.
 * Those on `peers`, a list that ends with NULL, go to its shares instead. */
int guard_breakdown(const struct llama_context *context, const ggml_backend_dev_t *peers,
                    struct engine_plan_step *out, struct fault *fault);

#ifdef __cplusplus
}
#endif

#endif
