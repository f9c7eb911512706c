/* The answers of /completion and /infill. */
#include <string.h>

#include "server/api/llama/completion_request.h"
#include "server/api/llama/llama.h"
#include "server/api/llama/pieces.h"
#include "server/api/llama/settings.h"
#include "server/api/openai/logprobs.h"
#include "server/api/openai/openai.h"

/* What choice->logprobs holds. */
enum {
    LIST_TOKENS,
    LIST_ODDS,
};

struct streamed {
    int32_t tokens[ENGINE_CHOICES_MAX];
};

static void add_token(struct choice *choice, const struct engine_logprob *logprob)
{
    const struct engine_job *job = &choice->answer->request->job;
    struct streamed *streamed = choice->answer->state;
    streamed->tokens[choice->index]++;
    if (job->lists_tokens)
        buf_printf(text_array_next(&choice->logprobs[LIST_TOKENS]), "%d", logprob->chosen.token);
    if (job->top_logprobs >= 0)
        pieces_write_odds(text_array_next(&choice->logprobs[LIST_ODDS]), logprob, job->scores_draw);
}

static cJSON *create_result(const struct choice *choice, const char *text, bool last)
{
    cJSON *result = cJSON_CreateObject();
    json_add_int(result, "index", choice->index);
    json_add_text(result, "content", text);
    text_array_attach(result, "tokens", &choice->logprobs[LIST_TOKENS]);
    cJSON_AddBoolToObject(result, "stop", last);
    json_add_int(result, "id_slot", -1);
    if (choice->logprobs[LIST_ODDS].size_bytes)
        text_array_attach(result, "completion_probabilities", &choice->logprobs[LIST_ODDS]);
    return result;
}

static void add_settings(cJSON *result, const struct answer *answer)
{
    const struct inference *request = answer->request;
    const struct engine_job *job = &request->job;
    cJSON *settings =
        json_attach(result, "generation_settings",
                    llama_describe_settings(job->sampling, job->max_tokens,
                                            job->has_seed ? job->seed : LLAMA_RANDOM_SEED));
    cJSON_AddBoolToObject(settings, "ignore_eos", job->ignore_eos);
    cJSON_AddBoolToObject(settings, "stream", request->stream);
    json_add_int(settings, "n_probs", MAX(job->top_logprobs, 0));
    cJSON_AddBoolToObject(settings, "post_sampling_probs", job->scores_draw);
    cJSON *stops = cJSON_AddArrayToObject(settings, "stop");
    for (size_t i = 0; i < job->stop_count - request->profile_stop_count; i++)
        json_add_text(stops, NULL, job->stops[i]);
    if (answer->biases.failed)
        return;
    const struct engine_bias *shown = (const void *)answer->biases.data;
    cJSON *biases = cJSON_AddArrayToObject(settings, "logit_bias");
    for (size_t i = 0; i < answer->biases.size_bytes / sizeof *shown; i++) {
        cJSON *entry = json_append_object(biases);
        json_add_int(entry, "token", shown[i].token);
        cJSON_AddNumberToObject(entry, "bias", shown[i].bias);
    }
}

static const cJSON *follow_path(const cJSON *item, const char *path)
{
    do {
        size_t name_bytes = strcspn(path, "/");
        item = cJSON_IsObject(item) ? item->child : NULL;
        while (item && (strncmp(item->string, path, name_bytes) != 0 || item->string[name_bytes]))
            item = item->next;
        path += name_bytes + (path[name_bytes] == '/');
    } while (item && *path);
    return item;
}

/* Takes over `result`. Each path that leads somewhere is a member's name, slashes and all. */
static cJSON *select_paths(cJSON *result, const cJSON *paths)
{
    cJSON *selection = cJSON_CreateObject();
    for (const cJSON *path = paths->child; path; path = path->next) {
        const cJSON *item = follow_path(result, path->valuestring);
        if (item && !json_get(selection, path->valuestring))
            json_attach(selection, path->valuestring, cJSON_Duplicate(item, true));
    }
    cJSON_Delete(result);
    return selection;
}

