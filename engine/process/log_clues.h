/* Reads why an engine failed from what libllama, ggml and the GPU runtimes print. */
#ifndef ENGINE_PROCESS_LOG_CLUES_H
#define ENGINE_PROCESS_LOG_CLUES_H

#include "engine/interface/launch.h"

/* What the engine itself prints of the GPU's memory. */
#define LOG_CLUE_DRIVER_REFUSED "the GPU's driver refused to give more memory"
#define LOG_CLUE_POOL_FULL "the GPU's memory was full when it crashed"

/* Whether one line tells of a refused allocation that the engine cannot do without. */
bool log_clues_say_no_room(const char *line);
/* The same, for a program that we do not know: only if the line leaves no doubt that it is memory
 * that was refused, since a wrong guess makes its clients retry in vain. */
bool log_clues_name_memory(const char *line);

/* What the output since the last sign of health says. Zero-initialise it. */
struct log_clues {
    bool no_room, on_device;
    bool driver_refused;   /* the GPU's driver had no memory, whatever the runtime made of that */
    bool device_lost;      /* Vulkan's device is gone */
    bool gpu_fault;        /* a page fault on the GPU, whatever else was said */
    bool context_lost;     /* amdgpu reset the GPU under a Vulkan job */
    bool no_code;          /* the backend was not compiled for this GPU */
    bool no_blas_code;     /* nor was rocBLAS */
    int64_t refused_bytes; /* 0 if no line gave a size */
    char refusal[256];     /* the first line that told of no room */
    char cause[512];       /* the first errors */
    char last[256];        /* the last line, of any kind */
};

void log_clues_note(struct log_clues *clues, const char *line, bool is_error);
/* Whether a crash after these lines was for lack of memory. */
bool log_clues_blame_memory(const struct log_clues *clues);

/* How a process ended, as a FAULT_ENGINE. */
void log_clues_describe_exit(int wait_status, struct fault *out);

/* Completes *failure, whose fault says what the engine or its exit status told. FAULT_ENGINE
 * becomes FAULT_NO_ROOM if the clues say so. The file or the settings keep the blame unless the
 * GPU's driver refused memory or the device was lost. */
void log_clues_explain(const struct log_clues *clues, struct engine_failure *failure);

#endif
