/* The request's settings in the response object. The Open Responses schema wants every member,
 * also those that a request may leave out. */
#include <math.h>
#include <string.h>

#include "base/json_number.h"
#include "server/api/responses/responses.h"

struct fallback {
    const char *name, *json;
};

static void fill(cJSON *object, const struct fallback *fallbacks, size_t count)
{
    for (size_t i = 0; cJSON_IsObject(object) && i < count; i++) {
        if (json_get(object, fallbacks[i].name))
            continue;
        cJSON_DeleteItemFromObjectCaseSensitive(object, fallbacks[i].name);
        cJSON_AddRawToObject(object, fallbacks[i].name, fallbacks[i].json);
    }
}

static cJSON *member(cJSON *object, const char *name)
{
    return cJSON_GetObjectItemCaseSensitive(object, name);
}

static bool has_type(const cJSON *object, const char *type)
{
    return strcmp(json_get_text(object, "type"), type) == 0;
}

static void fill_inner(cJSON *response)
{
    static const struct fallback tool[] = {
        {"description", "null"}, {"parameters", "null"}, {"strict", "false"}};
    static const struct fallback reasoning[] = {{"effort", "null"}, {"summary", "null"}};
    static const struct fallback format[] = {
        {"name", "\"\""}, {"description", "null"}, {"strict", "false"}};
    cJSON *item = NULL;
    cJSON_ArrayForEach (item, member(response, "tools"))
        if (has_type(item, "function"))
            fill(item, tool, COUNT_OF(tool));
    fill(member(response, "reasoning"), reasoning, COUNT_OF(reasoning));
    if (has_type(member(response, "tool_choice"), "allowed_tools"))
        fill(member(response, "tool_choice"), &(struct fallback){"mode", "\"auto\""}, 1);
    cJSON *text = member(response, "text");
    if (has_type(member(text, "format"), "json_schema"))
        fill(member(text, "format"), format, COUNT_OF(format));
    fill(text, &(struct fallback){"format", "{\"type\":\"text\"}"}, 1);
}

static void echo_sampling(cJSON *response, struct sampling sampling)
{
    static const char *const names[] = {"temperature", "top_p", "presence_penalty",
                                        "frequency_penalty"};
    for (size_t i = 0; i < sampling_parameter_count; i++) {
        const struct sampling_parameter *parameter = &sampling_parameters[i];
        double value = *sampling_field(&sampling, parameter);
        for (size_t k = 0; k < COUNT_OF(names); k++)
            if (strcmp(parameter->name, names[k]) == 0)
                cJSON_AddNumberToObject(response, names[k],
                                        isnan(value) ? parameter->usual : value);
    }
}

void responses_echo_request(cJSON *response, const struct inference *request)
{
    static const struct fallback echoed[] = {
        {"instructions", "null"},
        {"max_tool_calls", "null"},
        {"metadata", "{}"},
        {"parallel_tool_calls", "true"},
        {"prompt_cache_key", "null"},
        {"reasoning", "null"},
        {"safety_identifier", "null"},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"tool_choice", "\"auto\""},
        {"tools", "[]"},
    };
    static const struct fallback fixed[] = {
        {"background", "false"},         {"previous_response_id", "null"},
        {"service_tier", "\"default\""}, {"store", "false"},
        {"top_logprobs", "0"},           {"truncation", "\"disabled\""},
    };
    for (size_t i = 0; i < COUNT_OF(echoed); i++)
        json_attach(response, echoed[i].name,
                    json_copy_to_print(json_get(request->body, echoed[i].name)));
    fill_inner(response);
    fill(response, echoed, COUNT_OF(echoed));
    fill(response, fixed, COUNT_OF(fixed));
    if (request->job.max_tokens >= 0)
        json_add_int(response, "max_output_tokens", request->job.max_tokens);
    else
        cJSON_AddNullToObject(response, "max_output_tokens");
    echo_sampling(response, request->job.sampling);
}