static cJSON *describe_end(const struct choice *choice)
{
    static const char *const STOP_TYPES[ENGINE_FINISH_COUNT] = {
        [ENGINE_FINISH_END] = "eos",
        [ENGINE_FINISH_STOP] = "word",
        [ENGINE_FINISH_LENGTH] = "limit",
    };
    const struct answer *answer = choice->answer;
    const struct inference *request = answer->request;
    const struct engine_prompt *prompt =
        &request->job.prompts[choice->index / request->job.choices];
    const char *text = choice->first ? buf_text(&choice->first->text) : "";
    cJSON *result = create_result(choice, request->stream ? "" : text, true);
    json_add_text(result, "model", request->model);
    json_attach(result, "prompt", cJSON_CreateStringReference(prompt->text ? prompt->text : ""));
    json_add_int(result, "tokens_predicted", choice->generated_tokens);
    json_add_int(result, "tokens_evaluated", choice->prompt.tokens);
    /* The last token is drawn, but never fed to the model. */
    json_add_int(result, "tokens_cached",
                 choice->prompt.tokens + MAX(choice->generated_tokens - 1, 0));
    cJSON_AddBoolToObject(result, "has_new_line", strchr(text, '\n') != NULL);
    cJSON_AddBoolToObject(result, "truncated", answer->prompt_was_cut);
    json_add_text(result, "stop_type", STOP_TYPES[choice->finish]);
    json_add_text(result, "stopping_word", choice->stop ? choice->stop : "");
    add_settings(result, answer);
    openai_add_timings(result, answer);
    return request->notes ? select_paths(result, request->notes) : result;
}

static cJSON *whole(const struct answer *answer)
{
    if (answer->choice_count == 1)
        return describe_end(answer->choices);
    cJSON *results = cJSON_CreateArray();
    for (int i = 0; i < answer->choice_count; i++)
        json_attach(results, NULL, describe_end(&answer->choices[i]));
    return results;
}

static cJSON *create_part(struct choice *choice, const char *text)
{
    const struct streamed *streamed = choice->answer->state;
    cJSON *result = create_result(choice, text, false);
    json_add_int(result, "tokens_predicted", streamed->tokens[choice->index]);
    json_add_int(result, "tokens_evaluated", choice->prompt.tokens);
    buf_truncate(&choice->logprobs[LIST_TOKENS], 0);
    buf_truncate(&choice->logprobs[LIST_ODDS], 0);
    return result;
}

static void send_progress(struct choice *choice, struct buf *out)
{
    cJSON *result = create_part(choice, "");
    openai_add_progress(result, choice);
    event_write(out, NULL, result);
}

static void send_part(struct answer *answer, const struct part *part, struct buf *out)
{
    (void)answer;
    event_write(out, NULL, create_part(part->choice, part->text));
}

static void send_finish(struct answer *answer, struct choice *choice, struct buf *out)
{
    (void)answer;
    event_write(out, NULL, describe_end(choice));
}

/* The results with `stop` have said it all. */
static void send_end(struct answer *answer, struct buf *out)
{
    (void)answer, (void)out;
}

static void send_error(cJSON *envelope, struct buf *out)
{
    event_write(out, NULL, envelope);
}

#define ANSWERS                                                                                    \
    .state_bytes = sizeof(struct streamed), .whole = whole, .logprob = add_token,                  \
    .progress = send_progress, .part = send_part, .finish = send_finish,                           \
    .heartbeat = openai_heartbeat, .end = send_end, .fail = openai_fail,                           \
    .fail_relayed = send_error

const struct dialect LLAMA_COMPLETION = {.parse = llama_parse_completion, ANSWERS};
const struct dialect LLAMA_INFILL = {.parse = llama_parse_infill, ANSWERS};
