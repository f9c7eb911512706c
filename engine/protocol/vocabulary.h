/* What an engine takes that opens only a model's vocabulary. It needs no dry run, and no GPU. */
#ifndef ENGINE_PROTOCOL_VOCABULARY_H
#define ENGINE_PROTOCOL_VOCABULARY_H

#include "base/need.h"
#include "base/units.h"

/* The process, and the ceilings of its queues. */
#define VOCABULARY_BASE_BYTES (116 * MIB)

enum {
    /* At the peak, when libllama holds both the parsed header and its own tables. */
    VOCABULARY_BYTES_PER_ENTRY = 288
};

static inline struct need engine_vocabulary_need(int64_t tokens, int64_t merges)
{
    int64_t host_bytes = VOCABULARY_BASE_BYTES + (tokens + merges) * VOCABULARY_BYTES_PER_ENTRY;
    return (struct need){0, host_bytes};
}

#endif
