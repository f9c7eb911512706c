#include "engine/worker/text/reasoning.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/worker/text/tokenizer.h"

enum {
    CHARACTER_REST_TOKENS = 3 /* the most that it takes to finish a character */
};

static int add_ending(struct reasoning_marks *marks, const char *text, const struct vocab *vocab,
                      struct fault *fault)
{
    struct engine_prompt prompt = {.text = text, .text_bytes = strlen(text)};
    struct token_sink sink = {
        .tokens = &marks->ending, .keep_max = INT32_MAX, .count_max = INT32_MAX};
    return tokenizer_add_text(vocab, &prompt, &sink, fault);
}

static size_t ending_count(const struct reasoning_marks *marks)
{
    return marks->ending.size_bytes / sizeof(llama_token);
}

int reasoning_marks_init(struct reasoning_marks *marks, const struct engine_reasoning *given,
                         const struct vocab *vocab, struct fault *fault)
{
    if (!given->open || !given->close)
        return 0;
    marks->open = strdup(given->open);
    marks->next_message = strdup(given->next_message ? given->next_message : "");
    marks->answer_open = strdup(given->answer_open ? given->answer_open : "");
    marks->begun = given->begun;
    marks->budget_tokens = given->budget_tokens;
    if (substring_init(&marks->close, given->close) < 0 || !marks->open || !marks->next_message ||
        !marks->answer_open)
        return fault_no_memory(fault);
    if (given->budget_tokens < 0)
        return 0;
    if (add_ending(marks, given->close, vocab, fault) < 0)
        return -1;
    marks->close_count = ending_count(marks);
    if (add_ending(marks, marks->next_message, vocab, fault) < 0 ||
        add_ending(marks, marks->answer_open, vocab, fault) < 0)
        return -1;
    return marks->ending.failed ? fault_no_memory(fault) : 0;
}

void reasoning_marks_free(struct reasoning_marks *marks)
{
    free(marks->open);
    free(marks->next_message);
    free(marks->answer_open);
    substring_free(&marks->close);
    buf_free(&marks->ending);
}

void reasoning_start(struct reasoning *reasoning, const struct reasoning_marks *marks)
{
    *reasoning = (struct reasoning){.marks = marks};
    if (marks->open)
        reasoning->stage = marks->begun ? REASONING_INSIDE : REASONING_BEFORE;
}

enum likeness {
    UNLIKE,
    ITS_START,
    ALL_OF_IT
};

/* White space does not count, as in the server's reader. */
static enum likeness compare_held(const struct reasoning *reasoning, const char *marker)
{
    static const char space[] = " \t\r\n";
    marker += strspn(marker, space);
    if (!*marker)
        return UNLIKE;
    for (size_t i = 0; i < reasoning->held_bytes; i++) {
        if (isspace((unsigned char)reasoning->held[i]))
            continue;
        if (!*marker || reasoning->held[i] != *marker++)
            return UNLIKE;
        marker += strspn(marker, space);
    }
    return *marker ? ITS_START : ALL_OF_IT;
}

static void release(struct reasoning *reasoning, struct stop_filter *filter,
                    enum reasoning_stage next)
{
    filter->paused = next != REASONING_OVER;
    stop_filter_add(filter, reasoning->held, reasoning->held_bytes);
    reasoning->held_bytes = 0;
    reasoning->stage = next;
}

/* Around reasoning there are only markers and white space. Anything else begins the answer. */
static void add_outside(struct reasoning *reasoning, struct stop_filter *filter, char byte)
{
    const struct reasoning_marks *marks = reasoning->marks;
    bool after = reasoning->stage == REASONING_AFTER;
    reasoning->held[reasoning->held_bytes++] = byte;
    enum likeness opens =
        after && !*marks->next_message ? UNLIKE : compare_held(reasoning, marks->open);
    enum likeness frames = MAX(compare_held(reasoning, marks->next_message),
                               compare_held(reasoning, marks->answer_open));
    bool blank = after && reasoning->held_bytes == 1 && isspace((unsigned char)byte);
    if (opens == ALL_OF_IT)
        release(reasoning, filter, REASONING_INSIDE);
    else if (frames == ALL_OF_IT || blank)
        release(reasoning, filter, REASONING_AFTER);
    else if (MAX(opens, frames) == UNLIKE || reasoning->held_bytes == sizeof reasoning->held)
        release(reasoning, filter, REASONING_OVER);
}

static void add_inside(struct reasoning *reasoning, struct stop_filter *filter, char byte)
{
    const struct substring *close = &reasoning->marks->close;
    filter->paused = true;
    stop_filter_add(filter, &byte, 1);
    reasoning->matched_bytes = substring_advance(close, reasoning->matched_bytes, byte);
    if (reasoning->matched_bytes == close->size_bytes) {
        reasoning->matched_bytes = 0;
        reasoning->stage = REASONING_AFTER;
    }
}

void reasoning_add(struct reasoning *reasoning, struct stop_filter *filter,
                   struct token_piece piece)
{
    size_t at = 0;
    for (; at < piece.size_bytes && reasoning->stage != REASONING_OVER; at++)
        (reasoning->stage == REASONING_INSIDE ? add_inside : add_outside)(reasoning, filter,
                                                                          piece.bytes[at]);
    if (at < piece.size_bytes)
        stop_filter_add(filter, piece.bytes + at, piece.size_bytes - at);
}

void reasoning_end(struct reasoning *reasoning, struct stop_filter *filter)
{
    if (reasoning->held_bytes)
        release(reasoning, filter, REASONING_OVER);
}

llama_token reasoning_due(const struct reasoning *reasoning, const struct stop_filter *filter)
{
    const struct reasoning_marks *marks = reasoning->marks;
    if (!reasoning->forced_count) {
        if (reasoning->stage != REASONING_INSIDE || !marks->close_count)
            return LLAMA_TOKEN_NULL;
        /* So as not to cut a character in two. */
        int32_t grace_tokens = filter->partial_bytes ? CHARACTER_REST_TOKENS : 0;
        if (reasoning->spent_tokens - marks->budget_tokens < grace_tokens)
            return LLAMA_TOKEN_NULL;
    }
    return ((const llama_token *)marks->ending.data)[reasoning->forced_count];
}

/* After the first cut the model is free to call a tool. If it reasons again, the answer is begun
 * for it too. */
void reasoning_count(struct reasoning *reasoning, bool forced)
{
    if (!forced) {
        reasoning->forced_count = 0;
        reasoning->spent_tokens += reasoning->stage == REASONING_INSIDE;
        return;
    }
    const struct reasoning_marks *marks = reasoning->marks;
    size_t count = reasoning->was_cut ? ending_count(marks) : marks->close_count;
    if (++reasoning->forced_count == count) {
        reasoning->forced_count = 0;
        reasoning->was_cut = true;
    }
}
