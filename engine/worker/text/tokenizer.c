#include "engine/worker/text/tokenizer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/worker/llama/guard.h"
#include "engine/worker/text/token_run.h"

enum {
    OVERLAP_BYTES = 256, /* the text on each side of a cut that may influence it */
    CUT_SEARCH_BYTES = TOKENIZER_PIECE_BYTES / 4,
    CUT_TRIES = 160, /* more than the bytes of any usual token */
    TOKENS_PER_BYTE_MAX = 4,
    NEAR_TOKENS_MAX = 2 * OVERLAP_BYTES * TOKENS_PER_BYTE_MAX + 32,
    PIECE_TOKENS_MAX = (TOKENIZER_PIECE_BYTES + 1) * TOKENS_PER_BYTE_MAX,
};

struct pass {
    const struct vocab *vocab;
    const struct engine_prompt *prompt;
    struct token_sink *sink;
    struct fault *fault;
    size_t next_literal;
    size_t done_bytes;
    int64_t first_count;
    llama_token *scratch; /* PIECE_TOKENS_MAX */
};

/* A piece ends at `at`. The next starts earlier, at `restart`, and drops the tokens up to `at`:
 * so whatever a vocabulary does to the start of a text happens to tokens that are dropped. */
struct cut {
    size_t at, restart;
    int32_t repeated_tokens;
};

static void put_cell(struct token_sink *sink, llama_token token)
{
    if (sink->count >= sink->keep_from && sink->count < sink->keep_max)
        buf_add(sink->tokens, &token, sizeof token);
    sink->count++;
    sink->last = token;
}

void tokenizer_put(struct token_sink *sink, llama_token token)
{
    if (token != LLAMA_TOKEN_NULL)
        put_cell(sink, token);
}

void tokenizer_put_rows(struct token_sink *sink, int32_t count)
{
    while (count-- > 0)
        put_cell(sink, TOKEN_RUN_MEDIA);
}

static void note_place(struct token_sink *sink, size_t offset_bytes)
{
    struct token_place place = {(uint32_t)sink->count, (uint32_t)offset_bytes};
    if (sink->places && sink->count <= sink->keep_max)
        buf_add(sink->places, &place, sizeof place);
}

/* The count, or -1. */
static int32_t tokenize(struct pass *pass, size_t start, size_t end, llama_token *out,
                        int32_t capacity)
{
    int32_t count = 0;
    if (guard_tokenize(pass->vocab->llama, pass->prompt->text + start, (int32_t)(end - start), out,
                       capacity, false, &count, pass->fault) ||
        count < 0)
        return fault_invalid(pass->fault, "prompt", "the model's vocabulary cannot hold this text");
    return count;
}

static size_t character_start(const char *text, size_t at)
{
    for (int i = 0; i < 3 && ((uint8_t)text[at] & 0xC0) == 0x80; i++)
        at--;
    return at;
}

/* Whether the text after `at` leaves the tokens before it as they are. */
static bool try_cut(struct pass *pass, size_t at, struct cut *out)
{
    const char *text = pass->prompt->text;
    size_t restart = character_start(text, at - OVERLAP_BYTES);
    llama_token *before = pass->scratch, *across = pass->scratch + NEAR_TOKENS_MAX;
    int32_t count = tokenize(pass, restart, at, before, NEAR_TOKENS_MAX);
    size_t end = character_start(text, at + OVERLAP_BYTES);
    if (count < 0 || tokenize(pass, restart, end, across, NEAR_TOKENS_MAX) < count ||
        memcmp(before, across, (size_t)count * sizeof *before) != 0)
        return false;
    *out = (struct cut){at, restart, count};
    return true;
}

