"""Reasoning and tool calls in each family's syntax. The checker tries every split of each text."""

import json
import random
import re

import jsonschema
import pytest

from reply_checker import checker_fixture, tool  # noqa: F401
from templating.syntaxes import ARGS, CALL, ENVELOPE, FAMILIES

TEXT = {"type": "string"}
TOOLS = [tool("f", {"s": TEXT, "n": {"type": "integer"}}), tool("g")]
HERMES = {"template": FAMILIES["hermes"][0], "tools": TOOLS}
XML = {"template": FAMILIES["qwen-xml"][0], "tools": TOOLS}
# What comes before an answer of text, where each message has a header.
HEADERS = {"gpt-oss": "<|channel|>final<|message|>", "recipients": " to=user<|message|>"}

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
    request |= {"parallel": False, "prompt": "<|end|></think>"}
    # A walk that enters raw text seldom finds the way out.
    answers = checker.judge(walks=8, **request) or checker.judge(walks=80, **request)
    assert answers
    for answer in answers:
        [(name, arguments)] = answer.calls
        assert (name, answer.content) == ("rich", ""), answer.text
        jsonschema.validate(arguments, schema)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_cut_off_call_is_text_or_incomplete_but_never_another_call(checker, family):
    template, text = FAMILIES[family]
    for answer in checker.judge(
        *(text[:end] for end in range(1, len(text), 3)),
        template=template,
        tools=TOOLS,
        cut_off=True,
    ):
        if not answer.raw_calls:
            assert answer.content == answer.text or family in HEADERS
        elif answer.raw_calls[0][1].endswith("}"):
            assert answer.calls == [CALL]


@pytest.mark.parametrize("family", FAMILIES)
def test_one_call_at_most_leaves_text_free(checker, family):
    template, text = FAMILIES[family]
    tools = [tool("f", TOOLS[0]["function"]["parameters"]["properties"], strict=True)]
    answers = checker.judge(
        text,
        HEADERS.get(family, "") + "Just a < b.",
        text + text,
        text.replace("3}", "3.5}")
        .replace("3\n", "x\n")
        .replace("3<", "x<")
        .replace(":3", ":x")
        .replace("3~", "x~")
        .replace("3)", "x)"),
        template=template,
        tools=tools,
        parallel=False,
    )
    assert [answer.accepted for answer in answers] == [True, True, False, False]


def around(family, text):
    """A call after some text, as far as the family has that."""
    if family in HEADERS:
        return f"{HEADERS[family]}Look.<|end|><|start|>assistant{text}"
    return text if family == "llama-3" else "Look.\n" + text


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_that_the_model_chooses_to_begin_must_end_valid(checker, family):
    template, text = FAMILIES[family]
    unknown = re.sub(r"\bf\b", "h", text)
    unfinished = text[: text.index("12") + 1]
    answers = checker.judge(
        *(around(family, each) for each in (text, unfinished, unknown)),
        HEADERS.get(family, "") + '{"name": "Ada"}, `<tool_call>` and send(to=x)',
        template=template,
        tools=TOOLS,
    )
    # Without a marker, only a tool's name begins a call.
    assert [answer.accepted for answer in answers] == [True, False, family == "llama-3", True]
    assert answers[0].calls == [CALL]


@pytest.mark.parametrize("family", FAMILIES)
def test_arguments_are_json_whatever_the_model_writes(checker, family):
    template, text = FAMILIES[family]
    dice = random.Random(family)
    slips = [text[:end] for end in range(1, len(text), 2)]
    for _ in range(60):
        at = dice.randrange(len(text))
        stray = dice.choice(["", "", *"{}[]()\",:=\\'\n <"])
        slips.append(text[:at] + stray + text[at + dice.randrange(4) :])
    answers = checker.judge(*slips, template=template, tools=TOOLS)
    arguments = [json.loads(each) for answer in answers for _, each in answer.raw_calls]
    assert len(arguments) > 10
    assert all(isinstance(each, dict) for each in arguments)


def test_text_and_reasoning_stay_free_around_a_chosen_call(checker):
    call = FAMILIES["hermes"][1]
    thought = "<think>A <tool_call> is due.</think>"
    answer = checker.parse(f"{thought}So.{call} And{call}\nDone.", **HERMES)
    assert (answer.accepted, answer.calls) == (True, [CALL, CALL])
    assert not checker.parse(f"{thought}So <tool_call> no.", **HERMES).accepted


def test_a_chosen_call_of_a_loose_tool_may_have_any_arguments(checker):
    text = FAMILIES["qwen-xml"][1].replace("=s>\n12", "=$top:x>\na </parameter> b")
    answer = checker.parse(text, **XML)
    assert (answer.accepted, answer.calls) == (
        True,
        [("f", {"$top:x": "a </parameter> b", "n": 3})],
    )


def test_a_whole_call_that_ends_unclosed_reasoning_is_a_call(checker):
    call = FAMILIES["qwen-xml"][1]
    request = XML | {"prompt": "<think>\n"}
    answer = checker.parse(f"Why.\n{call}\n{call}\n", **request)
    assert (answer.reasoning, answer.content, answer.calls) == ("Why.", "", [CALL, CALL])
    for thought in (f"Like {call}, maybe.", f"Like {call}</think>", "Use <tool_call>", call[:60]):
        answer = checker.parse(thought, **request)
        assert (answer.reasoning, answer.calls) == (thought.removesuffix("</think>"), [])
    assert checker.parse(call, cut_off=True, **request).calls == []


QWEN_CALL, GEMMA_CALL, OSS_CALL = (FAMILIES[name][1] for name in ("qwen-xml", "gemma-4", "gpt-oss"))


