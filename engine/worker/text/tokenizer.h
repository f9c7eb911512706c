/* Tokenizes a prompt as libllama would, but in pieces of bounded size, and with the control
 * tokens inside literal spans left as text. */
#ifndef ENGINE_WORKER_TEXT_TOKENIZER_H
#define ENGINE_WORKER_TEXT_TOKENIZER_H

#include "engine/protocol/job.h"
#include "engine/worker/text/vocab.h"

enum {
    /* Long text is tokenized in pieces of this size, which bounds the working memory. */
    TOKENIZER_PIECE_BYTES = 16 << 10,
};

/* A token, and where in the text it starts. */
struct token_place {
    uint32_t index, offset_bytes;
};

/* Where tokens go. The caller sets the fields down to `data` and zeroes the rest. */
struct token_sink {
    struct buf *tokens;
    int64_t keep_from;  /* so many tokens at the start are only counted */
    struct buf *places; /* NULL, or gets a token_place at each end of each piece of plain text */
    int64_t keep_max;   /* tokens past this many are only counted */
    int64_t count_max;  /* past this many, the rest of a text is estimated from its length */
    bool (*cancelled)(void *data); /* NULL, or asked between pieces */
    /* Needed if the prompt has media: adds the cells of one. */
    int (*add_media)(void *data, const struct engine_media *media, struct token_sink *sink,
                     struct fault *fault);
    void *data;

    int64_t count;
    bool estimated;
    bool cut; /* a part of the prompt was left out */
    llama_token last;
};

/* Ignores LLAMA_TOKEN_NULL. */
void tokenizer_put(struct token_sink *sink, llama_token token);
/* Adds the cells of a media span. */
void tokenizer_put_rows(struct token_sink *sink, int32_t count);

/* Adds the prompt's text, media and tokens, and nothing around it. */
int tokenizer_add_text(const struct vocab *vocab, const struct engine_prompt *prompt,
                       struct token_sink *sink, struct fault *fault);

/* Where the token at `index` starts in the text that gave `tokens` and `places`. Between two places
 * it goes by the tokens' own bytes, which a vocabulary that normalizes makes a little inexact. */
uint32_t tokenizer_offset_bytes(const struct vocab *vocab, const llama_token *tokens,
                                const struct buf *places, int32_t index);
/* The token of the first of `places` at or after that offset, or 0. */
int32_t tokenizer_next_place(const struct buf *places, uint32_t offset_bytes);

/* Adds the text between the model's opening and closing tokens, as its frame says and unless it has
 * them. *out_opened says whether the first token was added. */
int tokenizer_add_framed(const struct vocab *vocab, const struct engine_prompt *prompt,
                         struct token_sink *sink, bool *out_opened, struct fault *fault);

#endif