/* Prefers the end of a word, where no tokenizer looks further back. */
static struct cut find_cut(struct pass *pass, size_t start)
{
    const char *text = pass->prompt->text;
    size_t latest = character_start(text, start + TOKENIZER_PIECE_BYTES - OVERLAP_BYTES - 1);
    struct cut cut = {latest, latest, 0};
    for (int anywhere = 0; anywhere <= 1; anywhere++) {
        int tries = 0;
        for (size_t at = latest; tries < CUT_TRIES && latest - at < CUT_SEARCH_BYTES;
             at = character_start(text, at - 1)) {
            if (!anywhere && (!isspace((uint8_t)text[at]) || isspace((uint8_t)text[at - 1])))
                continue;
            if (try_cut(pass, at, &cut))
                return cut;
            tries++;
        }
    }
    return cut;
}

/* Adds text that has no control token. */
static int add_plain(struct pass *pass, size_t start, size_t end)
{
    struct token_sink *sink = pass->sink;
    int32_t repeated_tokens = 0;
    if (start < end)
        note_place(sink, start);
    while (start < end && sink->count <= sink->count_max) {
        if (sink->cancelled && sink->cancelled(sink->data))
            return fault_set(pass->fault, FAULT_CANCELLED, "the caller left");
        struct cut cut = {end, end, 0};
        if (end - start > TOKENIZER_PIECE_BYTES)
            cut = find_cut(pass, start);
        int32_t count = tokenize(pass, start, cut.at, pass->scratch, PIECE_TOKENS_MAX);
        if (count < 0)
            return -1;
        for (int32_t i = repeated_tokens; i < count; i++)
            tokenizer_put(sink, pass->scratch[i]);
        note_place(sink, cut.at);
        pass->done_bytes = cut.at;
        start = cut.restart;
        repeated_tokens = cut.repeated_tokens;
    }
    return 0;
}

/* The control token from `at` to at most `end`, unless it touches a literal. `at` never decreases
 * between calls. */
static const struct control_token *control_at(struct pass *pass, size_t at, size_t end)
{
    const struct engine_prompt *prompt = pass->prompt;
    if (prompt->plain)
        return NULL;
    for (; pass->next_literal < prompt->literal_count; pass->next_literal++) {
        struct text_span span = prompt->literals[pass->next_literal];
        if (span.end_bytes > at && span.end_bytes > span.start_bytes) {
            end = MIN(end, MAX(at, span.start_bytes));
            break;
        }
    }
    return vocab_control_at(pass->vocab, prompt->text + at, end - at);
}

/* Adds the text from `start` to `size_bytes`. */
static int add_stretch(struct pass *pass, size_t start, size_t size_bytes)
{
    const char *text = pass->prompt->text;
    size_t at = start;
    while (at < size_bytes) {
        const struct control_token *control = control_at(pass, at, size_bytes);
        if (!control) {
            at++;
            continue;
        }
        unsigned attributes = llama_vocab_get_attr(pass->vocab->llama, control->token);
        size_t end = at;
        while (attributes & LLAMA_TOKEN_ATTR_LSTRIP && end > start &&
               isspace((uint8_t)text[end - 1]))
            end--;
        if (add_plain(pass, start, end))
            return -1;
        if (pass->sink->count > pass->sink->count_max)
            return 0;
        tokenizer_put(pass->sink, control->token);
        at += strlen(control->text);
        while (attributes & LLAMA_TOKEN_ATTR_RSTRIP && at < size_bytes &&
               isspace((uint8_t)text[at]))
            at++;
        pass->done_bytes = start = at;
    }
    return add_plain(pass, start, size_bytes);
}

static int add_mixed(struct pass *pass)
{
    const struct engine_prompt *prompt = pass->prompt;
    size_t start = 0;
    for (size_t i = 0; i < prompt->token_count; i++) {
        if (add_stretch(pass, start, prompt->token_places[i]))
            return -1;
        tokenizer_put(pass->sink, prompt->tokens[i]);
        start = prompt->token_places[i];
    }
    return add_stretch(pass, start, prompt->text_bytes);
}

