#include "server/records/log_line.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* NAME=value pairs, cut at the log's own limit. Free text comes last, so no figure is lost. */
struct pairs {
    char text[2048];
    size_t size_bytes;
};

PRINTF_LIKE(2, 3) static void add(struct pairs *pairs, const char *format, ...)
{
    size_t room_bytes = sizeof pairs->text - pairs->size_bytes;
    va_list args;
    va_start(args, format);
    int size_bytes = vsnprintf(pairs->text + pairs->size_bytes, room_bytes, format, args);
    va_end(args);
    pairs->size_bytes += MIN((size_t)MAX(size_bytes, 0), room_bytes - 1);
}

/* Quoted where outside text could otherwise pass for further pairs. */
static void add_word(struct pairs *pairs, const char *text)
{
    if (!strpbrk(text, " \"\\=")) {
        add(pairs, "%s", text);
        return;
    }
    add(pairs, "\"");
    while (*text) {
        size_t plain_bytes = strcspn(text, "\"\\");
        add(pairs, "%.*s", (int)plain_bytes, text);
        text += plain_bytes;
        if (*text)
            add(pairs, "\\%c", *text++);
    }
    add(pairs, "\"");
}

static void add_text(struct pairs *pairs, const char *name, const char *text)
{
    if (!text || !*text)
        return;
    add(pairs, " %s=", name);
    add_word(pairs, text);
}

static void add_figure(struct pairs *pairs, const char *name, double value)
{
    if (value >= 0.05)
        add(pairs, " %s=%.1f", name, value);
}

static void add_work(struct pairs *pairs, const struct record *record)
{
    struct record_times times = record_times(record);
    add(pairs, " total_ms=%.1f", times.total_ms);
    if (record->model_found)
        add(pairs, " queue_ms=%.1f load_ms=%.1f", times.queue_ms, times.load_ms);
    add_figure(pairs, "prompt_ms", times.prompt_ms);
    add_figure(pairs, "predicted_ms", times.predicted_ms);
    add_figure(pairs, "external_ms", times.external_ms);
    if (record->prompt_tokens || record->generated_tokens)
        add(pairs, " prompt_tokens=%" PRId64 " cached_tokens=%" PRId64 " generated_tokens=%" PRId64,
            record->prompt_tokens, record->cached_tokens, record->generated_tokens);
    add_figure(pairs, "prompt_per_second", times.prompt_per_second);
    add_figure(pairs, "predicted_per_second", times.predicted_per_second);
    add_text(pairs, "finish", record->finish);
}

void record_log(const struct record *record, enum log_level level)
{
    struct pairs pairs = {.size_bytes = 0};
    add(&pairs, "request %s ", record->id);
    add_word(&pairs, record->method);
    add(&pairs, " ");
    add_word(&pairs, record->path);
    add(&pairs, " status=%u", record->status);
    add_text(&pairs, "cause", record->cause);
    add_text(&pairs, "model", record->model);
    add_text(&pairs, "client", record->address);
    if (record->caller.key_number)
        add(&pairs, " key=%d", record->caller.key_number);
    add_work(&pairs, record);
    add_text(&pairs, "agent", record->agent);
    add_text(&pairs, "cache_miss", cache_miss_explain(&record->miss).text);
    add_text(&pairs, "detail", record->detail);

    char id[sizeof record->id + 32], name[sizeof record->model + 32];
    (void)snprintf(id, sizeof id, "ROOMD_REQUEST=%s", record->id);
    (void)snprintf(name, sizeof name, "ROOMD_NAME=%s", record->model);
    const char *const fields[] = {id, record->model_found ? name : NULL, NULL};
    log_write(level, fields, "%s", pairs.text);
}
