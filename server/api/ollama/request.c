/* The requests of POST /api/chat and /api/generate. */
#include <math.h>
#include <string.h>

#include "server/api/ollama/ollama.h"
#include "server/inference/own_grammar.h"
#include "server/inference/thinking.h"

static void read_options(const struct fields *body, struct inference *request)
{
    request->stream = field_bool(body, "stream", true);
    ollama_read_load_wishes(body, request);
    struct fields options = fields_child(body, "options");
    /* -2 fills the context, as -1 does here. */
    if (cJSON_GetNumberValue(field_item(&options, "num_predict")) == -2)
        request->has_max_tokens = true;
    else
        inference_read_max_tokens(request, &options, "num_predict");
    inference_read_stops(request, &options, "stop");
    inference_read_sampling(request, &options);

    int32_t top = (int32_t)field_int(body, "top_logprobs", 0, ENGINE_TOP_LOGPROBS_MAX, 0);
    if (field_bool(body, "logprobs", false))
        request->job.top_logprobs = top;
    else if (top > 0)
        fields_refuse(body, "top_logprobs", "needs 'logprobs' to be true");

    /* A conversation is never cut, so only a wish for that is left unread, and reported. */
    static const char *const CUTS[] = {"truncate", "shift"};
    for (size_t i = 0; i < COUNT_OF(CUTS); i++)
        if (cJSON_IsFalse(json_get(body->object, CUTS[i])))
            field_item(body, CUTS[i]);
    inference_refuse_option(body, "_debug_render_only", NAN);
}

static void read_format(const struct fields *body, struct inference *request,
                        struct conversation *conversation)
{
    const cJSON *format = field_item(body, "format");
    const char *word = cJSON_GetStringValue(format);
    if (cJSON_IsObject(format)) {
        conversation->format = ANSWER_JSON_SCHEMA;
        conversation->schema = own_grammar_read_schema(request, body, "format");
    } else if (word && strcmp(word, "json") == 0) {
        conversation->format = ANSWER_JSON_OBJECT;
    } else if (format && (!word || *word)) {
        fields_refuse(body, "format", "must be \"json\" or a JSON schema");
    }
}

void ollama_parse_chat(const struct fields *body, struct inference *request)
{
    ollama_read_messages(body, request);
    for (struct fields tool = fields_first(body, "tools"); tool.object; fields_next(&tool)) {
        struct fields function = fields_child(&tool, field_required(&tool, "function"));
        inference_add_tool(request, field_name(&function, "name"), &function, "parameters");
    }
    read_options(body, request);
    read_format(body, request, &request->conversation);
    inference_read_thinking(request, body, NULL);
}

/* Whether it is "{{ .Prompt }}", which is how editors ask for no template. */
static bool is_bare_template(const char *template)
{
    const char *wanted = "{{.Prompt}}";
    for (; *template; template ++)
        if (*template != ' ' && *template != *wanted++)
            return false;
    return !*wanted;
}

static void read_raw_prompt(const struct fields *body, struct inference *request)
{
    static const char *const NEED_TEMPLATE[] = {"system", "images"};
    for (size_t i = 0; i < COUNT_OF(NEED_TEMPLATE); i++)
        if (!field_is_blank(body, NEED_TEMPLATE[i]))
            fields_refuse(body, NEED_TEMPLATE[i],
                          "needs the chat template, so it cannot go with 'raw' or 'suffix'");
    static cJSON type = {.type = cJSON_String, .string = "type", .valuestring = "object"};
    static const cJSON any_object = {.type = cJSON_Object, .child = &type};
    struct conversation wished = {0};
    read_format(body, request, &wished);
    if (wished.format != ANSWER_TEXT)
        request->json_schema = wished.schema ? wished.schema : &any_object;
    inference_read_gaps(request, body, "prompt", "suffix");
    /* There is no template to turn thinking on. */
    if (cJSON_IsFalse(json_get(body->object, "think")))
        field_item(body, "think");
}

void ollama_parse_generate(const struct fields *body, struct inference *request)
{
    const char *prompt = field_string(body, "prompt");
    const char *template = field_string(body, "template");
    bool raw = field_bool(body, "raw", false);
    if (template && *template) {
        raw = is_bare_template(template);
        if (!raw)
            fields_refuse(body, "template",
                          "is a Go template, which roomd does not run: send the whole prompt with "
                          "'raw', or use the model's `chat_template` setting");
    }
    if (cJSON_GetArraySize(field_array(body, "context")) > 0)
        fields_refuse(body, "context", "is not supported: send the conversation to /api/chat");
    read_options(body, request);
    const char *suffix = field_string(body, "suffix");
    if (raw || (suffix && *suffix)) {
        read_raw_prompt(body, request);
        return;
    }
    const char *system = field_string(body, "system");
    if (system && *system)
        inference_add_message(request, "system", system);
    ollama_add_message(request, "user", prompt ? prompt : "", body);
    read_format(body, request, &request->conversation);
    inference_read_thinking(request, body, NULL);
}
