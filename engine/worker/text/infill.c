#include "engine/worker/text/infill.h"

#include <string.h>

/* The layout and its fixed words are llama-server's, for which editors' plug-ins are tuned. */
static const char PROJECT_LINE[] = "myproject\n";
static const char OWN_NAME_LINE[] = "filename\n";
static const char UNNAMED_FILE[] = "\n\n--- snippet ---\n\n";

enum {
    MARK_TOKENS = 3,
    SUFFIX_SHARE = 4, /* when both are cut, the suffix gets one part in so many */
    /* The prefix is cut in steps of this part of its room, so that its start, and with it the
     * cache, outlasts many keystrokes. */
    CUT_STEPS = 8,
};

struct layout {
    const struct vocab *vocab;
    const struct engine_prompt *prompt;
    struct fault *fault;
    llama_token repository, separator;
    size_t first_file;
    int64_t dropped_tokens; /* from the start of the prefix */
    int64_t suffix_tokens;  /* the most that are kept */
};

static int add_text(const struct layout *layout, const char *text, struct token_sink *sink)
{
    struct engine_prompt plain = {.text = text, .text_bytes = strlen(text), .plain = true};
    return tokenizer_add_text(layout->vocab, &plain, sink, layout->fault);
}

static int add_file(const struct layout *layout, size_t index, struct token_sink *sink)
{
    const struct engine_source_file *file = &layout->prompt->files[index];
    bool named = layout->separator != LLAMA_TOKEN_NULL;
    struct buf head = {0};
    buf_printf(&head, named ? "%s\n" : "%s", named ? file->name : UNNAMED_FILE);
    tokenizer_put(sink, layout->separator);
    int result = head.failed ? fault_no_memory(layout->fault) : add_text(layout, head.data, sink);
    buf_free(&head);
    return result ? -1 : add_text(layout, file->text, sink);
}

/* All that stands before the prefix's mark. */
static int add_head(const struct layout *layout, struct token_sink *sink)
{
    tokenizer_put(sink, layout->vocab->opening);
    if (!layout->prompt->in_project)
        return 0;
    tokenizer_put(sink, layout->repository);
    if (layout->repository != LLAMA_TOKEN_NULL && add_text(layout, PROJECT_LINE, sink))
        return -1;
    for (size_t i = layout->first_file; i < layout->prompt->file_count; i++)
        if (add_file(layout, i, sink))
            return -1;
    tokenizer_put(sink, layout->separator);
    return layout->separator == LLAMA_TOKEN_NULL ? 0 : add_text(layout, OWN_NAME_LINE, sink);
}

static struct token_sink counter_like(const struct token_sink *sink)
{
    return (struct token_sink){
        .count_max = INT64_MAX, .cancelled = sink->cancelled, .data = sink->data};
}

/* Adds at most `most` of the text's tokens, after its `first` ones. */
static int add_some(const struct layout *layout, const char *text, int64_t first, int64_t most,
                    struct token_sink *sink)
{
    if (!first && most == INT64_MAX)
        return add_text(layout, text, sink);
    struct token_sink some = counter_like(sink);
    some.tokens = sink->tokens;
    some.keep_from = first;
    some.keep_max = first + MIN(most, sink->keep_max - sink->count);
    if (add_text(layout, text, &some))
        return -1;
    sink->count += MIN(some.count - first, most);
    return 0;
}

static int fit(struct layout *layout, int64_t room_tokens, struct token_sink *sink)
{
    struct token_sink head = counter_like(sink), prefix = head, suffix = head, files = head;
    layout->first_file = layout->prompt->file_count;
    if (add_head(layout, &head) || add_text(layout, layout->prompt->text, &prefix) ||
        add_text(layout, layout->prompt->suffix, &suffix))
        return -1;
    int64_t room = MAX(room_tokens - head.count - MARK_TOKENS, 0);
    for (; layout->first_file > 0; layout->first_file--) {
        if (add_file(layout, layout->first_file - 1, &files))
            return -1;
        if (prefix.count + suffix.count + files.count > room)
            break;
    }
    sink->cut = layout->first_file > 0 || prefix.count + suffix.count > room;
    if (prefix.count + suffix.count <= room)
        return 0;
    layout->suffix_tokens = MIN(suffix.count, MAX(room / SUFFIX_SHARE, room - prefix.count));
    int64_t excess = prefix.count + layout->suffix_tokens - room, step = room / CUT_STEPS + 1;
    layout->dropped_tokens = MIN((excess + step - 1) / step * step, prefix.count);
    return 0;
}

int infill_add(const struct vocab *vocab, const struct engine_prompt *prompt, int64_t room_tokens,
               struct token_sink *sink, struct fault *fault)
{
    struct layout layout = {.vocab = vocab,
                            .prompt = prompt,
                            .fault = fault,
                            .repository = llama_vocab_fim_rep(vocab->llama),
                            .separator = llama_vocab_fim_sep(vocab->llama),
                            .suffix_tokens = INT64_MAX};
    if ((room_tokens != INT64_MAX && fit(&layout, room_tokens, sink)) || add_head(&layout, sink))
        return -1;
    tokenizer_put(sink, llama_vocab_fim_pre(vocab->llama));
    if (add_some(&layout, prompt->text, layout.dropped_tokens, INT64_MAX, sink))
        return -1;
    tokenizer_put(sink, llama_vocab_fim_suf(vocab->llama));
    if (add_some(&layout, prompt->suffix, 0, layout.suffix_tokens, sink))
        return -1;
    tokenizer_put(sink, llama_vocab_fim_mid(vocab->llama));
    return 0;
}
