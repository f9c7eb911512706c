/* The request of POST /v1/chat/completions. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/api/openai/openai.h"
#include "server/inference/own_grammar.h"
#include "server/inference/past_reasoning.h"
#include "server/inference/thinking.h"

static const char *const ROLES[] = {"system", "developer", "user", "assistant", "tool", NULL};
static const char *const FUNCTION_ONLY[] = {"function", NULL};

static void copy_string(cJSON *message, const char *name, const char *text)
{
    if (text && text[0])
        json_attach(message, name, cJSON_CreateStringReference(text));
}

static void read_assistant(const struct fields *given, cJSON *message, struct inference *request)
{
    copy_string(message, "reasoning_content", inference_read_reasoning(request, given));
    /* Mistral's, DeepSeek's and Kimi's clients mark the message itself. */
    if (!given->object->next) {
        bool prefix = field_bool(given, "prefix", false);
        request->conversation.continue_last |= field_bool(given, "partial", false) || prefix;
    }
    for (struct fields call = fields_first(given, "tool_calls"); call.object; fields_next(&call)) {
        field_choice(&call, "type", FUNCTION_ONLY, 0);
        struct fields function = fields_child(&call, field_required(&call, "function"));
        inference_add_call(message, field_string(&call, "id"), field_name(&function, "name"),
                           field_item(&function, "arguments"));
    }
    inference_refuse_option(given, "function_call", NAN);
}

/* Returns the last message's role. */
static const char *read_messages(const struct fields *body, struct inference *request)
{
    const char *role = "";
    field_required(body, "messages");
    for (struct fields given = fields_first(body, "messages"); given.object; fields_next(&given)) {
        role = ROLES[field_choice(&given, field_required(&given, "role"), ROLES, 0)];
        bool assistant = strcmp(role, "assistant") == 0;
        if (!assistant && strcmp(role, "tool") != 0)
            field_required(&given, "content");
        cJSON *message =
            inference_add_message(request, role, inference_read_text(request, &given, "content"));
        copy_string(message, "name", field_string(&given, "name"));
        copy_string(message, "tool_call_id", field_string(&given, "tool_call_id"));
        if (assistant)
            read_assistant(&given, message, request);
    }
    if (!role[0])
        fields_refuse(body, "messages", "must hold at least one message");
    return role;
}

/* {"type": "function", "function": {...}}, as tools and choices of them are written. */
static struct fields function_of(const struct fields *entry)
{
    field_choice(entry, "type", FUNCTION_ONLY, 0);
    return fields_child(entry, field_required(entry, "function"));
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* `allowed` narrows the tools, if it has an object. */
static void read_tools(const struct fields *body, const struct fields *allowed,
                       struct inference *request)
{
    size_t count = (size_t)cJSON_GetArraySize(field_array(allowed, "tools"));
    const char **names = inference_alloc(request, body, count, sizeof *names);
    for (struct fields tool = fields_first(allowed, "tools"); tool.object; fields_next(&tool)) {
        struct fields function = function_of(&tool);
        names[tool.index] = field_name(&function, "name");
    }
    if (!fields_ok(body))
        return;
    qsort(names, count, sizeof *names, compare_names);
    for (struct fields tool = fields_first(body, "tools"); tool.object; fields_next(&tool)) {
        struct fields function = function_of(&tool);
        const char *name = field_name(&function, "name");
        if (!allowed->object || bsearch(&name, names, count, sizeof *names, compare_names))
            inference_add_tool(request, name, &function, "parameters");
        else
            fields_take_whole(&tool);
    }
}

static void read_tool_use(const struct fields *body, struct inference *request)
{
    int mode = TOOL_CHOICE_NAMED;
    const char *name = NULL;
    struct fields choice = {.fault = body->fault};
    if (cJSON_IsObject(json_get(body->object, "tool_choice")))
        choice = fields_child(body, "tool_choice");
    struct fields allowed = fields_child(&choice, "allowed_tools");
    if (!choice.object) {
        mode = field_choice(body, "tool_choice", OPENAI_TOOL_MODES, TOOL_CHOICE_AUTO);
    } else if (allowed.object) {
        mode = field_choice(&allowed, "mode", OPENAI_TOOL_MODES, TOOL_CHOICE_AUTO);
    } else {
        struct fields function = function_of(&choice);
        name = field_name(&function, "name");
    }
    read_tools(body, &allowed, request);
    inference_choose_tool(request, body, (enum tool_choice)mode, name);
    request->conversation.parallel_tool_calls = field_bool(body, "parallel_tool_calls", true);
}

static void read_format(const struct fields *body, struct inference *request)
{
    struct conversation *conversation = &request->conversation;
    struct fields format = fields_child(body, "response_format");
    if (!format.object)
        return;
    conversation->format = (enum answer_format)field_choice(
        &format, field_required(&format, "type"), OPENAI_FORMATS, ANSWER_TEXT);
    if (conversation->format == ANSWER_TEXT)
        return;
    /* llama-server's clients put the schema beside the type. */
    conversation->schema = fields_child(&format, "schema").object;
    bool is_wrapped = conversation->format == ANSWER_JSON_SCHEMA &&
                      json_get(json_get(format.object, "json_schema"), "schema");
    if (conversation->schema && !is_wrapped) {
        conversation->schema = own_grammar_read_schema(request, &format, "schema");
        conversation->format = ANSWER_JSON_SCHEMA;
    } else if (conversation->format == ANSWER_JSON_SCHEMA) {
        struct fields named = fields_child(&format, field_required(&format, "json_schema"));
        conversation->schema = fields_child(&named, field_required(&named, "schema")).object;
        conversation->schema_strict = field_bool(&named, "strict", false);
    }
}

static void read_logprobs(const struct fields *body, struct engine_job *job)
{
    int32_t top = (int32_t)field_int(body, "top_logprobs", 0, ENGINE_TOP_LOGPROBS_MAX, 0);
    if (field_bool(body, "logprobs", false))
        job->top_logprobs = top;
    else if (top > 0)
        fields_refuse(body, "top_logprobs", "needs 'logprobs' to be true");
}

static void refuse_unsupported(const struct fields *body)
{
    static const char *const NAMES[] = {"audio", "chat_template", "documents", "echo",
                                        "web_search_options"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        inference_refuse_option(body, NAMES[i], NAN);
    if (cJSON_GetArraySize(field_array(body, "functions")) > 0)
        fields_refuse(body, "functions", "is not supported: use 'tools'");
    const cJSON *modalities = field_array(body, "modalities");
    const cJSON *modality = NULL;
    cJSON_ArrayForEach (modality, modalities) {
        if (!cJSON_IsString(modality) || strcmp(modality->valuestring, "text") != 0)
            fields_refuse(body, "modalities", "may hold only \"text\"");
    }
}

void openai_chat_parse(const struct fields *body, struct inference *request)
{
    struct conversation *conversation = &request->conversation;
    const char *last_role = read_messages(body, request);
    openai_read_options(body, request);
    read_tool_use(body, request);
    read_format(body, request);
    read_logprobs(body, &request->job);
    inference_read_thinking(request, body, NULL);
    conversation->continue_last |= field_bool(body, "continue_final_message", false);
    if (conversation->continue_last && strcmp(last_role, "assistant") != 0)
        fields_refuse(body, "continue_final_message",
                      "needs the last message to be an assistant's");
    conversation->no_cue = !field_bool(body, "add_generation_prompt", true);
    if (conversation->no_cue && !conversation->continue_last && !request->only_renders)
        fields_refuse(body, "add_generation_prompt",
                      "can be false only with 'continue_final_message'");
    refuse_unsupported(body);
}
