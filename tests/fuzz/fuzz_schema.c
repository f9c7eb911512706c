/* The input is a schema. Its length picks how it is used: as a response format, or as a forced
 * tool's parameters in one of the syntaxes. */
#include <stdlib.h>

#include "engine/grammar/program.h"
#include "server/chat/reply/reply.h"
#include "server/chat/schema/check.h"
#include "tests/support/call_templates.h"

static void check_rules(const char *grammar)
{
    struct grammar_program program;
    struct fault fault = {0};
    if (grammar_compile(grammar, NULL, &program, &fault))
        abort();
    grammar_program_free(&program);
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
