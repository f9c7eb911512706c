/* The first byte picks a family and the second the request. The rest is the answer, in which a
 * byte from 0xC0 up stands for one of the family's markers. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "server/chat/reply/rules.h"
#include "tests/support/call_templates.h"
#include "tests/support/replies.h"

static const char tools_json[] =
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"f\": {\"type\": "
    "\"string\"}}}}}, {\"function\": {\"name\": \"g\"}}]";

static void add_marker(struct buf *answer, const struct reply_rules *rules, uint8_t which)
{
    const struct syntax *syntax = rules->reading.syntax;
    const struct call_format *calls = &syntax->calls;
    const char *markers[] = {syntax->first_call.heads[0],
                             calls->heads[1],
                             calls->separator,
                             calls->section_close,
                             calls->tail,
                             calls->tags.open,
                             calls->tags.open_json,
                             calls->tags.close,
                             rules->reasoning.open,
                             rules->reasoning.close,
                             syntax->first_call.envelope,
                             calls->raw_quote,
                             "\"arguments\":",
                             "\"name\":\"f\"",
                             "é"};
    for (const char *at = markers[which % COUNT_OF(markers)]; at && *at && *at != MARKER_UNTIL[0];
         at++) {
        if (*at == MARKER_NAME[0] || *at == MARKER_SKIP[0])
            buf_putc(answer, which & 32 ? 'f' : 'g');
        else
            buf_putc(answer, *at);
    }
}

static void check_arguments(const char *transcript)
{
    cJSON *parts = cJSON_Parse(transcript);
    const cJSON *part = NULL;
    cJSON_ArrayForEach (part, parts) {
        if (part->child->valueint != REPLY_CALL_NAME)
            continue;
        if (!part->next || part->next->child->valueint != REPLY_CALL_ARGUMENTS)
            abort();
        /* cJSON refuses half a surrogate pair and deep nesting, which are JSON. */
        const char *text = part->next->child->next->valuestring;
        cJSON *arguments = cJSON_ParseWithOpts(text, NULL, true);
        if (!cJSON_IsObject(arguments) && !strcasestr(text, "\\ud") &&
            strlen(text) < CJSON_NESTING_LIMIT)
            abort();
        cJSON_Delete(arguments);
    }
    cJSON_Delete(parts);
}

/* Kept, since building a grammar takes far longer than reading an answer. */
static struct reply_rules *rules_for(size_t template)
{
    static struct conversation conversation = {.parallel_tool_calls = true};
    static struct reply_rules *kept[CALL_TEMPLATE_COUNT];
    struct fault fault = {0};
    if (!conversation.tools)
        conversation.tools = cJSON_Parse(tools_json);
    if (!kept[template])
        kept[template] = reply_rules_create(call_template(template), "", &conversation, &fault);
    return kept[template];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (size_bytes < 3)
        return 0;
    struct reply_rules *rules = rules_for(data[0] % CALL_TEMPLATE_COUNT);
    rules->reading.reasoning_open = data[1] & 1;
    /* Set late: the parser must also survive JSON that no grammar has shaped. */
    rules->reading.json_answer = data[1] & 2;
    bool cut_off = data[1] & 4;
    struct buf answer = {0};
    for (size_t i = 2; i < size_bytes; i++) {
        if (data[i] >= 0xC0)
            add_marker(&answer, rules, data[i]);
        else
            buf_putc(&answer, (char)data[i]);
    }
    buf_putc(&answer, '\0');
    text_scrub(answer.data);
    char *whole = replies_parse(rules, answer.data, answer.size_bytes, 1, cut_off);
    char *split = replies_parse(rules, answer.data, 0, 1 + data[1] / 32, cut_off);
    if (strcmp(whole, split) != 0)
        abort();
    if (!cut_off)
        check_arguments(whole);
    free(whole);
    free(split);
    buf_free(&answer);
    return 0;
}
