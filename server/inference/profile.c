#include "server/inference/profile.h"

#include <string.h>

_Static_assert((size_t)MODEL_STOP_MAX_BYTES <= ENGINE_STOP_MAX_BYTES, "an engine takes any stop");

/* They add to the request's: a name's stops often stand for an end of turn that the model lacks. */
static int add_stops(const struct text_list *own, struct inference *request, struct fault *fault)
{
    struct engine_job *job = &request->job;
    if (!own->count)
        return 0;
    if (job->stop_count + own->count > ENGINE_STOPS_MAX)
        return fault_invalid(fault, "stop",
                             "the request has %zu stop strings and the model's settings have %zu; "
                             "at most %d are accepted in all",
                             job->stop_count, own->count, ENGINE_STOPS_MAX);
    const char **stops =
        (const char **)arena_take(&request->arena, (job->stop_count + own->count) * sizeof *stops);
    if (!stops)
        return fault_no_memory(fault);
    for (size_t i = 0; i < job->stop_count; i++)
        stops[i] = job->stops[i];
    for (size_t i = 0; i < own->count; i++)
        stops[job->stop_count++] = own->items[i];
    job->stops = stops;
    request->profile_stop_count = own->count;
    return 0;
}

/* Only the opening messages count, so that a later reminder does not change a cached prefix. */
static bool has_system_prompt(const cJSON *messages)
{
    for (const cJSON *message = messages->child; message; message = message->next) {
        const char *role = json_get_text(message, "role");
        if (strcmp(role, "system") != 0 && strcmp(role, "developer") != 0)
            return false;
        if (*json_get_text(message, "content"))
            return true;
    }
    return false;
}

static int add_system_prompt(const char *text, struct inference *request, struct fault *fault)
{
    if (!*text || has_system_prompt(request->messages))
        return 0;
    cJSON *message = inference_add_message(request, "system", text);
    if (json_take_failure())
        return fault_no_memory(fault);
    cJSON_InsertItemInArray(request->messages, 0,
                            cJSON_DetachItemViaPointer(request->messages, message));
    return 0;
}

/* Whether the name's `effort` would overrule something that the request says. */
static bool decides_effort(const struct inference *request, const char *effort)
{
    const struct conversation *conversation = &request->conversation;
    const cJSON *kwargs = conversation->template_kwargs;
    if ((conversation->reasoning_effort && !request->effort_implied) ||
        json_get(kwargs, "reasoning_effort"))
        return true;
    return strcmp(effort, "none") == 0 &&
           (request->asks_to_think || json_get(kwargs, "enable_thinking") ||
            json_get(kwargs, "thinking") || json_get(kwargs, "thinking_budget"));
}

int profile_apply(const struct model_settings *settings, struct inference *request,
                  struct fault *fault)
{
    if (request->job.task == ENGINE_TASK_GENERATE) {
        sampling_fill(&request->job.sampling, &settings->sampling);
        if (settings->max_tokens && !request->has_max_tokens)
            request->job.max_tokens = settings->max_tokens;
        if (settings->seed >= 0 && !request->names_seed) {
            request->job.has_seed = true;
            request->job.seed = (uint64_t)settings->seed;
        }
        if (add_stops(&settings->stop, request, fault) < 0)
            return -1;
    } else if (request->job.task != ENGINE_TASK_COUNT_TOKENS && !request->has_truncation) {
        request->job.truncation.wanted = settings->truncate;
    }
    if (!request->messages)
        return 0;
    const char *effort = settings->reasoning_effort;
    if (strcmp(effort, "auto") != 0 && !decides_effort(request, effort)) {
        request->conversation.reasoning_effort = effort;
        request->effort_implied = false;
    }
    return add_system_prompt(settings->system_prompt, request, fault);
}
