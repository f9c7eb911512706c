#include "engine/worker/text/vocab.h"

#include <stdlib.h>
#include <string.h>

#include "engine/worker/llama/guard.h"

static bool has_text(const struct lexicon *lexicon)
{
    return llama_vocab_type(lexicon->vocab) != LLAMA_VOCAB_TYPE_NONE;
}

bool lexicon_is_control(const struct lexicon *lexicon, llama_token token)
{
    return has_text(lexicon) && llama_vocab_get_attr(lexicon->vocab, token) &
                                    (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN);
}

static void add_piece(struct lexicon *lexicon, llama_token token)
{
    int32_t size_bytes = -llama_token_to_piece(lexicon->vocab, token, NULL, 0, 0, true);
    char *room = size_bytes > 0 ? buf_reserve(&lexicon->pieces, (size_t)size_bytes) : NULL;
    if (room) {
        llama_token_to_piece(lexicon->vocab, token, room, size_bytes, 0, true);
        buf_commit(&lexicon->pieces, (size_t)size_bytes);
    }
    lexicon->piece_starts[token + 1] = (uint32_t)lexicon->pieces.size_bytes;
}

static int by_text(const void *left, const void *right)
{
    const struct control_token *a = left, *b = right;
    return strcmp(a->text, b->text);
}

static void list_tokens(void *data)
{
    struct lexicon *lexicon = data;
    for (llama_token token = 0; token < lexicon->token_count; token++) {
        add_piece(lexicon, token);
        if (llama_vocab_is_eog(lexicon->vocab, token))
            lexicon->endings[lexicon->ending_count++] = token;
        const char *text = llama_vocab_get_text(lexicon->vocab, token);
        if (*text && lexicon_is_control(lexicon, token)) {
            lexicon->controls[lexicon->control_count++] = (struct control_token){text, token};
            lexicon->starts_control[(uint8_t)*text] = true;
        }
    }
    qsort(lexicon->controls, lexicon->control_count, sizeof *lexicon->controls, by_text);
}

/* Each kind of vocabulary has its own rule, so libllama is asked what it puts around no text. */
static void find_frame(struct lexicon *lexicon)
{
    llama_token tokens[2];
    int32_t count = llama_tokenize(lexicon->vocab, "", 0, tokens, 2, true, false);
    bool opens = count == 2 || (count == 1 && llama_vocab_get_add_bos(lexicon->vocab));
    if (opens)
        lexicon->opening = tokens[0];
    if (count > opens)
        lexicon->closing = tokens[count - 1];
}

static bool adds_space(const struct lexicon *lexicon)
{
    llama_token tokens[8];
    int32_t count = 0;
    struct fault ignored;
    guard_tokenize(lexicon->vocab, "a", 1, tokens, COUNT_OF(tokens), false, &count, &ignored);
    struct piece first = count > 0 ? lexicon_piece(lexicon, tokens[0], false) : (struct piece){0};
    return first.size_bytes && first.bytes[0] == ' ';
}

int lexicon_init(struct lexicon *lexicon, const struct llama_vocab *vocab, struct fault *fault)
{
    size_t count = (size_t)llama_vocab_n_tokens(vocab);
    *lexicon = (struct lexicon){
        .vocab = vocab,
        .token_count = (int32_t)count,
        .opening = LLAMA_TOKEN_NULL,
        .closing = LLAMA_TOKEN_NULL,
        .endings = calloc(count + 1, sizeof *lexicon->endings),
        .controls = calloc(count + 1, sizeof *lexicon->controls),
        .piece_starts = calloc(count + 1, sizeof *lexicon->piece_starts),
    };
    if (!lexicon->endings || !lexicon->controls || !lexicon->piece_starts)
        return fault_no_memory(fault);
    if (!has_text(lexicon))
        return 0;
    if (guard_run(list_tokens, lexicon, fault))
        return -1;
    if (lexicon->pieces.failed)
        return fault_no_memory(fault);
    find_frame(lexicon);
    lexicon->adds_space = adds_space(lexicon);
    return 0;
}

void lexicon_free(struct lexicon *lexicon)
{
    free(lexicon->endings);
    free(lexicon->controls);
    free(lexicon->piece_starts);
    buf_free(&lexicon->pieces);
}

struct piece lexicon_piece(const struct lexicon *lexicon, llama_token token, bool show_control)
{
    if (!show_control && lexicon_is_control(lexicon, token))
        return (struct piece){"", 0};
    const uint32_t *start = &lexicon->piece_starts[token];
    return (struct piece){buf_text(&lexicon->pieces) + start[0], start[1] - start[0]};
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

const struct control_token *lexicon_control_at(const struct lexicon *lexicon, const char *text,
                                               size_t size_bytes)
{
    if (!size_bytes || !lexicon->starts_control[(uint8_t)*text])
        return NULL;
    const struct control_token *found = NULL;
    size_t low = 0, high = lexicon->control_count;
    for (size_t depth = 0; depth < size_bytes && text[depth] && low < high; depth++) {
        unsigned byte = (uint8_t)text[depth];
        low = first_from(lexicon->controls, low, high, depth, byte);
        high = first_from(lexicon->controls, low, high, depth, byte + 1);
        if (low < high && !lexicon->controls[low].text[depth + 1])
            found = &lexicon->controls[low];
    }
    return found;
}
