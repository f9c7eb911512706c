/* POST /v1/rerank, in the shape that Cohere, Jina and llama-server share, or in that of
 * Text Embeddings Inference, whose documents are `texts`. */
#include <stdlib.h>
#include <string.h>

#include "server/api/openai/openai.h"

enum {
    DOCUMENTS_MAX = ENGINE_PROMPTS_MAX - 1
};

struct ranking {
    size_t top_count;
    bool return_documents, as_texts;
    struct text_span literals[]; /* one for each prompt */
};

/* All of it is literal, so that a separator's spelling in a document does not split the pair. */
static struct engine_prompt literal_prompt(const char *text, struct text_span *span)
{
    size_t text_bytes = strlen(text);
    span->end_bytes = (uint32_t)text_bytes;
    return (struct engine_prompt){
        .text = text, .text_bytes = text_bytes, .literals = span, .literal_count = text_bytes > 0};
}

static void parse(const struct fields *body, struct inference *request)
{
    request->job.task = ENGINE_TASK_RERANK;
    const char *query = field_name(body, "query");
    bool as_texts = !field_item(body, "documents") && field_item(body, "texts");
    const char *name = as_texts ? "texts" : "documents";
    const cJSON *documents = field_array(body, field_required(body, name));
    size_t count = (size_t)cJSON_GetArraySize(documents);
    if (count < 1 || count > DOCUMENTS_MAX) {
        fields_refuse(body, name, "must hold 1 to %d documents, not %zu", DOCUMENTS_MAX, count);
        return;
    }
    struct engine_prompt *prompts = inference_alloc(request, body, count + 1, sizeof *prompts);
    struct ranking *ranking = inference_alloc(
        request, body, 1, sizeof *ranking + (count + 1) * sizeof *ranking->literals);
    if (!prompts || !ranking)
        return;
    ranking->top_count = (size_t)field_int(body, "top_n", 1, INT32_MAX, INT32_MAX);
    ranking->return_documents =
        field_bool(body, as_texts ? "return_text" : "return_documents", false);
    ranking->as_texts = as_texts;
    openai_read_truncation(body, request);
    struct engine_truncation *truncation = &request->job.truncation;
    truncation->document_tokens = (int32_t)field_int(body, "max_tokens_per_doc", 0, INT32_MAX, 0);
    if (truncation->document_tokens)
        request->has_truncation = truncation->wanted = true;
    size_t next = 0;
    prompts[next++] = literal_prompt(query, ranking->literals);
    const cJSON *document = NULL;
    cJSON_ArrayForEach (document, documents) {
        const char *text =
            cJSON_IsString(document)
                ? document->valuestring
                : cJSON_GetStringValue(field_item(&(struct fields){.object = document}, "text"));
        if (!text) {
            fields_refuse(&(struct fields){NULL, body->fault, body, name, (int)next - 1, NULL},
                          NULL, "must be a string, or an object with a string 'text'");
            return;
        }
        prompts[next] = literal_prompt(text, &ranking->literals[next]);
        next++;
    }
    request->job.prompts = prompts;
    request->job.prompt_count = next;
    request->notes = ranking;
}

struct result {
    float score;
    int index;
};

static int compare_results(const void *left, const void *right)
{
    const struct result *a = left;
    const struct result *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->index - b->index;
}

static cJSON *whole(const struct answer *answer)
{
    const struct ranking *ranking = answer->request->notes;
    struct result results[DOCUMENTS_MAX];
    size_t count = 0;
    for (int i = 0; i < answer->choice_count; i++) {
        const struct buf *vector = &answer->choices[i].vector;
        if (vector->size_bytes >= sizeof(float))
            results[count++] = (struct result){*(const float *)vector->data, i};
    }
    qsort(results, count, sizeof *results, compare_results);
    bool bare = ranking->as_texts;
    cJSON *body = bare ? cJSON_CreateArray() : openai_vector_list(answer);
    cJSON *entries = bare ? body : cJSON_AddArrayToObject(body, "results");
    for (size_t i = 0; i < MIN(count, ranking->top_count); i++) {
        cJSON *entry = json_append_object(entries);
        json_add_int(entry, "index", results[i].index);
        cJSON_AddNumberToObject(entry, bare ? "score" : "relevance_score", results[i].score);
        if (ranking->return_documents)
            json_add_text(bare ? entry : cJSON_AddObjectToObject(entry, "document"), "text",
                          answer->request->job.prompts[results[i].index + 1].text);
    }
    return body;
}

const struct dialect RERANK = {.parse = parse, .whole = whole};
