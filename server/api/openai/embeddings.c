/* POST /v1/embeddings. */
#include <endian.h>
#include <resolv.h>
#include <string.h>
#include <strings.h>

#include "server/api/openai/openai.h"

static bool says(const struct fields *body, const char *name, const char *word)
{
    return strcasecmp(json_get_text(body->object, name), word) == 0;
}

/* Only ends are cut. A wish for anything else stays unread, and so is reported as ignored. */
void openai_read_truncation(const struct fields *body, struct inference *request)
{
    struct engine_truncation *truncation = &request->job.truncation;
    if (says(body, "truncate", "start") || says(body, "truncation_side", "left") ||
        says(body, "truncation_direction", "left")) {
        request->has_truncation = true;
        return;
    }
    field_item(body, "truncation_side");
    field_item(body, "truncation_direction");
    /* vLLM's -1 is the context. */
    int64_t tokens = field_int(body, "truncate_prompt_tokens", -1, INT32_MAX, 0);
    truncation->input_tokens = (int32_t)MAX(tokens, 0);
    request->has_truncation = truncation->wanted = tokens != 0;
    /* The words are Cohere's. */
    bool ends = says(body, "truncate", "end");
    if (ends || says(body, "truncate", "none") ||
        cJSON_IsBool(json_get(body->object, "truncate"))) {
        truncation->wanted |= cJSON_IsTrue(field_item(body, "truncate")) || ends;
        request->has_truncation = true;
    }
}

static void parse(const struct fields *body, struct inference *request)
{
    static const char *const ENCODINGS[] = {"float", "base64", NULL};
    request->job.task = ENGINE_TASK_EMBED;
    inference_read_prompts(request, body, "input");
    request->dimensions = (size_t)field_int(body, "dimensions", 1, INT32_MAX, 0);
    field_choice(body, "encoding_format", ENCODINGS, 0);
    openai_read_truncation(body, request);
}

/* Text, because a tree would take a node for each value. Nine digits give the float back. */
static void write_floats(const float *values, size_t count, double scale, struct buf *out)
{
    buf_putc(out, '[');
    for (size_t i = 0; i < count; i++)
        buf_printf(out, "%s%.9g", i ? "," : "", (double)(float)(values[i] * scale));
    buf_putc(out, ']');
}

static void write_base64(const float *values, size_t count, double scale, struct buf *out)
{
    enum {
        GROUP = 3 /* floats that need no padding */
    };
    buf_putc(out, '"');
    for (size_t first = 0; first < count; first += GROUP) {
        uint32_t words[GROUP];
        size_t word_count = MIN(count - first, (size_t)GROUP);
        for (size_t i = 0; i < word_count; i++) {
            float value = (float)(values[first + i] * scale);
            memcpy(&words[i], &value, sizeof value);
            words[i] = htole32(words[i]);
        }
        char digits[sizeof words / 3 * 4 + 1];
        b64_ntop((const unsigned char *)words, word_count * sizeof *words, digits, sizeof digits);
        buf_puts(out, digits);
    }
    buf_putc(out, '"');
}

cJSON *openai_vector(const struct choice *choice, size_t row, bool base64)
{
    size_t count = choice->vector.size_bytes / sizeof(float) / MAX(choice->vector_rows, 1);
    const float *values = (const float *)choice->vector.data + row * count;
    double scale = choice->answer->request->dimensions ? engine_unit_scale(values, count) : 1;
    struct buf text = {0};
    (base64 ? write_base64 : write_floats)(values, count, scale, &text);
    choice->answer->out_of_memory |= text.failed;
    cJSON *vector = cJSON_CreateRaw(buf_text(&text));
    buf_free(&text);
    return vector;
}

static void describe(const struct choice *choice, cJSON *entry)
{
    const char *encoding = json_get_text(choice->answer->request->body, "encoding_format");
    json_add_text(entry, "object", "embedding");
    json_add_int(entry, "index", choice->index);
    json_attach(entry, "embedding", openai_vector(choice, 0, strcmp(encoding, "base64") == 0));
}

static cJSON *whole(const struct answer *answer)
{
    cJSON *body = openai_vector_list(answer);
    cJSON_AddArrayToObject(body, "data");
    return body;
}

const struct dialect OPENAI_EMBEDDINGS = {
    .parse = parse,
    .whole = whole,
    .list_name = "data",
    .describe = describe,
};
