"""Small templates that write calls and reasoning as published ones do, and a call in each."""

import json

CALL = ("f", {"s": "12", "n": 3})
ARGS = json.dumps(CALL[1])
ENVELOPE = f'{{"name": "f", "arguments": {ARGS}}}'

# Parts of templates. In a call, `name` and `args` are set, and in a member `k` and `v`.
JSON = "{{ args | tojson }}"
BOTH = '{"name": "{{ name }}", "arguments": ' + JSON
RAW = "{{ v if v is string else v | tojson }}"


def members(member, between=""):
    separator = "{{ " + repr(between) + " if not loop.last }}"
    return "{% for k, v in args.items() %}{{ '' }}" + member + separator + "{% endfor %}{{ '' }}"


def template(call, between="", before="", after="", think=("<think>", "</think>"), macros=""):
    """ChatML, with `call` for each call."""
    thought = think and (
        "{% if m.reasoning_content %}" + "{{ m.reasoning_content }}".join(think) + "{% endif %}"
    )
    return (
        macros + "{{ tools | tojson if tools }}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n" + (thought or "") + "{{ m.content }}"
        "{% if m.tool_calls %}{{ '' }}" + before + "{% for c in m.tool_calls %}"
        "{% set name, args = c.function.name, c.function.arguments %}"
        + call
        + ("{{ " + repr(between) + " if not loop.last }}{% endfor %}{{ '' }}")
        + after
        + "{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def messages_template(thought, answer, call):
    """A turn is several messages, each with its own header."""
    return (
        "{{ tools | tojson if tools }}{% for m in messages %}"
        "{% if m.role != 'assistant' %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>"
        "{% else %}{% if m.reasoning_content %}"
        "<|start|>assistant" + thought + "{{ m.reasoning_content }}<|end|>{% endif %}"
        "{% for c in m.tool_calls %}{% set name, args = c.function.name, c.function.arguments %}"
        "<|start|>assistant" + call + "<|return|>"
        "{% else %}<|start|>assistant" + answer + "{{ m.content }}<|return|>{% endfor %}"
        "{% endif %}{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
    )


MARKED = (
    "{% macro put(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}"
    "{% for k, x in v | dictsort %}{{ k }}:{{ put(x) }}{{ ',' if not loop.last }}{% endfor %}}"
    "{% elif v is sequence %}[{% for x in v %}{{ put(x) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
NESTED = (
    "{% macro put(v) %}{% if v is mapping %}"
    "{% for k, x in v.items() %}~<{{ k }}>{{ put(x) }}~</{{ k }}>{% endfor %}"
    "{% elif v is sequence and v is not string %}"
    "{% for x in v %}~<item>{{ put(x) }}~</item>{% endfor %}"
    "{% else %}" + RAW + "{% endif %}{% endmacro %}"
)
DEEPSEEK = {"before": "<｜tool▁calls▁begin｜>", "after": "<｜tool▁calls▁end｜>"}

# name: (a template, CALL as its model writes it)
FAMILIES = {
    "hermes": (
        template("<tool_call>\n" + BOTH + "}\n</tool_call>", "\n"),
        f"<tool_call>\n{ENVELOPE}\n</tool_call>",
    ),
    "name-last": (
        template('<use>{"input": ' + JSON + ', "tool": "{{ name }}"}</use>'),
        f'<use>{{"input": {ARGS}, "tool": "f"}}</use>',
    ),
    "qwen-xml": (
        template(
            "<tool_call>\n<function={{ name }}>\n"
            + members("<parameter={{ k }}>\n" + RAW + "\n</parameter>\n")
            + "</function>\n</tool_call>",
            "\n",
        ),
        "<tool_call>\n<function=f>\n<parameter=s>\n12\n</parameter>\n"
        "<parameter=n>\n3\n</parameter>\n</function>\n</tool_call>",
    ),
    "gpt-oss": (
        messages_template(
            "<|channel|>analysis<|message|>",
            "<|channel|>final<|message|>",
            " to=functions.{{ name }}<|channel|>commentary json<|message|>" + JSON,
        ),
        f"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{ARGS}",
    ),
    "recipients": (
        messages_template(
            " to=self<|message|>",
            " to=user<|message|>",
            ' to={{ name }}<|message|><invoke name="{{ name }}">\n'
            + members('<parameter name="{{ k }}">' + RAW + "</parameter>\n")
            + "</invoke>",
        ),
        'to=f<|message|><invoke name="f">\n<parameter name="s">12</parameter>\n'
        '<parameter name="n">3</parameter>\n</invoke>',
    ),
    "glm": (
        template(
            "<tool_call>{{ name }}"
            + members("<arg_key>{{ k }}</arg_key><arg_value>" + RAW + "</arg_value>")
            + "</tool_call>"
        ),
        "<tool_call>f<arg_key>s</arg_key><arg_value>12</arg_value>"
        "<arg_key>n</arg_key><arg_value>3</arg_value></tool_call>",
    ),
    "nested-tags": (
        template(
            '~<invoke name="{{ name }}">{{ put(args) }}~</invoke>',
            "\n",
            "~<tool_call>\n",
            "\n~</tool_call>",
            ("<mm:think>", "</mm:think>"),
            NESTED,
        ),
        '~<tool_call>\n~<invoke name="f">~<s>12~</s>~<n>3~</n>~</invoke>\n~</tool_call>',
    ),
    "deepseek-r1": (
        template(
            "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ name }}\n```json\n"
            + JSON
            + "\n```<｜tool▁call▁end｜>",
            "\n",
            **DEEPSEEK,
        ),
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{ARGS}\n```"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    "deepseek-v3.1": (
        template(
            "<｜tool▁call▁begin｜>{{ name }}<｜tool▁sep｜>" + JSON + "<｜tool▁call▁end｜>",
            **DEEPSEEK,
        ),
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{ARGS}"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    "deepseek-v4": (
        template(
            '<｜DSML｜invoke name="{{ name }}">\n'
            + members(
                '<｜DSML｜parameter name="{{ k }}" string="{{ (v is string) | tojson }}">'
                + RAW
                + "</｜DSML｜parameter>\n"
            )
            + "</｜DSML｜invoke>",
            "\n",
            "<｜DSML｜tool_calls>\n",
            "\n</｜DSML｜tool_calls>",
        ),
        '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="f">\n'
        '<｜DSML｜parameter name="s" string="true">12</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="n" string="false">3</｜DSML｜parameter>\n'
        "</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    ),
    "gemma-4": (
        template(
            "<|tool_call>call:{{ name }}{{ put(args) }}<tool_call|>",
            after="<|tool_response>",
            think=("<|channel>thought\n", "\n<channel|>"),
            macros=MARKED,
        ),
        '<|tool_call>call:f{n:3,s:<|"|>12<|"|>}<tool_call|>',
    ),
    "python": (
        template(
            "{{ name }}(" + members("{{ k }}={{ v | tojson }}", ", ") + ")",
            "\n",
            "<function_calls>",
            "</function_calls>",
        ),
        '<function_calls>f(s="12", n=3)</function_calls>',
    ),
    "python-raw": (
        template(
            "{{ name }}("
            + members('{{ k }}={{ "\'" + v + "\'" if v is string else v }}', ", ")
            + ")",
            ", ",
            "<|tool_call_start|>[",
            "]<|tool_call_end|>",
        ),
        "<|tool_call_start|>[f(s='12', n=3)]<|tool_call_end|>",
    ),
    "mistral-nemo": (
        template(BOTH + ', "id": "{{ c.id }}"}', ", ", "[TOOL_CALLS][", "]"),
        f'[TOOL_CALLS][{ENVELOPE[:-1]}, "id": "a1b2c3d4e"}}]',
    ),
    "mistral-args": (
        template("[TOOL_CALLS]{{ name }}[ARGS]" + JSON),
        f"[TOOL_CALLS]f[ARGS]{ARGS}",
    ),
    "mistral-id": (
        template("[TOOL_CALLS]{{ name }}[CALL_ID]{{ c.id }}[ARGS]" + JSON),
        f"[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{ARGS}",
    ),
    "llama-3": (
        template(
            '{% if loop.first %}{"name": "{{ name }}", "parameters": ' + JSON + "}{% endif %}",
            think=None,
        ),
        f'{{"name": "f", "parameters": {ARGS}}}',
    ),
}