@pytest.mark.parametrize(
    ("family", "text", "arguments"),
    [
        ("qwen-xml", QWEN_CALL.replace("12\n</parameter>", "12"), CALL[1]),
        ("qwen-xml", QWEN_CALL.replace("3\n</parameter>", "3"), CALL[1]),
        ("qwen-xml", QWEN_CALL.replace("</parameter>\n", ""), CALL[1]),
        ("qwen-xml", QWEN_CALL.replace("</function>\n", ""), CALL[1]),
        ("qwen-xml", QWEN_CALL.replace("\n3\n", "\n\n"), {"s": "12"}),
        ("qwen-xml", QWEN_CALL.replace("\n3\n", ""), {"s": "12"}),
        (
            "gemma-4",
            GEMMA_CALL.replace("n:3", 'ids:["Oslo, Norway"]'),
            {"ids": ["Oslo, Norway"], "s": "12"},
        ),
        ("gemma-4", GEMMA_CALL.replace('<|"|>12', "12"), CALL[1]),
        ("gemma-4", GEMMA_CALL.replace('<|"|>12', "a, b"), {"n": 3, "s": "a, b"}),
        ("gemma-4", GEMMA_CALL.replace(",", ""), CALL[1]),
        ("gemma-4", '<|tool_call>call:f{s:<|"|>12<|"|>n:3}<tool_call|>', CALL[1]),
        ("gpt-oss", OSS_CALL.replace("functions.", ""), CALL[1]),
        ("gpt-oss", f" to=f<|channel|>commentary json<|message|>{ARGS}", CALL[1]),
    ],
)
def test_slips_with_one_reading_are_read_as_meant(checker, family, text, arguments):
    answer = checker.parse(text, template=FAMILIES[family][0], tools=TOOLS)
    assert (answer.content, answer.calls) == ("", [("f", arguments)])
    # Inside a raw value the grammar cannot tell a slip, and must still let the turn end.
    assert answer.accepted or family == "gemma-4"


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


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("end", ["</tool_call>", "</function>"])
def test_a_value_ends_at_what_is_left_of_the_calls_end(checker, end, count):
    text = "\n".join([f"<tool_call>\n<function=f>\n<parameter=s>\nOslo\n{end}"] * count)
    answer = checker.parse(text, **XML)
    assert (answer.content, answer.calls) == ("", [("f", {"s": "Oslo"})] * count)


@pytest.mark.parametrize("lost", ["~</invoke>", "~</n>~</invoke>"])
def test_the_end_of_all_calls_also_ends_the_last(checker, lost):
    source, call = FAMILIES["nested-tags"]
    answer = checker.parse(call.replace(lost, ""), template=source, tools=TOOLS)
    assert (answer.content, answer.calls) == ("", [CALL])


def tagged(*pairs):
    tags = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in pairs)
    return f"<tool_call>\n<function=f>\n{tags}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("pairs", "arguments"),
    [
        ([("s", "a"), ("s", "b"), ("n", 3)], {"s": "a", "n": 3}),
        ([("n", 1), ("other", "a"), ("n", 2), ("other", "b")], {"n": 1, "other": "a"}),
        ([("n", ""), ("n", 2)], {"n": 2}),
    ],
)
def test_a_repeated_tag_is_left_out(checker, pairs, arguments):
    assert checker.parse(tagged(*pairs) * 2, **XML).calls == [("f", arguments)] * 2


def test_a_repeated_tag_inside_a_value_is_left_out(checker):
    source, call = FAMILIES["nested-tags"]
    text = call.replace("12", "~<a>x~</a>~<b>y~</b>~<a>z~</a>")
    tools = [tool("f", {"s": {"type": "object"}, "n": {"type": "integer"}})]
    answer = checker.parse(text, template=source, tools=tools)
    assert answer.calls == [("f", {"s": {"a": "x", "b": "y"}, "n": 3})]


@pytest.mark.parametrize(
    "arguments",
    [
        {"s": "see\n<parameter=n>\n5 and\n</function>\nend", "n": 3},
        {"s": "see\n<parameter=n>\n5", "n": 3},
        {"s": "see\n<parameter=n>\n" + "and so on " * 99},
        {"s": "see\n<parameter=t>\nthis", "n": 3, "t": "that"},
    ],
)
def test_a_tag_inside_a_string_is_text_unless_it_can_be_the_argument(checker, arguments):
    request = XML | {"tools": [tool("f", {"s": TEXT, "n": {"type": "integer"}, "t": TEXT})]}
    assert checker.parse(tagged(*arguments.items()), **request).calls == [("f", arguments)]
    slip = tagged(("s", "a\n<parameter=t>\nb")) + tagged(("n", 1), ("t", "c"))
    assert checker.parse(slip, **request).calls[0] == ("f", {"s": "a", "t": "b"})


def test_calls_are_text_without_tools(checker):
    text = FAMILIES["hermes"][1]
    assert checker.parse(text, template=HERMES["template"]).content == text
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
        (HERMES["template"], "<think>\n", "Why.\n</think>\n\nSo."),
        (HERMES["template"], "<think>\n", "<think>Why.</think>So<|im_start|>."),
        (FAMILIES["gemma-4"][0], "", "<|channel>thought\nWhy.\n<channel|>So."),
        (
            FAMILIES["gpt-oss"][0],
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


def test_long_answers_take_linear_time(checker):
    """A parser that read its text again for each piece would not finish."""
    value = "</parameter>  <" * 50_000
    text = f"{' ' * 500_000}<function=f>\n<parameter=s>\n{value}\n</parameter>\n</function>"
    assert checker.parse(text, parse_only=True, **XML).calls == [("f", {"s": value})]
