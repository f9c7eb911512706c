/* Makes a model_info from the keys and tensors of a model's files, with libllama's defaults. */
#ifndef ADMISSION_CATALOG_INFO_READER_H
#define ADMISSION_CATALOG_INFO_READER_H

#include "admission/catalog/model_info.h"

enum {
    INFO_LAYERS_MAX = 1024,
    INFO_TYPES_MAX = 64,
};

/* Its fields are private. It must not move. */
struct info_reader {
    struct gguf_visitor visitor;
    struct model_info info;
    char tokenizer[GGUF_TEXT_BYTES];
    struct gguf_place vocabulary;
    int32_t stated_tokens[SPECIAL_TOKEN_COUNT], spelled_tokens[SPECIAL_TOKEN_COUNT];
    int32_t stated_token_count;
    int32_t state_width, state_size, window_period;
    struct gguf_place window_flags; /* a byte for each layer */
    bool has_first_layer, has_head_tensors;
    bool recurrent[INFO_LAYERS_MAX];
    enum {
        CACHES_NOTHING,
        CACHES_HEADS,      /* as the keys of the header say */
        CACHES_PROJECTION, /* the output of a matrix, as the key and as the value */
        CACHES_LATENT,     /* the same, once */
    } caches[INFO_LAYERS_MAX];
    int64_t projection_elements[INFO_LAYERS_MAX];
    struct {
        const char *name;
        int64_t elements;
    } types[INFO_TYPES_MAX];
};

/* Returns the visitor to give to gguf_summarize, for the first part of the weights. */
const struct gguf_visitor *info_reader_begin(struct info_reader *reader);
/* The same for the other parts, whose keys count for nothing. */
const struct gguf_visitor *info_reader_continue(struct info_reader *reader);
/* `path` is the first part. Fills all but file_bytes, and fails as gguf_summarize does. */
int info_reader_end(struct info_reader *reader, const char *path, struct model_info *out,
                    struct fault *fault);

#endif
