/* The response object and its output items. */
#include <string.h>
#include <time.h>

#include "server/api/responses/responses.h"
#include "server/api/responses/tools.h"

static const struct {
    const char *type, *id_prefix;
} ITEMS[] = {
    [ITEM_REASONING] = {"reasoning", "rs"},
    [ITEM_MESSAGE] = {"message", "msg"},
    [ITEM_FUNCTION_CALL] = {"function_call", "fc"},
    [ITEM_CUSTOM_CALL] = {"custom_tool_call", "ctc"},
};

static const char *const STATUSES[] = {
    [STATUS_IN_PROGRESS] = "in_progress",
    [STATUS_COMPLETED] = "completed",
    [STATUS_INCOMPLETE] = "incomplete",
    [STATUS_FAILED] = "failed",
};

struct item responses_item(const struct answer *answer, const struct segment *segment)
{
    struct item item = {.segment = segment,
                        .type = segment->kind == SEGMENT_TEXT ? ITEM_MESSAGE : ITEM_REASONING};
    if (segment->kind == SEGMENT_CALL) {
        item.tool = responses_find_tool(answer->request, segment->name);
        item.type = item.tool && item.tool->custom ? ITEM_CUSTOM_CALL : ITEM_FUNCTION_CALL;
    }
    (void)snprintf(item.id, sizeof item.id, "%.3s_%s%04x", ITEMS[item.type].id_prefix, answer->id,
                   (unsigned)segment->index);
    return item;
}

cJSON *responses_item_text(const struct item *item)
{
    const char *text = buf_text(&item->segment->text);
    /* Arguments of another shape go out as they are, for the tool to tell the model so. */
    cJSON *arguments = item->type == ITEM_CUSTOM_CALL ? cJSON_Parse(text) : NULL;
    const char *input = json_get_string(arguments, "input");
    cJSON *result = cJSON_CreateString(input ? input : text);
    cJSON_Delete(arguments);
    return result;
}

cJSON *responses_describe_part(const struct item *item, const char *text)
{
    cJSON *part = cJSON_CreateObject();
    json_add_text(part, "type", item->type == ITEM_MESSAGE ? "output_text" : "reasoning_text");
    json_add_text(part, "text", text);
    if (item->type == ITEM_MESSAGE) {
        cJSON_AddArrayToObject(part, "annotations");
        cJSON_AddArrayToObject(part, "logprobs");
    }
    return part;
}

static void describe_call(cJSON *object, const struct item *item, bool filled)
{
    json_add_text(object, "call_id", item->segment->call_id);
    json_add_text(object, "name", item->tool ? item->tool->name : item->segment->name);
    if (item->tool && item->tool->namespace_name)
        json_add_text(object, "namespace", item->tool->namespace_name);
    json_attach(object, item->type == ITEM_CUSTOM_CALL ? "input" : "arguments",
                filled ? responses_item_text(item) : cJSON_CreateString(""));
}

cJSON *responses_describe_item(const struct item *item, enum item_status status)
{
    bool filled = status != STATUS_IN_PROGRESS;
    cJSON *object = cJSON_CreateObject();
    json_add_text(object, "id", item->id);
    json_add_text(object, "type", ITEMS[item->type].type);
    json_add_text(object, "status", STATUSES[status]);
    if (item->segment->kind == SEGMENT_CALL) {
        describe_call(object, item, filled);
        return object;
    }
    if (item->type == ITEM_MESSAGE)
        json_add_text(object, "role", "assistant");
    else
        cJSON_AddArrayToObject(object, "summary");
    cJSON *content = cJSON_AddArrayToObject(object, "content");
    if (filled)
        json_attach(content, NULL, responses_describe_part(item, buf_text(&item->segment->text)));
    return object;
}

enum item_status responses_final_status(const struct answer *answer)
{
    return answer->choices->finish == ENGINE_FINISH_LENGTH ? STATUS_INCOMPLETE : STATUS_COMPLETED;
}

static cJSON *describe_error(const struct problem *problem)
{
    struct problem worded = *problem;
    if (strcmp(worded.fault.param, "messages") == 0)
        COPY_TEXT(worded.fault.param, "input");
    else if (strcmp(worded.fault.param, "response_format") == 0)
        COPY_TEXT(worded.fault.param, "text.format");
    return problem_error(&worded);
}

/* Inside a response, an error always has a code. */
static cJSON *describe_failure(const struct problem *problem)
{
    cJSON *error = describe_error(problem);
    if (!json_get(error, "code")) {
        cJSON_DeleteItemFromObjectCaseSensitive(error, "code");
        json_add_text(error, "code", json_get_text(error, "type"));
    }
    return error;
}

cJSON *responses_envelope(const struct problem *problem)
{
    cJSON *body = cJSON_CreateObject();
    json_attach(body, "error", describe_error(problem));
    return body;
}

static cJSON *describe_usage(const struct answer *answer)
{
    cJSON *usage = cJSON_CreateObject();
    json_add_int(usage, "input_tokens", answer->prompt_tokens);
    cJSON *input = cJSON_AddObjectToObject(usage, "input_tokens_details");
    json_add_int(input, "cached_tokens", answer->cached_tokens);
    json_add_int(input, "cache_write_tokens", 0);
    json_add_int(usage, "output_tokens", answer->generated_tokens);
    /* Clients require the member. The engine does not count reasoning apart from the rest. */
    json_add_int(cJSON_AddObjectToObject(usage, "output_tokens_details"), "reasoning_tokens", 0);
    json_add_int(usage, "total_tokens", answer->prompt_tokens + answer->generated_tokens);
    return usage;
}

cJSON *responses_describe(const struct answer *answer, enum item_status status,
                          const struct problem *problem)
{
    char id[64];
    (void)snprintf(id, sizeof id, "resp_%s", answer->id);
    cJSON *response = cJSON_CreateObject();
    json_add_text(response, "id", id);
    json_add_text(response, "object", "response");
    json_add_int(response, "created_at", answer->created_s);
    if (status == STATUS_COMPLETED)
        json_add_int(response, "completed_at", time(NULL));
    else
        cJSON_AddNullToObject(response, "completed_at");
    json_add_text(response, "model", answer->request->model);
    json_add_text(response, "status", STATUSES[status]);
    json_attach(response, "error", problem ? describe_failure(problem) : cJSON_CreateNull());
    cJSON_AddRawToObject(response, "incomplete_details",
                         status == STATUS_INCOMPLETE ? "{\"reason\":\"max_output_tokens\"}"
                                                     : "null");
    cJSON *output = cJSON_AddArrayToObject(response, "output");
    enum item_status last_status = problem ? STATUS_INCOMPLETE : status;
    for (const struct segment *segment = answer->choices->first; segment; segment = segment->next) {
        struct item item = responses_item(answer, segment);
        json_attach(output, NULL,
                    responses_describe_item(&item, segment->next ? STATUS_COMPLETED : last_status));
    }
    responses_echo_request(response, answer->request);
    bool counted = status == STATUS_COMPLETED || status == STATUS_INCOMPLETE;
    json_attach(response, "usage", counted ? describe_usage(answer) : cJSON_CreateNull());
    return response;
}
