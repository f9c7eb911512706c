#include "server/api/openai/openai.h"

#include <math.h>

#include "server/http/exchange.h"

const char *const OPENAI_TOOL_MODES[] = {
    [TOOL_CHOICE_AUTO] = "auto",
    [TOOL_CHOICE_NONE] = "none",
    [TOOL_CHOICE_REQUIRED] = "required",
    NULL,
};

const char *const OPENAI_FORMATS[] = {
    [ANSWER_TEXT] = "text",
    [ANSWER_JSON_OBJECT] = "json_object",
    [ANSWER_JSON_SCHEMA] = "json_schema",
    NULL,
};

cJSON *openai_vector_list(const struct answer *answer)
{
    cJSON *body = cJSON_CreateObject();
    json_add_text(body, "object", "list");
    json_add_text(body, "model", answer->request->model);
    cJSON *usage = cJSON_AddObjectToObject(body, "usage");
    json_add_int(usage, "prompt_tokens", answer->prompt_tokens);
    json_add_int(usage, "total_tokens", answer->prompt_tokens);
    return body;
}

void openai_read_options(const struct fields *body, struct inference *request)
{
    request->stream = field_bool(body, "stream", false);
    request->shows_progress = field_bool(body, "return_progress", false);
    struct fields options = fields_child(body, "stream_options");
    request->stream_usage = field_bool(&options, "include_usage", false);
    request->job.choices = (int32_t)field_int(body, "n", 1, ENGINE_CHOICES_MAX, 1);
    /* The later name wins. */
    inference_read_max_tokens(request, body, "n_predict");
    inference_read_max_tokens(request, body, "max_tokens");
    inference_read_max_tokens(request, body, "max_completion_tokens");
    inference_read_stops(request, body, "stop");
    inference_read_sampling(request, body);
}

static cJSON *create_head(const struct answer *answer, const char *id_prefix, const char *object)
{
    char id[64];
    (void)snprintf(id, sizeof id, "%s%s", id_prefix, answer->id);
    cJSON *head = cJSON_CreateObject();
    json_add_text(head, "id", id);
    json_add_text(head, "object", object);
    json_add_int(head, "created", answer->created_s);
    json_add_text(head, "model", answer->request->model);
    return head;
}

static void add_usage(cJSON *body, const struct answer *answer)
{
    cJSON *usage = cJSON_AddObjectToObject(body, "usage");
    json_add_int(usage, "prompt_tokens", answer->prompt_tokens);
    json_add_int(usage, "completion_tokens", answer->generated_tokens);
    json_add_int(usage, "total_tokens", answer->prompt_tokens + answer->generated_tokens);
    json_add_int(cJSON_AddObjectToObject(usage, "prompt_tokens_details"), "cached_tokens",
                 answer->cached_tokens);
}

static void add_phase(cJSON *timings, const char *phase, int64_t tokens, double elapsed_ms)
{
    const struct {
        const char *suffix;
        double value;
    } figures[] = {
        {"n", (double)tokens},
        {"ms", elapsed_ms},
        {"per_token_ms", tokens > 0 ? elapsed_ms / (double)tokens : 0},
        {"per_second", elapsed_ms > 0 ? 1000 * (double)tokens / elapsed_ms : 0},
    };
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "%s_%s", phase, figures[i].suffix);
        cJSON_AddNumberToObject(timings, name, round(figures[i].value * 1000) / 1000);
    }
}

/* As llama-server names them, which is where chat UIs look for the speed. */
void openai_add_timings(cJSON *body, const struct answer *answer)
{
    cJSON *timings = cJSON_AddObjectToObject(body, "timings");
    cJSON_AddNumberToObject(timings, "queue_ms", answer->queue_ms);
    cJSON_AddNumberToObject(timings, "load_ms", answer->load_ms);
    json_add_int(timings, "cache_n", answer->cached_tokens);
    add_phase(timings, "prompt", answer->prefilled_tokens, answer->prefill_ms);
    add_phase(timings, "predicted", answer->generated_tokens, answer->generate_ms);
    if (answer->drafted_tokens) {
        json_add_int(timings, "draft_n", answer->drafted_tokens);
        json_add_int(timings, "draft_n_accepted", answer->accepted_tokens);
    }
}

static void label_choice(cJSON *entry, const struct choice *choice, bool finished)
{
    const char *reason = choice->call_count > 0 ? "tool_calls" : "stop";
    if (choice->finish == ENGINE_FINISH_LENGTH)
        reason = "length";
    json_add_int(entry, "index", choice->index);
    json_add_text(entry, "finish_reason", finished ? reason : NULL);
}

cJSON *openai_whole(const struct answer *answer, const struct openai_names *names,
                    void (*describe)(const struct choice *choice, cJSON *entry))
{
    cJSON *body = create_head(answer, names->id_prefix, names->whole);
    cJSON *choices = cJSON_AddArrayToObject(body, "choices");
    for (int i = 0; i < answer->choice_count; i++) {
        cJSON *entry = json_append_object(choices);
        describe(&answer->choices[i], entry);
        label_choice(entry, &answer->choices[i], true);
    }
    add_usage(body, answer);
    openai_add_timings(body, answer);
    return body;
}

void openai_send_chunk(struct choice *choice, const struct openai_names *names, cJSON *entry,
                       bool finishes, struct buf *out)
{
    const struct answer *answer = choice->answer;
    cJSON *chunk = create_head(answer, names->id_prefix, names->chunk);
    label_choice(entry, choice, finishes);
    json_attach(cJSON_AddArrayToObject(chunk, "choices"), NULL, entry);
    if (finishes && answer->finished_count == answer->choice_count &&
        !answer->request->stream_usage)
        openai_add_timings(chunk, answer);
    event_write(out, NULL, chunk);
    for (size_t i = 0; i < LOGPROB_LISTS_MAX; i++)
        buf_truncate(&choice->logprobs[i], 0);
}

void openai_add_progress(cJSON *body, const struct choice *choice)
{
    cJSON *progress = cJSON_AddObjectToObject(body, "prompt_progress");
    json_add_int(progress, "total", choice->prompt.tokens);
    json_add_int(progress, "cache", choice->prompt.cached_tokens);
    json_add_int(progress, "processed", choice->prompt.read_tokens);
    json_add_int(progress, "time_ms", (choice->prompt.read_us - choice->prompt.started_us) / 1000);
}

void openai_send_progress(const struct choice *choice, const struct openai_names *names,
                          struct buf *out)
{
    cJSON *chunk = create_head(choice->answer, names->id_prefix, names->chunk);
    cJSON_AddArrayToObject(chunk, "choices");
    openai_add_progress(chunk, choice);
    event_write(out, NULL, chunk);
}

void openai_end(const struct answer *answer, const struct openai_names *names, struct buf *out)
{
    if (answer->request->stream_usage) {
        cJSON *chunk = create_head(answer, names->id_prefix, names->chunk);
        cJSON_AddArrayToObject(chunk, "choices");
        add_usage(chunk, answer);
        openai_add_timings(chunk, answer);
        event_write(out, NULL, chunk);
    }
    buf_puts(out, "data: [DONE]\n\n");
}

/* A comment: clients check every data line against the chunk's schema. */
void openai_heartbeat(struct answer *answer, struct buf *out)
{
    (void)answer;
    buf_puts(out, ": heartbeat\n\n");
}

void openai_fail(struct answer *answer, const struct problem *problem, struct buf *out)
{
    event_write(out, NULL, answer->envelope(problem));
}