static int add_all(struct pass *pass)
{
    const struct engine_prompt *prompt = pass->prompt;
    struct token_sink *sink = pass->sink;
    size_t start = 0;
    for (size_t i = 0; i < prompt->media_count; i++) {
        const struct engine_media *media = &prompt->media[i];
        if (add_stretch(pass, start, media->mark.start_bytes))
            return -1;
        if (sink->count > sink->count_max)
            return 0;
        if (sink->add_media(sink->data, media, sink, pass->fault))
            return -1;
        pass->done_bytes = start = media->mark.end_bytes;
    }
    return add_stretch(pass, start, prompt->text_bytes);
}

static void estimate_rest(const struct pass *pass)
{
    struct token_sink *sink = pass->sink;
    int64_t left_bytes = (int64_t)(pass->prompt->text_bytes - pass->done_bytes);
    if (!left_bytes)
        return;
    sink->estimated = true;
    if (pass->done_bytes)
        sink->count += (sink->count - pass->first_count) * left_bytes / (int64_t)pass->done_bytes;
}

int tokenizer_add_text(const struct vocab *vocab, const struct engine_prompt *prompt,
                       struct token_sink *sink, struct fault *fault)
{
    if (llama_vocab_type(vocab->llama) == LLAMA_VOCAB_TYPE_NONE)
        return fault_invalid(fault, "prompt", "the model has no vocabulary: send token ids");
    struct pass pass = {
        .vocab = vocab,
        .prompt = prompt,
        .sink = sink,
        .fault = fault,
        .first_count = sink->count,
        .scratch = malloc(PIECE_TOKENS_MAX * sizeof *pass.scratch),
    };
    if (!pass.scratch)
        return fault_no_memory(fault);
    int result = prompt->token_count ? add_mixed(&pass) : add_all(&pass);
    free(pass.scratch);
    if (!result)
        estimate_rest(&pass);
    return result;
}

uint32_t tokenizer_offset_bytes(const struct vocab *vocab, const llama_token *tokens,
                                const struct buf *places, int32_t index)
{
    const struct token_place *all = (const void *)places->data;
    size_t count = places->size_bytes / sizeof *all, next = 0;
    while (next < count && all[next].index <= (uint32_t)index)
        next++;
    if (!next)
        return 0;
    struct token_place from = all[next - 1];
    size_t offset_bytes = from.offset_bytes;
    for (uint32_t i = from.index; i < (uint32_t)index && tokens[i] != TOKEN_RUN_MEDIA; i++)
        offset_bytes += vocab_piece(vocab, tokens[i], true).size_bytes;
    if (vocab->adds_space && offset_bytes > from.offset_bytes)
        offset_bytes--;
    return (uint32_t)MIN(offset_bytes, next < count ? all[next].offset_bytes : UINT32_MAX);
}

int32_t tokenizer_next_place(const struct buf *places, uint32_t offset_bytes)
{
    const struct token_place *all = (const void *)places->data;
    for (size_t i = 0; i < places->size_bytes / sizeof *all; i++)
        if (all[i].offset_bytes >= offset_bytes)
            return (int32_t)all[i].index;
    return 0;
}

int tokenizer_add_framed(const struct vocab *vocab, const struct engine_prompt *prompt,
                         struct token_sink *sink, bool *out_opened, struct fault *fault)
{
    const struct control_token *first =
        control_at(&(struct pass){.vocab = vocab, .prompt = prompt}, 0, prompt->text_bytes);
    *out_opened = prompt->frame != ENGINE_FRAME_NONE && vocab->opening != LLAMA_TOKEN_NULL &&
                  !(first && first->token == vocab->opening);
    if (*out_opened)
        tokenizer_put(sink, vocab->opening);
    int64_t count = sink->count;
    if ((prompt->text_bytes || prompt->token_count) &&
        tokenizer_add_text(vocab, prompt, sink, fault))
        return -1;
    if (prompt->frame == ENGINE_FRAME_BOTH &&
        (sink->count == count || sink->last != vocab->closing))
        tokenizer_put(sink, vocab->closing);
    return 0;
}
