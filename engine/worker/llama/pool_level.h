/* How full a device's memory is, as its runtime sees it. */
#ifndef ENGINE_WORKER_LLAMA_POOL_LEVEL_H
#define ENGINE_WORKER_LLAMA_POOL_LEVEL_H

#include <ggml-backend.h>

#include "engine/protocol/device.h"

/* Both figures are -1 for the CPU, and where the runtime does not say. */
struct engine_memory pool_level_read(ggml_backend_dev_t device);

/* From now on, a crash while the pool is full first puts LOG_CLUE_POOL_FULL on stderr. Only the
 * process can tell: by the time that the daemon hears of its end, its memory is going back. */
void pool_level_tell_at_crash(ggml_backend_dev_t device);

#endif
