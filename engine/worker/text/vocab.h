/* What the loop needs to know about a vocabulary, worked out once. Any thread may read it. */
#ifndef ENGINE_WORKER_TEXT_VOCAB_H
#define ENGINE_WORKER_TEXT_VOCAB_H

#include <llama.h>

#include "base/buf.h"
#include "base/fault.h"

struct token_piece {
    const char *bytes;
    size_t size_bytes;
};

struct control_token {
    const char *text;
    llama_token token;
};

struct vocab {
    const struct llama_vocab *llama;
    int32_t token_count;
    llama_token opening, closing; /* what the model wants around a text, or LLAMA_TOKEN_NULL */
    bool adds_space;              /* tokenizing puts a space before the text */
    llama_token *endings;         /* the tokens that end a turn */
    size_t ending_count;

    struct control_token *controls; /* sorted by text */
    size_t control_count;
    bool starts_control[256];
    struct buf pieces;
    uint32_t *piece_starts;
};

/* Call vocab_free after a failure too. */
int vocab_init(struct vocab *vocab, const struct llama_vocab *llama, struct fault *fault);
void vocab_free(struct vocab *vocab);

bool vocab_is_control(const struct vocab *vocab, llama_token token);
/* A token's bytes; those of a control token only if `show_control`. */
struct token_piece vocab_piece(const struct vocab *vocab, llama_token token, bool show_control);
/* The longest control token that `text` starts with, or NULL. */
const struct control_token *vocab_control_at(const struct vocab *vocab, const char *text,
                                             size_t size_bytes);

#endif
