/* A refusal as llama-server writes it: `code` is the status, so roomd's own code is `reason`. */
#include "server/api/llama/llama.h"

static const char *type_of(const struct problem *problem)
{
    if (problem->fault.kind == FAULT_TOO_LONG)
        return "exceed_context_size_error";
    switch (problem->status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 429:
    case 503:
        return "unavailable_error";
    default:
        return problem->status < 500 ? "invalid_request_error" : "server_error";
    }
}

static void copy_figure(cJSON *error, const char *name, const cJSON *figure)
{
    if (figure)
        json_attach(error, name, cJSON_Duplicate(figure, false));
}

cJSON *llama_envelope(const struct problem *problem)
{
    cJSON *body = cJSON_CreateObject();
    cJSON *error = json_attach(body, "error", problem_error(problem));
    cJSON_DeleteItemFromObjectCaseSensitive(error, "code");
    cJSON_DeleteItemFromObjectCaseSensitive(error, "type");
    json_add_int(error, "code", problem->status);
    json_add_text(error, "type", type_of(problem));
    json_add_text(error, "reason", problem->code);
    copy_figure(error, "n_prompt_tokens", json_get(problem->figures, "prompt_tokens"));
    copy_figure(error, "n_ctx", json_get(problem->figures, "context_length"));
    return body;
}
