/* The input is a schema. Its length picks how it is used: as a response format, or as a forced
 * tool's parameters in one of the syntaxes. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/reply/reply.h"
#include "server/chat/schema/check.h"
#include "server/chat/schema/gbnf.h"
#include "tests/support/call_templates.h"

/* libllama refuses a grammar that uses a rule it does not define. */
static void check_rules(const char *grammar)
{
    static char state[GBNF_RULES_MAX + 1]; /* 1: used; 2: defined */
    long last = 0;
    for (const char *at = grammar; *at; at++) {
        if (*at == '"' || *at == '[') {
            char end = *at == '[' ? ']' : '"';
            for (at++; *at != end; at++)
                at += *at == '\\';
        } else if (*at == 'r' && isdigit((unsigned char)at[1])) {
            long rule = strtol(at + 1, NULL, 10);
            state[rule] |= at == grammar || at[-1] == '\n' ? 2 : 1;
            last = MAX(last, rule);
        }
    }
    if (memchr(state, 1, (size_t)last + 1))
        abort();
    memset(state, 0, (size_t)last + 1);
}

/* A schema is JSON too, and so serves as the answer to check against it. */
static void check_as_answer(const cJSON *schema, const uint8_t *data, size_t size_bytes)
{
    struct buf answer = {0};
    struct fault fault = {0};
    buf_add(&answer, data, size_bytes);
    if (schema_check(schema, &answer, "", &fault) < 0 && fault.kind != FAULT_INVALID)
        abort();
    buf_free(&answer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct buf text = {0};
    struct fault fault = {0};
    buf_puts(&text, "[{\"function\": {\"name\": \"f\", \"strict\": true, \"parameters\": ");
    buf_add(&text, data, size_bytes);
    buf_puts(&text, "}}]");
    cJSON *tools = json_parse(text.data, text.size_bytes, &fault);
    buf_free(&text);
    if (cJSON_GetArraySize(tools) == 1 &&
        json_get_string(json_get(tools->child, "function"), "name")) {
        const char *template = size_bytes % 2 ? call_template(size_bytes / 2) : "";
        struct conversation conversation = {
            .tools = *template ? tools : NULL,
            .tool_choice = TOOL_CHOICE_REQUIRED,
            .format = ANSWER_JSON_SCHEMA,
            .schema = json_get(json_get(tools->child, "function"), "parameters"),
        };
        struct reply_rules *rules = reply_rules_create(template, "", &conversation, &fault);
        if (rules)
            check_rules(reply_rules_constraint(rules).grammar);
        else if (fault.kind != FAULT_INVALID)
            abort();
        reply_rules_free(rules);
        check_as_answer(conversation.schema, data, size_bytes);
    }
    cJSON_Delete(tools);
    return 0;
}
