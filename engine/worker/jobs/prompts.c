#include "engine/worker/jobs/prompts.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/worker/text/infill.h"

enum {
    COUNTED_EXCESS_TOKENS = 1 << 17, /* how far past the context a refusal's count is exact */
    PAIR_MAX_BYTES = 4 << 20,
    PAIR_LITERALS_MAX = 8,
    /* A prompt that is cut leaves the answer this many tokens, or this part of a small context. */
    ANSWER_ROOM_TOKENS = 1024,
    ANSWER_SHARE = 4,
};

struct prompt_reader {
    struct job *job;
    const struct engine_job *request;
    const struct job_rules *rules;
    const char *param;
    struct token_sink sink;
    struct fault *fault;
};

static int add_bare(struct prompt_reader *reading, const struct engine_prompt *prompt)
{
    const struct vocab *vocab = reading->rules->vocab;
    if (prompt->text)
        return tokenizer_add_text(vocab, prompt, &reading->sink, reading->fault);
    for (size_t i = 0; i < prompt->token_count; i++)
        tokenizer_put(&reading->sink, prompt->tokens[i]);
    return 0;
}

/* Adds the first `most_tokens` of it, and reads little further. */
static int add_start(struct prompt_reader *reading, const struct engine_prompt *prompt,
                     int64_t most_tokens)
{
    struct token_sink *sink = &reading->sink;
    const struct token_sink before = *sink;
    int64_t end = sink->count + most_tokens;
    sink->keep_max = MIN(sink->keep_max, end);
    sink->count_max = MIN(sink->count_max, end);
    int result = add_bare(reading, prompt);
    sink->count = MIN(sink->count, end);
    sink->keep_max = before.keep_max;
    sink->count_max = before.count_max;
    return result;
}

static const char *const PAIR_MARKS[] = {"{query}", "{document}"};

/* Fills the marks of a reranker's own template. */
static int add_templated_pair(struct prompt_reader *reading, const char *template,
                              const struct engine_prompt *const pair[2])
{
    if (pair[0]->text_bytes + pair[1]->text_bytes > PAIR_MAX_BYTES)
        return fault_set(reading->fault, FAULT_TOO_LARGE,
                         "a query and a document pass the limit of %s",
                         size_format(PAIR_MAX_BYTES).text);
    struct buf text = {0};
    struct text_span literals[PAIR_LITERALS_MAX];
    size_t count = 0;
    while (*template) {
        size_t i = 0;
        while (i < 2 && !text_starts_with(template, PAIR_MARKS[i]))
            i++;
        if (i == 2 || count == PAIR_LITERALS_MAX) {
            buf_putc(&text, *template ++);
            continue;
        }
        literals[count].start_bytes = (uint32_t)text.size_bytes;
        buf_add(&text, pair[i]->text, pair[i]->text_bytes);
        literals[count++].end_bytes = (uint32_t)text.size_bytes;
        template += strlen(PAIR_MARKS[i]);
    }
    struct engine_prompt whole = {.text = buf_text(&text),
                                  .text_bytes = text.size_bytes,
                                  .literals = literals,
                                  .literal_count = count};
    int result = text.failed ? fault_no_memory(reading->fault) : add_bare(reading, &whole);
    buf_free(&text);
    return result;
}

/* The same in pieces, so that the template's end stays, which is what asks for the score. */
static int add_templated_starts(struct prompt_reader *reading, const char *template,
                                const struct engine_prompt *const pair[2], const int64_t kept[2])
{
    while (*template) {
        const char *query = strstr(template, PAIR_MARKS[0]);
        const char *document = strstr(template, PAIR_MARKS[1]);
        size_t i = !query || (document && document < query);
        const char *mark = i ? document : query;
        struct engine_prompt words = {
            .text = template, .text_bytes = mark ? (size_t)(mark - template) : strlen(template)};
        if (add_bare(reading, &words) || (mark && add_start(reading, pair[i], kept[i])))
            return -1;
        template += words.text_bytes + (mark ? strlen(PAIR_MARKS[i]) : 0);
    }
    return 0;
}

/* `kept` is NULL, or how many tokens of the query and of the document to take. */
static int add_pair(struct prompt_reader *reading, const struct engine_prompt *document,
                    const int64_t kept[2])
{
    const struct vocab *vocab = reading->rules->vocab;
    const struct engine_prompt *query = &reading->request->prompts[0];
    const struct engine_prompt *const pair[] = {query, document};
    const char *template = llama_model_chat_template(reading->rules->model, "rerank");
    if (template && query->text && document->text)
        return kept ? add_templated_starts(reading, template, pair, kept)
                    : add_templated_pair(reading, template, pair);
    tokenizer_put(&reading->sink, vocab->opening);
    if (add_start(reading, query, kept ? kept[0] : INT32_MAX))
        return -1;
    tokenizer_put(&reading->sink, vocab->closing);
    /* WordPiece closes a text with its separator. */
    if (llama_vocab_get_add_sep(vocab->llama) &&
        llama_vocab_type(vocab->llama) != LLAMA_VOCAB_TYPE_WPM)
        tokenizer_put(&reading->sink, llama_vocab_sep(vocab->llama));
    if (add_start(reading, document, kept ? kept[1] : INT32_MAX))
        return -1;
    tokenizer_put(&reading->sink, vocab->closing);
    return 0;
}

