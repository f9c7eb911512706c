/* The input is a template, then optionally a NUL and a JSON array of messages. Without messages
 * the interpreter runs alone; with them, all of prompt_render does, and the prompt is mapped. */
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "server/chat/jinja/jinja.h"
#include "server/chat/template/prompt.h"
#include "server/inference/prompt_map.h"

static const char sample[] =
    "{\"n\":7,\"word\":\" h\xc3\xa9llo\\n<\",\"numbers\":[3,1.5,null,true],"
    "\"table\":{\"a\":1,\"B\":[\"x\"]},\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}],"
    "\"tools\":[{\"type\":\"function\",\"function\":{\"name\":\"find\"}}]}";

static void check_text(const char *text, size_t size_bytes)
{
    if (text[size_bytes] || u8_check((const uint8_t *)text, size_bytes))
        abort();
}

static void run_interpreter(const char *source, const cJSON *variables)
{
    struct fault fault;
    struct jinja_output out;
    struct jinja_template *template = jinja_parse(source, strlen(source), &fault);
    if (template && jinja_render(template, variables, &out, &fault) == 0) {
        check_text(out.text, out.size_bytes);
        free(out.text);
        free(out.from_client);
    }
    jinja_free(template);
}

static void check_map(const struct conversation *conversation, const struct prompt *prompt)
{
    struct engine_prompt rendered = {prompt->text, prompt->text_bytes, prompt->literals,
                                     .literal_count = prompt->literal_count};
    struct prompt_map map;
    struct fault fault;
    if (prompt_map_make(conversation, &rendered, &map, &fault) < 0)
        abort();
    for (size_t at = 0; at <= prompt->text_bytes; at += 1 + prompt->text_bytes / 64) {
        struct prompt_place place = prompt_map_find(&map, (uint32_t)at);
        if (place.message < 0 || place.message > place.message_count || place.offset_bytes < -1)
            abort();
    }
    prompt_map_free(&map);
}

static void run_prompt(const char *source, const cJSON *messages, const cJSON *tools, size_t seed)
{
    struct conversation conversation = {
        .messages = messages, .tools = seed & 1 ? tools : NULL, .continue_last = seed & 2};
    struct prompt prompt;
    struct fault fault;
    if (prompt_render(&(struct prompt_template){source, "<s>", "</s>", {0}}, &conversation, &prompt,
                      &fault) < 0)
        return;
    check_text(prompt.text, prompt.text_bytes);
    for (size_t i = 0, end = 0; i < prompt.literal_count; end = prompt.literals[i++].end_bytes) {
        struct text_span span = prompt.literals[i];
        if (span.start_bytes < end || span.end_bytes <= span.start_bytes ||
            span.end_bytes > prompt.text_bytes)
            abort();
    }
    check_map(&conversation, &prompt);
    prompt_free(&prompt);
}

static bool is_message(const cJSON *message)
{
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};
    const char *role = json_get_string(message, "role");
    bool valid = false;
    for (size_t i = 0; role && i < COUNT_OF(roles); i++)
        valid |= strcmp(role, roles[i]) == 0;
    const cJSON *calls = json_get(message, "tool_calls");
    const cJSON *call = NULL;
    cJSON_ArrayForEach (call, calls)
        valid &= json_get_string(call, "id") &&
                 json_get_string(json_get(call, "function"), "name") &&
                 json_get_string(json_get(call, "function"), "arguments");
    return valid && json_get_string(message, "content") && (!calls || cJSON_IsArray(calls));
}

/* What conversation.h promises; fuzz_request covers the dialects that see to it. */
static bool is_conversation(const cJSON *messages)
{
    const cJSON *message = NULL;
    cJSON_ArrayForEach (message, messages)
        if (!is_message(message))
            return false;
    return cJSON_IsArray(messages) && cJSON_GetArraySize(messages) > 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct fault fault;
    struct buf input = {0};
    buf_add(&input, data, size_bytes);
    const char *source = buf_text(&input);
    size_t rest = strlen(source) + 1;
    cJSON *variables = json_parse(sample, strlen(sample), &fault);
    cJSON *messages =
        rest < size_bytes ? json_parse(source + rest, size_bytes - rest, &fault) : NULL;
    if (is_conversation(messages))
        run_prompt(source, messages, json_get(variables, "tools"), size_bytes);
    else
        run_interpreter(source, variables);
    cJSON_Delete(messages);
    cJSON_Delete(variables);
    buf_free(&input);
    return 0;
}
