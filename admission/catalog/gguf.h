/* Reads a GGUF's header in constant memory, to refuse a damaged file and learn what it holds
 * before any process starts. */
#ifndef ADMISSION_CATALOG_GGUF_H
#define ADMISSION_CATALOG_GGUF_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/fault.h"

enum {
    GGUF_TEXT_BYTES = 128
};

/* Where a value lies in its file. */
struct gguf_place {
    uint64_t offset_bytes, size_bytes;
};

enum gguf_kind {
    GGUF_NUMBER,
    GGUF_TEXT,
    GGUF_NUMBERS,
    GGUF_TEXTS,
};

struct gguf_value {
    enum gguf_kind kind;
    uint64_t number;            /* an integer's bits; of an array, the largest of its first ones */
    uint64_t count;             /* of an array */
    char text[GGUF_TEXT_BYTES]; /* as much as fits */
    struct gguf_place place;    /* of a whole text, or of an array's items */
};

struct gguf_tensor {
    const char *name;
    const char *type; /* ggml's name for it, or "" if it is unknown here; static */
    uint64_t elements, row_elements;
};

/* What is found is valid during the call, and the file may yet prove to be damaged. */
struct gguf_visitor {
    void *owner;
    /* With `item`, NULL to be shown only the tensors. */
    void (*pair)(void *owner, const char *key, const struct gguf_value *value);
    /* Each item of the array of texts that has the key `listed_key`, before the pair itself. */
    const char *listed_key;
    void (*item)(void *owner, uint64_t index, const char *text);
    void (*tensor)(void *owner, const struct gguf_tensor *tensor); /* may be NULL */
};

struct gguf_summary {
    int64_t tensor_bytes; /* of the types known here, so a lower bound */
    int64_t table_bytes;  /* of those, a lookup table that an engine may leave on disk */
    int32_t part_index;   /* from 0 */
    int32_t part_count;   /* 1 unless the model has several files */
};

/* These fail with FAULT_BAD_FILE for what the file holds, or FAULT_SYSTEM if it could not be read.
 * Both name the file and the cause. */

int gguf_summarize(const char *path, const struct gguf_visitor *visitor, struct gguf_summary *out,
                   struct fault *fault);
/* The same for a projector or an adapter, which the other refuses as no model. */
int gguf_summarize_companion(const char *path, const struct gguf_visitor *visitor,
                             struct gguf_summary *out, struct fault *fault);
/* The place of one item of an array of texts. */
int gguf_find_item(const char *path, struct gguf_place array, uint64_t index,
                   struct gguf_place *out, struct fault *fault);
/* Appends the bytes at `place`. Also FAULT_NO_MEMORY. */
int gguf_read_text(const char *path, struct gguf_place place, struct buf *out, struct fault *fault);

#endif
