/* POST /api/embed, and the older /api/embeddings. */
#include "server/api/ollama/ollama.h"
#include "server/api/openai/openai.h"

static void read_common(const struct fields *body, struct inference *request)
{
    request->job.task = ENGINE_TASK_EMBED;
    request->job.truncation.wanted = field_bool(body, "truncate", true);
    request->has_truncation = true;
    ollama_read_load_wishes(body, request);
}

static void parse_list(const struct fields *body, struct inference *request)
{
    read_common(body, request);
    inference_read_prompts(request, body, "input");
    request->dimensions = (size_t)field_int(body, "dimensions", 0, INT32_MAX, 0);
}

static cJSON *describe_list(const struct answer *answer)
{
    cJSON *body = cJSON_CreateObject();
    json_add_text(body, "model", answer->request->model);
    ollama_add_totals(body, answer);
    cJSON_AddArrayToObject(body, "embeddings");
    return body;
}

static cJSON *describe_entry(const struct choice *choice)
{
    return openai_vector(choice, 0, false);
}

const struct dialect OLLAMA_EMBED = {
    .parse = parse_list,
    .whole = describe_list,
    .list_name = "embeddings",
    .create_entry = describe_entry,
};

static void parse_one(const struct fields *body, struct inference *request)
{
    read_common(body, request);
    field_string(body, "prompt");
    inference_read_prompts(request, body, "prompt");
}

static cJSON *describe_one(const struct answer *answer)
{
    cJSON *body = cJSON_CreateObject();
    json_attach(body, "embedding", openai_vector(answer->choices, 0, false));
    return body;
}

const struct dialect OLLAMA_EMBEDDINGS = {.parse = parse_one, .whole = describe_one};