static int add_infill(struct prompt_reader *reading, const struct engine_prompt *prompt)
{
    int64_t room_tokens = INT64_MAX;
    if (prompt->may_be_cut && reading->request->task == ENGINE_TASK_GENERATE) {
        int32_t context = reading->rules->sequence_tokens;
        /* Not by max_tokens: an editor warms the cache with a request for no tokens. */
        room_tokens = context - MIN(context / ANSWER_SHARE + 1, ANSWER_ROOM_TOKENS);
    }
    int result =
        infill_add(reading->rules->vocab, prompt, room_tokens, &reading->sink, reading->fault);
    reading->job->fills_gap = true;
    reading->job->prompt_was_cut |= reading->sink.cut;
    return result;
}

static int add_prompt(struct prompt_reader *reading, size_t index, struct job_prompt *out)
{
    const struct engine_prompt *prompt = &reading->request->prompts[index];
    if (reading->request->task == ENGINE_TASK_RERANK)
        return add_pair(reading, prompt + 1, NULL);
    out->from_text = prompt->text != NULL;
    if (!prompt->text)
        return add_bare(reading, prompt);
    if (prompt->suffix)
        return add_infill(reading, prompt);
    return tokenizer_add_framed(reading->rules->vocab, prompt, &reading->sink, &out->opened,
                                reading->fault);
}

/* Takes back what has been added of this prompt, and returns how many tokens that was. */
static int64_t take_back(struct prompt_reader *reading)
{
    struct token_sink *sink = &reading->sink;
    int64_t count = sink->count;
    buf_truncate(sink->tokens, (size_t)reading->job->token_count * sizeof(llama_token));
    sink->count = 0;
    return count;
}

/* The longer of the two gives way first, as in the tokenizers that rerankers were trained with. */
static int add_truncated_pair(struct prompt_reader *reading, const struct engine_prompt *document,
                              int64_t most_tokens)
{
    const struct engine_job *request = reading->request;
    if (add_pair(reading, document, (const int64_t[]){0, 0}))
        return -1;
    int64_t room = most_tokens - take_back(reading);
    if (room < 2)
        return fault_invalid(reading->fault, reading->param,
                             "%d tokens are too few for a query and a document", (int)most_tokens);
    if (add_start(reading, &request->prompts[0], room + 1))
        return -1;
    int64_t query_tokens = take_back(reading);
    if (add_start(reading, document, room + 1))
        return -1;
    int64_t document_tokens = take_back(reading);
    int64_t wanted_tokens = document_tokens;
    if (request->truncation.document_tokens)
        wanted_tokens = MIN(wanted_tokens, request->truncation.document_tokens);
    /* What fits is tokenized as it would be without truncation. */
    if (wanted_tokens == document_tokens && query_tokens + document_tokens <= room) {
        int result = add_pair(reading, document, NULL);
        if (result || reading->sink.count <= most_tokens)
            return result;
        take_back(reading);
    }
    query_tokens = MIN(query_tokens, MAX(room / 2, room - wanted_tokens));
    return add_pair(reading, document,
                    (const int64_t[]){query_tokens, MIN(wanted_tokens, room - query_tokens)});
}

static int add_truncated(struct prompt_reader *reading, size_t index, struct job_prompt *out)
{
    const struct engine_job *request = reading->request;
    struct token_sink *sink = &reading->sink;
    int64_t most_tokens = sink->keep_max;
    if (request->truncation.input_tokens)
        most_tokens = MIN(most_tokens, request->truncation.input_tokens);
    if (request->task == ENGINE_TASK_RERANK)
        return add_truncated_pair(reading, &request->prompts[index + 1], most_tokens);
    sink->count_max = sink->keep_max = most_tokens;
    if (add_prompt(reading, index, out))
        return -1;
    if (sink->count <= most_tokens)
        return 0;
    sink->count = most_tokens;
    /* Some models take their vector from the closing token. */
    if (sink->last == reading->rules->vocab->closing && !sink->tokens->failed) {
        buf_truncate(sink->tokens, sink->tokens->size_bytes - sizeof sink->last);
        buf_add(sink->tokens, &sink->last, sizeof sink->last);
    }
    return 0;
}

