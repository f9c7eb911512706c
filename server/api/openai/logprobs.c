#include "server/api/openai/logprobs.h"

#include <math.h>
#include <string.h>
#include <unistr.h>

static const char *const COMPLETION_LISTS[LOGPROB_LISTS_MAX] = {"tokens", "token_logprobs",
                                                                "top_logprobs", "text_offset"};

struct buf *text_array_next(struct buf *list)
{
    if (list->size_bytes > 0)
        buf_putc(list, ',');
    return list;
}

void text_array_attach(cJSON *object, const char *name, const struct buf *list)
{
    cJSON *array = cJSON_AddArrayToObject(object, name);
    if (list->size_bytes > 0)
        json_attach(array, NULL, cJSON_CreateRaw(list->data));
}

void logprobs_write_bytes(struct buf *out, const struct engine_candidate *token)
{
    buf_putc(out, '[');
    for (size_t i = 0; i < token->piece_bytes; i++)
        buf_printf(out, "%s%d", i ? "," : "", (unsigned char)token->piece[i]);
    buf_putc(out, ']');
}

/* A piece that is not whole characters is spelled "bytes:\xe2\x80", as OpenAI spells it. */
static void write_token(struct buf *out, const struct engine_candidate *token)
{
    const uint8_t *piece = (const uint8_t *)token->piece;
    struct buf text = {0};
    if (token->piece_bytes &&
        (u8_check(piece, token->piece_bytes) || memchr(piece, 0, token->piece_bytes))) {
        buf_puts(&text, "bytes:");
        for (size_t i = 0; i < token->piece_bytes; i++)
            buf_printf(&text, "\\x%02x", piece[i]);
    } else {
        buf_add(&text, piece, token->piece_bytes);
    }
    json_print(cJSON_CreateStringReference(buf_text(&text)), out);
    out->failed |= text.failed;
    buf_free(&text);
}

/* JSON has no infinity; -9999 is OpenAI's figure for an impossible token. */
static void write_number(struct buf *out, float logprob)
{
    if (isnan(logprob))
        buf_puts(out, "null");
    else
        buf_printf(out, "%.8g", fmin(fmax(logprob, -9999), 0));
}

/* Leaves the object open. */
static void write_candidate(struct buf *out, const struct engine_candidate *token)
{
    buf_puts(out, "{\"token\":");
    write_token(out, token);
    buf_puts(out, ",\"logprob\":");
    write_number(out, token->logprob);
    buf_puts(out, ",\"bytes\":");
    logprobs_write_bytes(out, token);
}

void logprobs_add_chat(struct choice *choice, const struct engine_logprob *logprob)
{
    struct buf *out = text_array_next(&choice->logprobs[0]);
    write_candidate(out, &logprob->chosen);
    buf_puts(out, ",\"top_logprobs\":[");
    for (size_t i = 0; i < logprob->top_count; i++) {
        buf_puts(out, i ? "," : "");
        write_candidate(out, &logprob->top[i]);
        buf_putc(out, '}');
    }
    buf_puts(out, "]}");
}

static void write_top(struct buf *out, const struct engine_logprob *logprob)
{
    if (isnan(logprob->chosen.logprob)) {
        buf_puts(out, "null");
        return;
    }
    buf_putc(out, '{');
    for (size_t i = 0; i < logprob->top_count; i++) {
        buf_puts(out, i ? "," : "");
        write_token(out, &logprob->top[i]);
        buf_putc(out, ':');
        write_number(out, logprob->top[i].logprob);
    }
    buf_putc(out, '}');
}

void logprobs_add_completion(struct choice *choice, const struct engine_logprob *logprob)
{
    const struct engine_candidate *chosen = &logprob->chosen;
    write_token(text_array_next(&choice->logprobs[0]), chosen);
    write_number(text_array_next(&choice->logprobs[1]), chosen->logprob);
    write_top(text_array_next(&choice->logprobs[2]), logprob);
    buf_printf(text_array_next(&choice->logprobs[3]), "%lld",
               (long long)choice->logprob_characters);
    /* A piece may hold part of a character, which counts where it starts. */
    for (size_t i = 0; i < chosen->piece_bytes; i++)
        choice->logprob_characters += ((unsigned char)chosen->piece[i] & 0xC0) != 0x80;
}

static cJSON *lists_json(const struct choice *choice, const char *const *names, size_t count)
{
    if (choice->answer->request->job.top_logprobs < 0)
        return cJSON_CreateNull();
    cJSON *lists = cJSON_CreateObject();
    for (size_t i = 0; i < count; i++)
        text_array_attach(lists, names[i], &choice->logprobs[i]);
    return lists;
}

cJSON *logprobs_chat_json(const struct choice *choice)
{
    cJSON *lists = lists_json(choice, (const char *const[]){"content"}, 1);
    if (cJSON_IsObject(lists))
        cJSON_AddNullToObject(lists, "refusal");
    return lists;
}

cJSON *logprobs_completion_json(const struct choice *choice)
{
    return lists_json(choice, COMPLETION_LISTS, LOGPROB_LISTS_MAX);
}
