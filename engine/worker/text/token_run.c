#include "engine/worker/text/token_run.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/util.h"

_Static_assert(sizeof(struct media_span) == MEDIA_HASH_BYTES + 4 * sizeof(int32_t),
               "spans are compared and hashed as bytes");

static size_t span_capacity(int32_t capacity)
{
    return (size_t)MIN(capacity, TOKEN_RUN_SPANS_MAX);
}

int64_t token_run_bytes(int32_t capacity)
{
    return (int64_t)((size_t)capacity * sizeof(llama_token) +
                     span_capacity(capacity) * sizeof(struct media_span));
}

int token_run_init(struct token_run *run, int32_t capacity, struct fault *fault)
{
    *run = (struct token_run){.tokens = calloc((size_t)capacity, sizeof *run->tokens),
                              .spans = calloc(span_capacity(capacity), sizeof *run->spans)};
    return run->tokens && run->spans ? 0 : fault_no_memory(fault);
}

void token_run_free(struct token_run *run)
{
    free(run->tokens);
    free(run->spans);
}

int token_run_add_media(struct token_run *run, struct media_span span, struct fault *fault)
{
    if (run->span_count == TOKEN_RUN_SPANS_MAX)
        return fault_set(fault, FAULT_TOO_LARGE,
                         "the prompt passes the limit of %d pieces of pictures or sound",
                         TOKEN_RUN_SPANS_MAX);
    span.first = run->count;
    run->spans[run->span_count++] = span;
    for (int32_t i = 0; i < span.count; i++)
        run->tokens[run->count++] = TOKEN_RUN_MEDIA;
    return 0;
}

void token_run_extend(struct token_run *run, const struct token_run *from, int32_t count)
{
    memcpy(run->tokens + run->count, from->tokens + run->count,
           (size_t)(count - run->count) * sizeof *run->tokens);
    for (; run->span_count < from->span_count && from->spans[run->span_count].first < count;
         run->span_count++)
        run->spans[run->span_count] = from->spans[run->span_count];
    run->count = count;
    run->namespace_id = from->namespace_id;
}

/* How many spans begin among the first `count` cells. */
static int32_t spans_within(const struct token_run *run, int32_t count)
{
    int32_t spans = run->span_count;
    while (spans && run->spans[spans - 1].first >= count)
        spans--;
    return spans;
}

void token_run_truncate(struct token_run *run, int32_t count)
{
    run->span_count = spans_within(run, count);
    run->count = count;
}

static int32_t span_end(const struct media_span *span)
{
    return span->first + span->count;
}

int32_t token_run_edge(const struct token_run *run, int32_t count)
{
    int32_t spans = spans_within(run, count);
    return spans && count < span_end(&run->spans[spans - 1]) ? run->spans[spans - 1].first : count;
}

int32_t token_run_text_start(const struct token_run *run)
{
    return run->span_count ? span_end(&run->spans[run->span_count - 1]) : 0;
}

llama_pos token_run_position_at(const struct token_run *run, int32_t index)
{
    llama_pos position = index;
    for (int32_t i = 0; i < run->span_count && run->spans[i].first < index; i++) {
        const struct media_span *span = &run->spans[i];
        if (!span->columns)
            continue;
        if (index < span_end(span))
            return position - (index - span->first);
        position -= span->count - MAX(span->columns, howmany(span->count, span->columns));
    }
    return position;
}

uint64_t token_run_hash(const struct token_run *run, int32_t count)
{
    uint64_t seed = run->namespace_id;
    size_t spans = (size_t)spans_within(run, count);
    if (spans)
        seed = XXH3_64bits_withSeed(run->spans, spans * sizeof *run->spans, seed);
    return XXH3_64bits_withSeed(run->tokens, (size_t)count * sizeof *run->tokens, seed);
}

int32_t token_run_equal_tokens(const llama_token *a, const llama_token *b, int32_t most)
{
    enum {
        STRIDE = 256
    };
    int32_t at = 0;
    while (at + STRIDE <= most && !memcmp(a + at, b + at, STRIDE * sizeof *a))
        at += STRIDE;
    while (at < most && a[at] == b[at])
        at++;
    return at;
}

int32_t token_run_equal_media(const struct token_run *a, const struct token_run *b,
                              int32_t equal_tokens)
{
    if (a->namespace_id != b->namespace_id)
        return 0;
    for (int32_t i = 0; i < a->span_count && a->spans[i].first < equal_tokens; i++) {
        const struct media_span *span = &a->spans[i];
        if (span_end(span) > equal_tokens || i == b->span_count ||
            memcmp(span, &b->spans[i], sizeof *span) != 0)
            return span->first;
    }
    return equal_tokens;
}

int32_t token_run_common_prefix(const struct token_run *a, const struct token_run *b, int32_t most)
{
    most = MIN(most, MIN(a->count, b->count));
    return token_run_equal_media(a, b, token_run_equal_tokens(a->tokens, b->tokens, most));
}

/* Feeds the cells of one span from `first` on, and returns where they end. */
static int32_t feed_span(const struct token_run *run, int32_t first, int32_t end,
                         int32_t first_output, struct batch *batch, llama_seq_id sequence)
{
    int32_t index = spans_within(run, first + 1) - 1;
    const struct media_span *span = &run->spans[index];
    llama_pos start = token_run_position_at(run, span->first);
    end = MIN(end, span_end(span));
    for (int32_t at = first; at < end; at++) {
        int32_t cell = at - span->first;
        struct batch_place place = {start + cell, start + cell, start + cell};
        if (span->columns)
            place = (struct batch_place){start, start + cell / span->columns,
                                         start + cell % span->columns};
        batch_add_row(batch, run->rows[index] + (size_t)cell * batch->row_floats, place, sequence,
                      at >= first_output);
    }
    return end;
}

void token_run_feed(const struct token_run *run, int32_t first, int32_t count, int32_t outputs,
                    struct batch *batch, llama_seq_id sequence)
{
    for (int32_t at = first, end = first + count; at < end;) {
        for (llama_pos position = token_run_position_at(run, at);
             at < end && run->tokens[at] != TOKEN_RUN_MEDIA; at++)
            batch_add(batch, run->tokens[at], position++, sequence, at >= end - outputs);
        if (at < end)
            at = feed_span(run, at, end, end - outputs, batch, sequence);
    }
}
