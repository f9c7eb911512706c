/* A prompt, or what a slot holds: a run of cells, each of them a token or a row of a picture or a
 * sound. Indexes and counts are in cells, which is what the KV pool and `usage` count. libllama
 * wants positions, which fall behind the indexes after a picture on an M-RoPE model. */
#ifndef ENGINE_WORKER_TEXT_TOKEN_RUN_H
#define ENGINE_WORKER_TEXT_TOKEN_RUN_H

#include "engine/protocol/media.h"
#include "engine/worker/llama/batch.h"

enum {
    TOKEN_RUN_MEDIA = LLAMA_TOKEN_NULL, /* stands in `tokens` for each cell of a span */
    TOKEN_RUN_SPANS_MAX = 2048,
};

/* Cells that are matched and cut only as a whole. It is saved as it is, so it has no padding. */
struct media_span {
    uint8_t hash[MEDIA_HASH_BYTES]; /* of the content */
    int32_t chunk;                  /* which part of that content it is */
    int32_t first, count;
    /* 0: each cell takes a position. Otherwise the cells are a grid this wide, which all have the
     * first position as their time, and which takes as many positions as its longer side. */
    int32_t columns;
};

/* A copy of this struct is a view of the same arrays. A run that is still being computed may end
 * inside its last span. */
struct token_run {
    llama_token *tokens;
    struct media_span *spans; /* in order */
    int32_t count, span_count;
    /* Runs whose cells are computed differently, as under two adapters, have different ones and
     * share nothing. */
    uint64_t namespace_id;
    /* For each span, a row of llama_model_n_embd_inp floats for each cell. Borrowed, and read only
     * for the cells that token_run_feed is given. It is no part of the run's identity. */
    const float *const *rows;
};

/* What token_run_init allocates. */
int64_t token_run_bytes(int32_t capacity);
/* An empty run that owns room for `capacity` cells. Free it after a failure too. */
int token_run_init(struct token_run *run, int32_t capacity, struct fault *fault);
void token_run_free(struct token_run *run);

/* Appends a span to a run that has room for its cells, and sets its `first`. FAULT_TOO_LARGE past
 * TOKEN_RUN_SPANS_MAX. */
int token_run_add_media(struct token_run *run, struct media_span span, struct fault *fault);
/* Makes `run`, which is empty or a prefix of `from`, equal to the first `count` cells of that. */
void token_run_extend(struct token_run *run, const struct token_run *from, int32_t count);
void token_run_truncate(struct token_run *run, int32_t count);

/* The last place up to `count` that is not inside a span. Only there can a state be cut. */
int32_t token_run_edge(const struct token_run *run, int32_t count);
/* Where the text after its last span begins. */
int32_t token_run_text_start(const struct token_run *run);
/* The position of a cell. Beyond the run's end, it is as if text followed. */
llama_pos token_run_position_at(const struct token_run *run, int32_t index);
/* Of the first `count` cells, the spans that begin among them, and the namespace. */
uint64_t token_run_hash(const struct token_run *run, int32_t count);

/* How many cells, up to `most`, the two begin with alike. That is never inside a span. */
int32_t token_run_common_prefix(const struct token_run *a, const struct token_run *b, int32_t most);
/* Its two halves, for a run that is read in pieces. The second takes the result of the first, and
 * neither reads the tokens of `b` nor trusts its spans. */
int32_t token_run_equal_tokens(const llama_token *a, const llama_token *b, int32_t most);
int32_t token_run_equal_media(const struct token_run *a, const struct token_run *b,
                              int32_t equal_tokens);

/* Adds `count` cells from `first` on to a batch, the last `outputs` of them with outputs. They may
 * begin or end inside a span, and may include tokens that are stored beyond the run's end. */
void token_run_feed(const struct token_run *run, int32_t first, int32_t count, int32_t outputs,
                    struct batch *batch, llama_seq_id sequence);

#endif
