"""Reasoning and tool calls in each family's syntax. The checker tries every split of each text."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
from jinja2.sandbox import SandboxedEnvironment

from reply_checker import checker_fixture, tool  # noqa: F401

TEXT = {"type": "string"}
TOOLS = [tool("f", {"s": TEXT, "n": {"type": "integer"}}), tool("g")]
CALL = ("f", {"s": "12", "n": 3})
ARGS = json.dumps(CALL[1])
ENVELOPE = f'{{"name": "f", "arguments": {ARGS}}}'
HERMES = {"template": "<tool_call> <think> <|im_start|>", "tools": TOOLS}
XML = {"template": "<function= <parameter=", "tools": TOOLS}

# family: (what its template holds, a call)
FAMILIES = {
    "hermes": ("<tool_call>", f"<tool_call>\n{ENVELOPE}\n</tool_call>"),
    "qwen-xml": (
        XML["template"],
        "<tool_call>\n<function=f>\n<parameter=s>\n12\n</parameter>\n"
        "<parameter=n>\n3\n</parameter>\n</function>\n</tool_call>",
    ),
    "gpt-oss": (
        "<|channel|> to=functions.",
        f"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{ARGS}",
    ),
    "glm": (
        "<tool_call> <arg_key>",
        "<tool_call>f<arg_key>s</arg_key><arg_value>12</arg_value>"
        "<arg_key>n</arg_key><arg_value>3</arg_value></tool_call>",
    ),
    "deepseek-r1": (
        "<｜tool▁calls▁begin｜> ```json",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{ARGS}\n```"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    "deepseek-v3.1": (
        "<｜tool▁calls▁begin｜>",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{ARGS}"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    "deepseek-v4": (
        "｜DSML｜ tool_calls>",
        '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="f">\n'
        '<｜DSML｜parameter name="s" string="true">12</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="n" string="false">3</｜DSML｜parameter>\n'
        "</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    ),
    "gemma-4": ("<|tool_call>call:", '<|tool_call>call:f{n:3,s:<|"|>12<|"|>}<tool_call|>'),
    "mistral-nemo": ("[TOOL_CALLS]", f'[TOOL_CALLS][{ENVELOPE[:-1]}, "id": "a1b2c3d4e"}}]'),
    "mistral-args": ("[TOOL_CALLS] [ARGS]", f"[TOOL_CALLS]f[ARGS]{ARGS}"),
    "mistral-id": ("[TOOL_CALLS] [CALL_ID]", f"[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{ARGS}"),
    "llama-3": (
        '<|start_header_id|>ipython "parameters": ',
        f'{{"name": "f", "parameters": {ARGS}}}',
    ),
}

RICH = {
    "count": {"type": "integer", "minimum": -5, "maximum": 40},
    "flag": {"type": "boolean"},
    "kind": {"enum": ["a b", "7"]},
    "nested": {"type": "object", "properties": {"list": {"type": "array", "items": TEXT}}},
    "ratio": {"anyOf": [{"type": "number"}, {"type": "null"}]},
    "text": {"type": "string", "minLength": 1},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_parses_and_its_forced_grammar_accepts_it(checker, family):
    template, text = FAMILIES[family]
    answer, prose = checker.judge(text, "No.", template=template, tools=TOOLS, choice="required")
    assert (answer.calls, answer.content, answer.accepted) == ([CALL], "", True)
    assert not prose.accepted
    other = checker.parse(text, template=template, tools=TOOLS, choice="named", tool_name="g")
    assert not other.accepted


@pytest.mark.parametrize("family", FAMILIES)
def test_whatever_a_forced_grammar_allows_is_a_valid_call(checker, family):
    schema = {"type": "object", "properties": RICH, "required": ["count", "kind"]}
    tools = [tool("rich", parameters=schema, strict=True)]
    request = {"template": FAMILIES[family][0], "tools": tools, "choice": "required"}
    answers = checker.judge(walks=8, parallel=False, prompt="<|end|></think>", **request)
    assert answers
    for answer in answers:
        [(name, arguments)] = answer.calls
        assert (name, answer.content) == ("rich", ""), answer.text
        jsonschema.validate(arguments, schema)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_cut_off_call_is_text_or_incomplete_but_never_another_call(checker, family):
    template, text = FAMILIES[family]
    for answer in checker.judge(
        *(text[:end] for end in range(1, len(text), 3)), template=template, tools=TOOLS
    ):
        if not answer.raw_calls:
            assert answer.content == answer.text or family == "gpt-oss"
        elif answer.raw_calls[0][1].endswith("}"):
            assert answer.calls == [CALL]


@pytest.mark.parametrize("family", FAMILIES)
def test_one_call_at_most_leaves_text_free(checker, family):
    template, text = FAMILIES[family]
    tools = [tool("f", TOOLS[0]["function"]["parameters"]["properties"], strict=True)]
    answers = checker.judge(
        text,
        "Just a < b.",
        text + text,
        text.replace("3}", "3.5}")
        .replace("3\n", "x\n")
        .replace("3<", "x<")
        .replace(":3", ":x")
        .replace("3]", "x]"),
        template=template,
        tools=tools,
        parallel=False,
    )
    assert [answer.accepted for answer in answers] == [True, True, False, False]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (f'{{"arguments": {ARGS}, "name": "f"}}', CALL),
        (f'{{"name": "f", "parameters": {ARGS}}}', CALL),
        (json.dumps({"name": "f", "arguments": ARGS}), CALL),
        (f'{{ "name" : "f" ,\n "arguments" :\n{ARGS} }}', CALL),
        (ENVELOPE[:-1], CALL),
        (ENVELOPE + "}", CALL),
        ('{"name": "g"}', ("g", {})),
        (
            '{"arguments": {"n": 12345678901234567891}, "name": "f"}',
            ("f", {"n": 12345678901234567891}),
        ),
        ('{"name": "f", "arguments": {"s": "a\nb"}}', ("f", {"s": "a\nb"})),
        ('{"name": "f", "arguments": {"s": "}</tool_call>"}}', ("f", {"s": "}</tool_call>"})),
    ],
)
def test_slips_in_a_json_call_are_understood(checker, call, expected):
    answer = checker.parse(f"Look.\n<tool_call>{call}</tool_call>\n", **HERMES)
    assert (answer.content, answer.calls) == ("Look.", [expected])


@pytest.mark.parametrize(
    "text",
    [
        "  indented, and a < b <tool \n",
        "Write <tool_call> and </tool_call> around it.",
        '<tool_call>{"nom": "f"}</tool_call>',
        "<tool_call>{oops</tool_call> and more",
        "Then <think>is only a word</think>.",
    ],
)
def test_text_that_only_looks_like_a_marker_is_kept(checker, text):
    answer = checker.parse(text, **HERMES)
    assert (answer.content, answer.reasoning, answer.calls) == (text, "", [])


def test_calls_are_text_without_tools(checker):
    text = FAMILIES["hermes"][1]
    assert checker.parse(text, template="<tool_call>").content == text
    assert checker.parse(text, choice="none", **HERMES).content == text


def test_json_that_names_no_tool_is_text_for_llama(checker):
    text = '{"name": "Ada", "parameters": {}}'
    request = {"template": FAMILIES["llama-3"][0], "tools": TOOLS}
    assert checker.parse(text, **request).content == text
    assert checker.parse("<|python_tag|>" + FAMILIES["llama-3"][1], **request).calls == [CALL]


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        (TEXT, '  a "</parameter>" \\\n', '  a "</parameter>" \\\n'),
        (TEXT, "", ""),
        ({"$ref": "#/properties/other"}, "true", "true"),
        ({"type": ["string", "null"]}, "5", "5"),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": "boolean"}, "False", False),
        ({"type": "integer"}, "007", "007"),
        ({"type": "object"}, "{'a': [None, \"it's\"]}", {"a": [None, "it's"]}),
        ({}, "[1.50]", [1.5]),
    ],
)
def test_tagged_values_take_their_type_from_the_schema(checker, schema, written, value):
    text = f"<function=f>\n<parameter=v>\n{written}\n</parameter>\n</function>\n</tool_call>"
    answer = checker.parse(text, **XML | {"tools": [tool("f", {"v": schema, "other": TEXT})]})
    assert (answer.content, answer.calls) == ("", [("f", {"v": value})])


@pytest.mark.parametrize(
    ("template", "prompt", "text"),
    [
        ("", "", "<think>\nWhy.\n</think>\n\nSo."),
        ("<think>", "<think>\n", "Why.\n</think>\n\nSo."),
        ("<think> <|im_start|>", "<think>\n", "<think>Why.</think>So<|im_start|>."),
        ("<|channel>thought", "", "<|channel>thought\nWhy.\n<channel|>So."),
        (
            "<|channel|>",
            "",
            "<|channel|>analysis<|message|>Why.<|end|>"
            "<|start|>assistant<|channel|>final<|message|>So.",
        ),
    ],
)
def test_reasoning_is_split_off_and_may_precede_json(checker, template, prompt, text):
    answer = checker.parse(text, template=template, prompt=prompt)
    assert (answer.reasoning, answer.content) == ("Why.", "So.")
    value = '{"a": "</think> <|im_start|>"}'
    text = text[: text.index("So")] + value
    answer = checker.parse(text, template=template, prompt=prompt, form="json_object")
    assert (answer.reasoning, answer.content, answer.accepted) == ("Why.", value, bool(template))


def test_a_continued_message_keeps_its_space_and_its_reasoning(checker):
    assert checker.parse(" on", messages=[{"content": "Go"}]).content == " on"
    answer = checker.parse(" so</think>Yes", messages=[{"content": "<think>And"}])
    assert (answer.reasoning, answer.content) == (" so", "Yes")


def test_tools_and_a_response_format_allow_either(checker):
    answers = checker.judge(FAMILIES["hermes"][1], "{}", "Hi", form="json_object", **HERMES)
    assert [answer.accepted for answer in answers] == [True, True, False]
    assert (answers[0].calls, answers[1].content) == ([CALL], "{}")


def test_tools_on_an_unknown_format_name_the_fix(checker):
    assert "`chat_template`" in checker.ask(template="{{ messages }}", tools=TOOLS)["error"]


def test_long_answers_take_linear_time(checker):
    """A parser that read its text again for each piece would not finish."""
    value = "</parameter>  <" * 50_000
    text = f"{' ' * 500_000}<function=f>\n<parameter=s>\n{value}\n</parameter>\n</function>"
    assert checker.parse(text, **XML).calls == [("f", {"s": value})]


# Templates in ROOMD_TEMPLATES that write calls in a known format, by the start of their names.
WITH_CALLS = (
    "Apertus Apriel Bielik ByteDance CohereForAI-c4ai-command-r7b GLM GigaChat3.1 MiMo Mistral "
    "NousResearch Qwen StepFun deepseek-ai google-gemma-4 meetkai-functionary-medium-v3.1 "
    "meta-llama mistralai moonshotai openai stepfun unsloth"
)
ONE_CALL = ("GigaChat", "meta-llama", "openai")
# Where the rendered turn stops being what the model writes.
TURN_ENDS = (
    "<|im_end|> <seed:eos> <|END_OF_TURN_TOKEN|> <|message_sep|> <｜end▁of▁sentence｜> "
    "<|tool_response> <|eom_id|> <|eot_id|> <|call|> \n<|end|> </s>"
)
OWN_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def templates():
    yield pytest.param("own", OWN_TEMPLATE, id="own")
    if folder := os.environ.get("ROOMD_TEMPLATES"):
        for path in sorted(Path(folder).glob("*.jinja")):
            if path.name.startswith(tuple(WITH_CALLS.split())):
                yield pytest.param(path.name, path.read_text(), id=path.stem)


def compile_template(source):
    environment = SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["from_json"] = json.loads
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False} | options
    )
    environment.globals |= {"strftime_now": str, "bos_token": "<s>", "eos_token": "</s>"}
    return environment.from_string(source)


@pytest.mark.parametrize(("name", "source"), list(templates()))
def test_a_call_rendered_by_a_template_parses_back(checker, name, source):
    arguments = {
        "count": -3,
        "flag": True,
        "kind": "7",
        "nested": {"list": ["x, y: }", "é"]},
        "ratio": None,
        "text": ' if a < b:\n\t"😀" \\ <tool_call> [ARGS]\n',
    }
    calls = [("rich", arguments), ("g", {})][: 1 if name.startswith(ONE_CALL) else 2]
    described = {
        key: {"type": "string"} | value | {"description": key} for key, value in RICH.items()
    }
    tools = [tool("rich", RICH), tool("g")]
    # R1 writes calls only in a turn without content, and joins the arguments as a string.
    as_r1 = "R1-Distill-Llama" in name
    turn = {"role": "assistant", "content": None if as_r1 else "", "tool_calls": []}
    for index, (function, values) in enumerate(calls):
        written = json.dumps(values) if as_r1 else values
        call = {"name": function, "arguments": written}
        turn["tool_calls"].append({"id": f"abcdefgh{index}", "type": "function", "function": call})
    template = compile_template(source)
    context = {"tools": [tool("rich", described), tool("g")]}
    user = {"role": "user", "content": "Go."}
    prompt = template.render(messages=[user], add_generation_prompt=True, **context)
    whole = template.render(messages=[user, turn], add_generation_prompt=False, **context)
    start = len(os.path.commonprefix([prompt, whole]))
    if start < len(prompt):  # the history leaves out the empty reasoning that the prompt has
        start = max(whole.rfind(">", 0, start), whole.rfind("\n", 0, start)) + 1
    start += len("</think>") * whole.startswith("</think>", start)
    text = whole[start:]
    for end in TURN_ENDS.split(" "):
        text = text.partition(end)[0]
    answer = checker.parse(
        text, template=source, prompt=whole[:start], tools=tools, choice="required"
    )
    assert (answer.content, answer.calls) == ("", calls), text
    # Seed's template prints objects as Python does; its grammar asks for JSON.
    assert answer.accepted or "Seed" in name, text
