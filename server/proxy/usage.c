#include "server/proxy/usage.h"

#include <string.h>

#include "base/account.h"
#include "base/json.h"

enum {
    OBJECT_MAX_BYTES = 2048,
    COUNT_MAX = INT32_MAX,
};

/* Copies the object that follows a key, unless something else does. These objects have no braces
 * in their strings, and one that has is then no JSON. */
static bool copy_object(const char *at, const char *end, char out[OBJECT_MAX_BYTES])
{
    while (at < end && *at && strchr(": \t\r\n", *at))
        at++;
    if (at == end || *at != '{')
        return false;
    int depth = 0;
    for (size_t size_bytes = 1; at < end && size_bytes < OBJECT_MAX_BYTES; size_bytes++, at++) {
        depth += (*at == '{') - (*at == '}');
        if (depth == 0) {
            memcpy(out, at + 1 - size_bytes, size_bytes);
            out[size_bytes] = '\0';
            return true;
        }
    }
    return false;
}

static double figure_of(const cJSON *object, const char *name)
{
    double value = cJSON_GetNumberValue(json_get(object, name));
    return value > 0 && value <= COUNT_MAX ? value : 0;
}

static void update(int64_t *figure, double value)
{
    if (value > 0)
        *figure = (int64_t)value;
}

static void read_timings(const cJSON *timings, struct reported_usage *out)
{
    update(&out->prompt_tokens, figure_of(timings, "prompt_n") + figure_of(timings, "cache_n"));
    update(&out->cached_tokens, figure_of(timings, "cache_n"));
    update(&out->generated_tokens, figure_of(timings, "predicted_n"));
    update(&out->prompt_us, 1000 * figure_of(timings, "prompt_ms"));
    update(&out->predicted_us, 1000 * figure_of(timings, "predicted_ms"));
}

static void read_counts(const cJSON *usage, struct reported_usage *out)
{
    /* Anthropic's input_tokens leave the cached ones out. */
    double read_tokens = figure_of(usage, "cache_read_input_tokens");
    update(&out->prompt_tokens, figure_of(usage, "input_tokens") + read_tokens +
                                    figure_of(usage, "cache_creation_input_tokens"));
    update(&out->prompt_tokens, figure_of(usage, "prompt_tokens"));
    update(&out->cached_tokens, read_tokens);
    update(&out->cached_tokens,
           figure_of(json_get(usage, "input_tokens_details"), "cached_tokens"));
    update(&out->cached_tokens,
           figure_of(json_get(usage, "prompt_tokens_details"), "cached_tokens"));
    update(&out->generated_tokens, figure_of(usage, "output_tokens"));
    update(&out->generated_tokens, figure_of(usage, "completion_tokens"));
}

/* Inside a string its quotes would be escaped, so the model's own text never passes for the key.
 * Only the objects are parsed, since the whole may be megabytes of vectors. */
static void read_each(const char *at, const char *end, const char *quoted_key,
                      void (*take)(const cJSON *, struct reported_usage *),
                      struct reported_usage *out)
{
    while ((at = memmem(at, (size_t)(end - at), quoted_key, strlen(quoted_key)))) {
        at += strlen(quoted_key);
        char text[OBJECT_MAX_BYTES];
        struct fault ignored;
        cJSON *object =
            copy_object(at, end, text) ? json_parse(text, strlen(text), &ignored) : NULL;
        take(object, out);
        cJSON_Delete(object);
    }
}

void usage_read(const char *text, size_t size_bytes, struct reported_usage *usage)
{
    /* No answer may fail for the sake of its figures. */
    struct account_share *share = account_enter(NULL);
    read_each(text, text + size_bytes, "\"timings\"", read_timings, usage);
    read_each(text, text + size_bytes, "\"usage\"", read_counts, usage);
    json_take_failure();
    account_enter(share);
}

static void take_from_external(struct record *record, enum phase phase, int64_t span_us)
{
    span_us = MIN(span_us, record->spent_us[PHASE_EXTERNAL]);
    record->spent_us[PHASE_EXTERNAL] -= span_us;
    record->spent_us[phase] += span_us;
}

void usage_record(const struct reported_usage *usage, struct record *record)
{
    record->prompt_tokens = usage->prompt_tokens;
    record->cached_tokens = MIN(usage->cached_tokens, usage->prompt_tokens);
    record->prefilled_tokens = record->prompt_tokens - record->cached_tokens;
    record->generated_tokens = usage->generated_tokens;
    take_from_external(record, PHASE_PROMPT, usage->prompt_us);
    take_from_external(record, PHASE_ANSWER, usage->predicted_us);
}
