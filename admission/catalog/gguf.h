/* Reads a GGUF's header in constant memory, to refuse a damaged file before any process starts. */
#ifndef ADMISSION_CATALOG_GGUF_H
#define ADMISSION_CATALOG_GGUF_H

#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

struct gguf_summary {
    int64_t tensor_bytes;    /* of the types known here, so a lower bound */
    int32_t trained_context; /* 0 if the file does not say */
    int32_t part_index;      /* from 0 */
    int32_t part_count;      /* 1 unless the model has several files */
};

/* FAULT_BAD_FILE for what the file holds, FAULT_SYSTEM if it could not be read. Both name the file
 * and the cause. */
int gguf_summarize(const char *path, struct gguf_summary *out, struct fault *fault);

#endif
