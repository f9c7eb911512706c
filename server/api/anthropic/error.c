/* Failures, as Anthropic's clients expect them. */
#include "server/api/anthropic/messages.h"

#include <string.h>

static const char *error_type(const struct problem *problem)
{
    static const struct {
        unsigned status;
        const char *type;
    } TYPES[] = {
        {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
        {413, "request_too_large"},    {429, "rate_limit_error"}, {504, "timeout_error"},
    };
    /* A refusal is the same object on every route. */
    if (problem->fault.kind == FAULT_NO_ROOM)
        return problem->type;
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (TYPES[i].status == problem->status)
            return TYPES[i].type;
    }
    return problem->status < 500 ? "invalid_request_error" : "api_error";
}

cJSON *messages_envelope(const struct problem *problem)
{
    struct problem worded = *problem;
    worded.type = error_type(problem);
    int64_t tokens = 0;
    int64_t context = 0;
    const char *advice = problem->fault.message + strcspn(problem->fault.message, ";");
    /* Claude Code compacts its conversation on the words up to "maximum". A prompt that just fills
     * the context leaves no room for the answer, so the maximum is then one less. */
    if (json_to_int(json_get(problem->figures, "prompt_tokens"), &tokens) &&
        json_to_int(json_get(problem->figures, "context_length"), &context))
        fault_set(&worded.fault, FAULT_TOO_LONG,
                  "prompt is too long: %lld tokens > %lld maximum; this model's maximum context "
                  "length is %lld tokens%s",
                  (long long)tokens, (long long)MIN(context, tokens - 1), (long long)context,
                  advice);
    COPY_TEXT(worded.fault.param, problem->fault.param);
    cJSON *body = cJSON_CreateObject();
    json_add_text(body, "type", "error");
    json_attach(body, "error", problem_error(&worded));
    return body;
}
