/* The first byte picks a family and the second the request. The rest is the answer, in which a
 * byte from 0xC0 up stands for one of the family's markers. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "server/chat/reply/marker.h"
#include "server/chat/reply/rules.h"
#include "tests/support/replies.h"

static const char *const templates[] = {
    "<tool_call> <think> <|im_start|>",
    "<function= <parameter= <think>",
    "<|channel|> functions. <|start|> <|end|>",
    "<tool_call> <arg_key>",
    "<｜tool▁calls▁begin｜> ```json <｜User｜>",
    "｜DSML｜ tool_calls>",
    "<|tool_call>call: <|channel>thought",
    "[TOOL_CALLS] [INST]",
    "[TOOL_CALLS] [CALL_ID] [THINK]",
    "<|START_ACTION|> <|START_THINKING|>",
    "<|start_header_id|>ipython \"parameters\": ",
};

static const char tools_json[] =
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"f\": {\"type\": "
    "\"string\"}}}}}, {\"function\": {\"name\": \"g\"}}]";

static void add_marker(struct buf *answer, const struct reply_rules *rules, uint8_t which)
{
    const struct call_format *calls = rules->calls;
    const char *markers[] = {rules->first_call.heads[0],
                             calls->heads[1],
                             calls->separator,
                             calls->section_close,
                             calls->tail,
                             calls->tags.open,
                             calls->tags.open_json,
                             calls->tags.close,
                             rules->reasoning->open,
                             rules->reasoning->close,
                             rules->first_call.envelope,
                             GEMMA_QUOTE,
                             "\"arguments\":",
                             "\"name\":\"f\"",
                             "é"};
    for (const char *at = markers[which % COUNT_OF(markers)]; at && *at; at++) {
        if (*at == MARKER_NAME[0] || *at == MARKER_SKIP[0])
            buf_putc(answer, which & 32 ? 'f' : 'g');
        else
            buf_putc(answer, *at);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (size_bytes < 3)
        return 0;
    cJSON *tools = cJSON_Parse(tools_json);
    struct conversation conversation = {.tools = tools, .parallel_tool_calls = true};
    struct fault fault = {0};
    struct reply_rules *rules =
        reply_rules_create(templates[data[0] % COUNT_OF(templates)], data[1] & 1 ? "<think>" : "",
                           &conversation, &fault);
    /* Set late: the parser must also survive JSON that no grammar has shaped. */
    conversation.format = data[1] & 2 ? ANSWER_JSON_OBJECT : ANSWER_TEXT;
    struct buf answer = {0};
    for (size_t i = 2; i < size_bytes; i++) {
        if (data[i] >= 0xC0)
            add_marker(&answer, rules, data[i]);
        else
            buf_putc(&answer, (char)data[i]);
    }
    buf_putc(&answer, '\0');
    text_scrub(answer.data);
    char *whole = replies_parse(rules, answer.data, answer.size_bytes, 1);
    char *split = replies_parse(rules, answer.data, 0, 1 + data[1] / 32);
    if (strcmp(whole, split) != 0)
        abort();
    free(whole);
    free(split);
    buf_free(&answer);
    reply_rules_free(rules);
    cJSON_Delete(tools);
    return 0;
}
