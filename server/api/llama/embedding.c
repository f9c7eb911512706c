/* POST /embedding and /embeddings, whose answer is a bare list. */
#include "server/api/llama/llama.h"
#include "server/api/openai/openai.h"

enum {
    EUCLIDEAN_NORM = 2
};

static void parse(const struct fields *body, struct inference *request)
{
    request->job.task = ENGINE_TASK_EMBED;
    request->takes_rows = true;
    bool is_old = !field_item(body, "input") && field_item(body, "content");
    inference_read_prompts(request, body, is_old ? "content" : "input");
    request->dimensions = (size_t)field_int(body, "dimensions", 1, INT32_MAX, 0);
    inference_refuse_option(body, "embd_normalize", EUCLIDEAN_NORM);
    openai_read_truncation(body, request);
}

static cJSON *whole(const struct answer *answer)
{
    (void)answer;
    return cJSON_CreateArray();
}

/* A list of rows, of which pooling leaves one. */
static void describe(const struct choice *choice, cJSON *entry)
{
    json_add_int(entry, "index", choice->index);
    cJSON_AddArrayToObject(entry, "embedding");
}

static cJSON *create_row(const struct choice *choice, size_t row)
{
    return openai_vector(choice, row, false);
}

const struct dialect LLAMA_EMBEDDING = {
    .parse = parse,
    .whole = whole,
    .list_name = "",
    .describe = describe,
    .rows_name = "embedding",
    .create_row = create_row,
};
