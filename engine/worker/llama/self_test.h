/* Small matrix products with known results, which show whether a backend can compute. */
#ifndef ENGINE_WORKER_LLAMA_SELF_TEST_H
#define ENGINE_WORKER_LLAMA_SELF_TEST_H

#include <ggml-backend.h>

#include "base/fault.h"

/* A matrix times a vector, and with `wide` also the products of a prefill, which take other
 * kernels and libraries. It frees nothing, so the process should end next. */
int self_test_run(ggml_backend_dev_t device, bool wide, struct fault *fault);

#endif
