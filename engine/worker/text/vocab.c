#include "engine/worker/text/vocab.h"

#include <stdlib.h>
#include <string.h>

#include "engine/worker/llama/guard.h"

static bool has_text(const struct vocab *vocab)
{
    return llama_vocab_type(vocab->llama) != LLAMA_VOCAB_TYPE_NONE;
}

bool vocab_is_control(const struct vocab *vocab, llama_token token)
{
    return has_text(vocab) && llama_vocab_get_attr(vocab->llama, token) &
                                  (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN);
}

static void add_piece(struct vocab *vocab, llama_token token)
{
    int32_t size_bytes = -llama_token_to_piece(vocab->llama, token, NULL, 0, 0, true);
    char *room = size_bytes > 0 ? buf_reserve(&vocab->pieces, (size_t)size_bytes) : NULL;
    if (room) {
        llama_token_to_piece(vocab->llama, token, room, size_bytes, 0, true);
        buf_commit(&vocab->pieces, (size_t)size_bytes);
    }
    vocab->piece_starts[token + 1] = (uint32_t)vocab->pieces.size_bytes;
}

static int by_text(const void *left, const void *right)
{
    const struct control_token *a = left, *b = right;
    return strcmp(a->text, b->text);
}

static void list_tokens(void *data)
{
    struct vocab *vocab = data;
    for (llama_token token = 0; token < vocab->token_count; token++) {
        add_piece(vocab, token);
        if (llama_vocab_is_eog(vocab->llama, token))
            vocab->endings[vocab->ending_count++] = token;
        const char *text = llama_vocab_get_text(vocab->llama, token);
        if (*text && vocab_is_control(vocab, token)) {
            vocab->controls[vocab->control_count++] = (struct control_token){text, token};
            vocab->starts_control[(uint8_t)*text] = true;
        }
    }
    qsort(vocab->controls, vocab->control_count, sizeof *vocab->controls, by_text);
}

/* Each kind of vocabulary has its own rule, so libllama is asked what it puts around no text. */
static void find_frame(struct vocab *vocab)
{
    llama_token tokens[2];
    int32_t count = llama_tokenize(vocab->llama, "", 0, tokens, 2, true, false);
    bool opens = count == 2 || (count == 1 && llama_vocab_get_add_bos(vocab->llama));
    if (opens)
        vocab->opening = tokens[0];
    if (count > opens)
        vocab->closing = tokens[count - 1];
}

static bool adds_space(const struct vocab *vocab)
{
    llama_token tokens[8];
    int32_t count = 0;
    struct fault ignored;
    guard_tokenize(vocab->llama, "a", 1, tokens, COUNT_OF(tokens), false, &count, &ignored);
    struct token_piece first =
        count > 0 ? vocab_piece(vocab, tokens[0], false) : (struct token_piece){0};
    return first.size_bytes && first.bytes[0] == ' ';
}

int vocab_init(struct vocab *vocab, const struct llama_vocab *llama, struct fault *fault)
{
    size_t count = (size_t)llama_vocab_n_tokens(llama);
    *vocab = (struct vocab){
        .llama = llama,
        .token_count = (int32_t)count,
        .opening = LLAMA_TOKEN_NULL,
        .closing = LLAMA_TOKEN_NULL,
        .endings = calloc(count + 1, sizeof *vocab->endings),
        .controls = calloc(count + 1, sizeof *vocab->controls),
        .piece_starts = calloc(count + 1, sizeof *vocab->piece_starts),
    };
    if (!vocab->endings || !vocab->controls || !vocab->piece_starts)
        return fault_no_memory(fault);
    if (!has_text(vocab))
        return 0;
    if (guard_run(list_tokens, vocab, fault))
        return -1;
    if (vocab->pieces.failed)
        return fault_no_memory(fault);
    find_frame(vocab);
    vocab->adds_space = adds_space(vocab);
    return 0;
}

void vocab_free(struct vocab *vocab)
{
    free(vocab->endings);
    free(vocab->controls);
    free(vocab->piece_starts);
    buf_free(&vocab->pieces);
}

struct token_piece vocab_piece(const struct vocab *vocab, llama_token token, bool show_control)
{
    if (!show_control && vocab_is_control(vocab, token))
        return (struct token_piece){"", 0};
    const uint32_t *start = &vocab->piece_starts[token];
    return (struct token_piece){buf_text(&vocab->pieces) + start[0], start[1] - start[0]};
}

/* The first of controls[low, high) whose byte at `depth` is at least `byte`. */
static size_t first_from(const struct control_token *controls, size_t low, size_t high,
                         size_t depth, unsigned byte)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uint8_t)controls[middle].text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct control_token *vocab_control_at(const struct vocab *vocab, const char *text,
                                             size_t size_bytes)
{
    if (!size_bytes || !vocab->starts_control[(uint8_t)*text])
        return NULL;
    const struct control_token *found = NULL;
    size_t low = 0, high = vocab->control_count;
    for (size_t depth = 0; depth < size_bytes && text[depth] && low < high; depth++) {
        unsigned byte = (uint8_t)text[depth];
        low = first_from(vocab->controls, low, high, depth, byte);
        high = first_from(vocab->controls, low, high, depth, byte + 1);
        if (low < high && !vocab->controls[low].text[depth + 1])
            found = &vocab->controls[low];
    }
    return found;
}
