#include "server/http/problem.h"

#include <stdarg.h>

#include "base/account.h"

static const char BAD_REQUEST[] = "invalid_request_error";
static const char SERVER_ERROR[] = "server_error";

static const struct {
    const char *type, *code;
    unsigned status;
    int32_t retry_after_s;
} CLASSES[FAULT_KIND_COUNT] = {
    [FAULT_NONE] = {SERVER_ERROR, "internal_error", 500, 0},
    [FAULT_INVALID] = {BAD_REQUEST, "invalid_request", 400, 0},
    [FAULT_TOO_LONG] = {BAD_REQUEST, "context_length_exceeded", 400, 0},
    [FAULT_TOO_LARGE] = {BAD_REQUEST, "request_too_large", 413, 0},
    [FAULT_NOT_FOUND] = {BAD_REQUEST, "model_not_found", 404, 0},
    [FAULT_BAD_FILE] = {BAD_REQUEST, "model_invalid", 422, 0},
    [FAULT_QUEUE_FULL] = {"rate_limit_error", "queue_full", 429, 1},
    [FAULT_NO_ROOM] = {"insufficient_memory", "no_room", 503, 0},
    [FAULT_BUDGET_UNKNOWN] = {SERVER_ERROR, "budget_unknown", 503, 0},
    [FAULT_NO_MEMORY] = {"insufficient_memory", "out_of_memory", 503, 1},
    [FAULT_ENGINE] = {SERVER_ERROR, "engine_failed", 502, 0},
    [FAULT_TIMEOUT] = {SERVER_ERROR, "load_timeout", 504, 0},
    [FAULT_STOPPING] = {SERVER_ERROR, "shutting_down", 503, 5},
    [FAULT_CANCELLED] = {BAD_REQUEST, "cancelled", 409, 0},
    [FAULT_SYSTEM] = {SERVER_ERROR, "internal_error", 500, 0},
};

const char PROBLEM_OUT_OF_MEMORY[] =
    "{\"error\":{\"message\":\"out of memory while writing the answer\","
    "\"type\":\"insufficient_memory\",\"code\":\"out_of_memory\",\"param\":null}}";

int problem_refuse(struct problem *problem, unsigned status, const char *code, const char *format,
                   ...)
{
    char message[sizeof problem->fault.message];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    problem->status = status;
    problem->code = code;
    return fault_set(&problem->fault, FAULT_INVALID, "%s", message);
}

void problem_classify(struct problem *problem)
{
    /* Whatever the code that met the refusal made of it. */
    if (!problem->status && account_explain(&problem->fault))
        json_take_failure();
    enum fault_kind kind = problem->fault.kind;
    if (!problem->status)
        problem->status = CLASSES[kind].status;
    if (!problem->type)
        problem->type = CLASSES[kind].type;
    if (!problem->code)
        problem->code = CLASSES[kind].code;
    if (!problem->retry_after_s && !problem->final)
        problem->retry_after_s = CLASSES[kind].retry_after_s;
}

cJSON *problem_error(const struct problem *problem)
{
    cJSON *error = cJSON_CreateObject();
    json_add_text(error, "message", problem->fault.message);
    json_add_text(error, "type", problem->type);
    json_add_text(error, "code", problem->code);
    json_add_text(error, "param", problem->fault.param[0] ? problem->fault.param : NULL);
    const cJSON *figure = NULL;
    cJSON_ArrayForEach (figure, problem->figures)
        json_attach(error, figure->string, cJSON_Duplicate(figure, true));
    return error;
}

cJSON *problem_plain_envelope(const struct problem *problem)
{
    cJSON *body = cJSON_CreateObject();
    json_attach(body, "error", problem_error(problem));
    return body;
}

void problem_clear(struct problem *problem)
{
    cJSON_Delete(problem->figures);
    *problem = (struct problem){0};
}