static int check_count(struct prompt_reader *reading, int32_t most_tokens)
{
    const struct token_sink *sink = &reading->sink;
    struct fault *fault = reading->fault;
    if (!sink->count)
        return fault_invalid(fault, reading->param, "the prompt is empty");
    if (engine_job_check_length(reading->request, (size_t)reading->job->prompt_count, sink->count,
                                sink->estimated, reading->rules->sequence_tokens, fault) < 0) {
        reading->job->token_count = sink->count;
        return -1;
    }
    if (reading->job->token_count > MAX(JOB_TOKENS_MAX, most_tokens))
        return fault_set(fault, FAULT_TOO_LARGE, "the prompts pass the limit of %d tokens in all",
                         JOB_TOKENS_MAX);
    return reading->job->tokens.failed || reading->job->places.failed ? fault_no_memory(fault) : 0;
}

static bool is_cancelled(void *data)
{
    const struct prompt_reader *reading = data;
    return job_is_over(reading->job);
}

static int add_media(void *data, const struct engine_media *media, struct token_sink *sink,
                     struct fault *fault)
{
    const struct prompt_reader *reading = data;
    const struct engine_job *request = reading->request;
    if (request->prompt_count > 1 || request->echo ||
        (request->task != ENGINE_TASK_GENERATE && request->task != ENGINE_TASK_COUNT_TOKENS))
        return fault_invalid(fault, reading->param, "only a conversation can hold media");
    if (is_cancelled(data))
        return fault_set(fault, FAULT_CANCELLED, "the caller left");
    return prompt_media_add(&reading->job->media, &reading->rules->media, reading->rules->vocab,
                            media, sink, fault);
}

static int count_only(struct prompt_reader *reading)
{
    struct job *job = reading->job;
    bool lists = job->lists_tokens;
    if (lists && llama_vocab_type(reading->rules->vocab->llama) == LLAMA_VOCAB_TYPE_NONE)
        return fault_invalid(reading->fault, "model", "the model has no vocabulary");
    for (size_t i = 0; i < reading->request->prompt_count; i++) {
        reading->sink = (struct token_sink){.tokens = &job->tokens,
                                            .keep_max = lists ? JOB_TOKENS_MAX : 0,
                                            .count_max = lists ? JOB_TOKENS_MAX : INT64_MAX,
                                            .cancelled = is_cancelled,
                                            .add_media = add_media,
                                            .data = reading};
        if (add_prompt(reading, i, &(struct job_prompt){0}))
            return -1;
        job->token_count += reading->sink.count;
        if (lists && (job->token_count > JOB_TOKENS_MAX || job->media.added.spans.size_bytes))
            return fault_set(reading->fault, FAULT_TOO_LARGE,
                             "at most %d tokens of text can be listed", JOB_TOKENS_MAX);
    }
    return job->tokens.failed ? fault_no_memory(reading->fault) : 0;
}

int prompts_take(struct job *job, const struct engine_job *request, const struct job_rules *rules,
                 struct fault *fault)
{
    struct prompt_reader reading = {job, request, rules, engine_job_prompts_param(request),
                                    .fault = fault};
    if (request->task == ENGINE_TASK_COUNT_TOKENS)
        return count_only(&reading);
    int32_t count = (int32_t)request->prompt_count - (request->task == ENGINE_TASK_RERANK);
    if (count < 1)
        return fault_invalid(fault, reading.param, "`%s` is empty", reading.param);
    job->prompts = calloc((size_t)count, sizeof *job->prompts);
    if (!job->prompts)
        return fault_no_memory(fault);

    int32_t most_tokens = rules->sequence_tokens - (request->task == ENGINE_TASK_GENERATE);
    bool truncates = request->truncation.wanted && request->task != ENGINE_TASK_GENERATE;
    for (; job->prompt_count < count; job->prompt_count++) {
        struct job_prompt *prompt = &job->prompts[job->prompt_count];
        reading.sink = (struct token_sink){
            .tokens = &job->tokens,
            .places = count == 1 && request->prompts->literal_count ? &job->places : NULL,
            .keep_max = most_tokens,
            .count_max = (int64_t)most_tokens + COUNTED_EXCESS_TOKENS,
            .cancelled = is_cancelled,
            .add_media = add_media,
            .data = &reading,
        };
        if ((truncates ? add_truncated : add_prompt)(&reading, (size_t)job->prompt_count, prompt))
            return -1;
        job->token_count += reading.sink.count;
        if (check_count(&reading, most_tokens))
            return -1;
        prompt->run.count = (int32_t)reading.sink.count;
    }
    /* Only now has the buffer stopped moving. */
    llama_token *tokens = (llama_token *)(void *)job->tokens.data;
    for (int32_t i = 0; i < count; tokens += job->prompts[i++].run.count)
        job->prompts[i].run.tokens = tokens;
    return prompt_media_attach(&job->media, &job->prompts->run, fault);
}
