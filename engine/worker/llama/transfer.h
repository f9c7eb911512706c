/* libllama moves a sequence's state one run of neighbouring cells at a time, and each is a round
 * trip to the GPU. Answers that ran side by side have a run for each token. So the engine defines
 * ggml_backend_tensor_get and _set, which libllama then calls, and joins small transfers that lie
 * close together. Outside these two calls, and on other threads, they only call ggml's. */
#ifndef ENGINE_WORKER_LLAMA_TRANSFER_H
#define ENGINE_WORKER_LLAMA_TRANSFER_H

#include <stdint.h>

enum {
    TRANSFER_WINDOW_BYTES = 1 << 20
};

/* Around one call that reads or writes a state, on one thread at a time. On a thread that takes
 * turns (turns.h), steps may come between reads of keys and values, and between writes to a cache
 * of more than `unbroken_cells`. */
void transfer_begin(int64_t unbroken_cells);
/* Writes what is left, and so may throw as ggml does. */
void transfer_end(void);

#endif
