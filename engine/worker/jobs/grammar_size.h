/* The room that a job needs to compile its grammar, known before it does. */
#ifndef ENGINE_WORKER_JOBS_GRAMMAR_SIZE_H
#define ENGINE_WORKER_JOBS_GRAMMAR_SIZE_H

#include <stdint.h>

/* An upper bound. `grammar` may be NULL. */
int64_t grammar_size_bytes(const char *grammar);

#endif
