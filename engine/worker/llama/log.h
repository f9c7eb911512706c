/* libllama's log: passed on to stderr a line at a time, and read for what no call returns. */
#ifndef ENGINE_WORKER_LLAMA_LOG_H
#define ENGINE_WORKER_LLAMA_LOG_H

#include <stdbool.h>

struct runtime_log {
    bool no_room;      /* an allocation was refused */
    int layers_on_cpu; /* of the layers whose device was announced */
};

void runtime_log_start(void);
/* What was said on this thread since the last call. */
struct runtime_log runtime_log_take(void);

#endif
