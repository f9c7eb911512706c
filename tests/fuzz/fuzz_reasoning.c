/* The input is a byte of settings, then the four markers and a stop string, each ended by a "|",
 * and then what the model says. */
#include <stdlib.h>
#include <string.h>

#include "engine/worker/text/reasoning.h"
#include "engine/worker/text/tokenizer.h"

enum {
    ANSWER_MAX_TOKENS = 1000,
    GRACE_TOKENS = 3, /* to finish a character */
};

/* In place of libllama's vocabulary: a token is a byte. */
int tokenizer_add_text(const struct vocab *vocab, const struct engine_prompt *prompt,
                       struct token_sink *sink, struct fault *fault)
{
    (void)vocab;
    (void)fault;
    for (size_t i = 0; i < prompt->text_bytes; i++)
        buf_add(sink->tokens, &(llama_token){(uint8_t)prompt->text[i]}, sizeof(llama_token));
    return 0;
}

static struct stop_filter follow(const struct reasoning_marks *marks, const struct substring *stop,
                                 const char *said, size_t piece_bytes)
{
    struct stop_filter filter = {.stops = stop, .stop_count = stop != NULL};
    struct reasoning reasoning;
    reasoning_start(&reasoning, marks);
    for (size_t at = 0, size_bytes = strlen(said); at < size_bytes; at += piece_bytes)
        reasoning_add(&reasoning, &filter,
                      (struct token_piece){said + at, MIN(piece_bytes, size_bytes - at)});
    reasoning_end(&reasoning, &filter);
    stop_filter_end(&filter);
    return filter;
}

/* Only a stop string loses text, none applies inside reasoning, and the pieces do not matter. */
static void check_text(const struct reasoning_marks *marks, const struct substring *stop,
                       const char *said)
{
    struct stop_filter plain = follow(&(struct reasoning_marks){0}, NULL, said, SIZE_MAX);
    struct stop_filter whole = follow(marks, stop, said, SIZE_MAX);
    struct stop_filter split = follow(marks, stop, said, 3);
    const char *kept = buf_text(&whole.text), *all = buf_text(&plain.text);
    if (strcmp(kept, buf_text(&split.text)) != 0 || strncmp(kept, all, strlen(kept)) != 0)
        abort();
    const char *lost = all + strlen(kept);
    if (whole.stopped ? strncmp(lost, stop->text, stop->size_bytes) != 0 : *lost != '\0')
        abort();
    if (whole.stopped && marks->begun && !strstr(said, marks->close.text))
        abort();
    buf_free(&plain.text);
    buf_free(&whole.text);
    buf_free(&split.text);
}

/* Reasoning keeps to its budget. */
static void check_budget(const struct reasoning_marks *marks, const char *said)
{
    struct stop_filter filter = {0};
    struct reasoning reasoning;
    reasoning_start(&reasoning, marks);
    /* As in a job, there is a most to say: the forced markers may open reasoning again. */
    for (int left_tokens = ANSWER_MAX_TOKENS; *said && left_tokens; left_tokens--) {
        llama_token due = reasoning_due(&reasoning, &filter);
        bool forced = due != LLAMA_TOKEN_NULL;
        uint8_t byte = forced ? (uint8_t)due : (uint8_t)*said++;
        reasoning_count(&reasoning, forced);
        reasoning_add(&reasoning, &filter, (struct token_piece){(const char *)&byte, 1});
        if (marks->close_count && reasoning.spent_tokens > marks->budget_tokens + GRACE_TOKENS)
            abort();
    }
    buf_free(&filter.text);
}

static const char *next_field(char **rest)
{
    const char *field = strsep(rest, "|");
    return field && strlen(field) <= ENGINE_STOP_MAX_BYTES ? field : "";
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (!size_bytes)
        return 0;
    char *text = strndup((const char *)data + 1, size_bytes - 1), *rest = text;
    struct engine_reasoning given = {.begun = data[0] & 1, .budget_tokens = data[0] / 2 % 16 - 1};
    given.open = next_field(&rest);
    given.close = next_field(&rest);
    given.next_message = next_field(&rest);
    given.answer_open = next_field(&rest);
    struct reasoning_marks marks = {0};
    struct substring stop;
    struct fault fault;
    if (reasoning_marks_init(&marks, &given, NULL, &fault) < 0 ||
        substring_init(&stop, next_field(&rest)) < 0)
        abort();
    check_text(&marks, &stop, rest ? rest : "");
    check_budget(&marks, rest ? rest : "");
    substring_free(&stop);
    reasoning_marks_free(&marks);
    free(text);
    return 0;
}
