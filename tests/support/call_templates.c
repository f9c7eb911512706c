#include "tests/support/call_templates.h"

#include "base/util.h"

#define TEMPLATE(macros, before, call, between, after)                                             \
    macros "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n"                 \
           "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"       \
           "{{ m.content }}{% if m.tool_calls %}" before "{% for c in m.tool_calls %}"             \
           "{% set name, args = c.function.name, c.function.arguments %}" call "{{ '" between      \
           "' if not loop.last }}{% endfor %}" after "{% endif %}<|im_end|>{% endfor %}"           \
           "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
#define MEMBERS(member) "{% for k, v in args.items() %}" member "{% endfor %}"
#define JSON "{{ args | tojson }}"
#define RAW "{{ v if v is string else v | tojson }}"
#define COMMA "{{ ',' if not loop.last }}"
#define MARKED                                                                                     \
    "{% macro put(v) %}{% if v is string %}<|q|>{{ v }}<|q|>{% elif v is mapping %}{{ '{' }}"      \
    "{% for k, x in v.items() %}{{ k }}:{{ put(x) }}" COMMA "{% endfor %}}"                        \
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
#define NESTED                                                                                     \
    "{% macro put(v) %}{% if v is mapping %}"                                                      \
    "{% for k, x in v.items() %}~<{{ k }}>{{ put(x) }}~</{{ k }}>{% endfor %}"                     \
    "{% elif v is sequence and v is not string %}{% for x in v %}~<item>{{ put(x) }}~</item>"      \
    "{% endfor %}{% else %}" RAW "{% endif %}{% endmacro %}"

const char *call_template(size_t index)
{
    static const char *const templates[CALL_TEMPLATE_COUNT] = {
        TEMPLATE("", "", "<tool_call>\n{{ c.function | tojson }}\n</tool_call>", "\n", ""),
        TEMPLATE("", "",
                 "<tool_call>\n<function={{ name }}>\n" MEMBERS(
                     "<parameter={{ k }}>\n" RAW "\n</parameter>\n") "</function>\n</tool_call>",
                 "\n", ""),
        TEMPLATE(MARKED, "", "<|call>{{ name }}{{ put(args) }}<call|>", "", ""),
        TEMPLATE("", "<calls>[",
                 "{{ name }}(" MEMBERS(
                     "{{ k }}={{ \"'\" + v + \"'\" if v is string else v }}" COMMA) ")",
                 ", ", "]</calls>"),
        TEMPLATE(NESTED, "~<calls>", "~<invoke name=\"{{ name }}\">{{ put(args) }}~</invoke>", "",
                 "~</calls>"),
        TEMPLATE("", "",
                 "<call>{{ name }}" MEMBERS("<arg {{ k }} text={{ v is string }}>" RAW
                                            "</arg>") "</call>",
                 "", ""),
        TEMPLATE("", "", "[TOOL_CALLS]{{ name }}[CALL_ID]{{ c.id }}[ARGS]" JSON, "", ""),
        TEMPLATE("", "<use>[", "{\"input\": " JSON ", \"tool\": \"{{ name }}\"}", ", ", "]</use>"),
        TEMPLATE("", "", "{\"name\": \"{{ name }}\", \"parameters\": " JSON "}", "; ", ""),
    };
    return templates[index % COUNT_OF(templates)];
}
