/* POST /v1/embeddings. */
#include <endian.h>
#include <resolv.h>
#include <string.h>

#include "server/api/openai/openai.h"

static void parse(const struct fields *body, struct inference *request)
{
    static const char *const ENCODINGS[] = {"float", "base64", NULL};
    request->job.task = ENGINE_TASK_EMBED;
    inference_read_prompts(request, body, "input");
    request->dimensions = (size_t)field_int(body, "dimensions", 1, INT32_MAX, 0);
    field_choice(body, "encoding_format", ENCODINGS, 0);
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

static cJSON *describe_vector(const struct choice *choice, bool base64)
{
    const float *values = (const float *)choice->vector.data;
    size_t count = choice->vector.size_bytes / sizeof *values;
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
    json_attach(entry, "embedding", describe_vector(choice, strcmp(encoding, "base64") == 0));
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
