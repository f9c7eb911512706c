/* The input is an edit to a template that writes calls: a byte for the template, two for a place in
 * it, one for how much goes there, and what comes instead. Whatever syntax is then learnt gives a
 * grammar that compiles. */
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "engine/grammar/program.h"
#include "server/chat/reply/reply.h"
#include "server/chat/template/facts.h"
#include "tests/support/call_templates.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

enum {
    HEAD_BYTES = 4
};

static void check_grammar(const char *template)
{
    static const char text[] = "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\":"
                               "{\"a\": {\"type\": \"string\"}, \"b\": {\"type\": \"array\"}}}}}]";
    struct fault fault = {0};
    cJSON *tools = json_parse(text, strlen(text), &fault);
    struct conversation conversation = {.tools = tools, .tool_choice = TOOL_CHOICE_REQUIRED};
    struct reply_rules *rules = reply_rules_create(template, "", &conversation, &fault);
    struct grammar_program program;
    if (!rules || grammar_compile(reply_rules_constraint(rules).grammar, NULL, &program, &fault)) {
        (void)fprintf(stderr, "%s\n%s\n", fault.message, template);
        abort();
    }
    grammar_program_free(&program);
    reply_rules_free(rules);
    cJSON_Delete(tools);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (size_bytes < HEAD_BYTES || u8_check(data + HEAD_BYTES, size_bytes - HEAD_BYTES))
        return -1;
    const char *original = call_template(data[0]);
    size_t kept_bytes = (size_t)(data[1] << 8 | data[2]) % strlen(original);
    struct buf template = {0};
    buf_add(&template, original, kept_bytes);
    buf_add(&template, data + HEAD_BYTES, size_bytes - HEAD_BYTES);
    buf_puts(&template, original + kept_bytes + strnlen(original + kept_bytes, data[3]));
    struct template_facts facts;
    struct fault fault;
    if (template_facts_get(buf_text(&template), &facts, &fault) < 0)
        abort();
    if (*facts.calls)
        check_grammar(buf_text(&template));
    buf_free(&template);
    return 0;
}
