"""Switches, efforts and budgets: in every client's spelling, and in each template's own terms."""

import json

import pytest

from harness.answers import CHAT, chat
from harness.dialects import Capital
from harness.models import END_OF_TURN
from templating.conversations import says
from templating.renderers import ask, ask_one, template_paths

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
HI = [says("user", "Hi")]
QUESTION = "{{ messages[-1].content }}|"


def only(*words, variable="reasoning_effort"):
    return (
        f"{{% set e = {variable} | default('{words[-1]}') %}}"
        f"{{{{ e if e in {list(words)} else raise_exception('No such effort') }}}}"
    )


SWITCHED = (
    "{% if enable_thinking is false %}off{% else %}"
    + only("low", "medium", "xhigh")
    + "{% endif %}"
)
BY_WORD = "{{ {'enabled': 'on', 'disabled': 'off'}.get(thinking_mode, 'free') }}"
BY_COMMAND = "{{ 'off' if '/no_think' in messages[0].content else 'on' }}"


def cue(source, **request):
    answer = ask_one(template=QUESTION + source, messages=HI, **request)
    assert "text" in answer, answer
    return answer["text"].partition("Hi|")[2]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (SWITCHED, "off low low medium xhigh xhigh xhigh"),
        (only("high", "none"), "none none high high high high high"),
        (only("no_think", "low", "high"), "no_think low low high high high high"),
        (only("low", "high", variable="think_depth"), "low low low high high high high"),
        ("{{ reasoning_strength }}", "low low low medium high high high"),
        ("{{ {'high': 'H', 'max': 'M'}.get(reasoning_effort, '-') }}", "- - - - H M M"),
        (
            "{{ 'high' if reasoning_effort == 'high' else 'max' }}",
            "high high high high high max max",
        ),
        (BY_WORD, "off on on on on on on"),
        (BY_COMMAND, "off on on on on on on"),
        ("{{ 'off' if skip_reasoning else 'on' }}", "off on on on on on on"),
        ("{{ 'off' if think_budget == 0 else 'on' }}", "off on on on on on on"),
        ("{{ 'brief' if low_effort is true else 'long' }}", "long long long long long long long"),
    ],
)
def test_each_effort_becomes_the_nearest_that_the_template_takes(source, expected):
    assert " ".join(cue(source, reasoning_effort=effort) for effort in EFFORTS) == expected


@pytest.mark.parametrize(
    ("source", "kwargs", "expected"),
    [
        (SWITCHED, {"reasoning_effort": "high"}, "xhigh"),
        (SWITCHED, {"reasoning_effort": "none"}, "off"),
        (BY_WORD, {}, "free"),
        (BY_WORD, {"enable_thinking": False}, "off"),
        (BY_WORD, {"enable_thinking": False, "thinking_mode": "enabled"}, "on"),
        (BY_COMMAND, {"enable_thinking": False}, "off"),
        (only("high", "none"), {"enable_thinking": True}, "high"),
        ("{{ reasoning_strength }}", {"reasoning_effort": "low"}, "low"),
    ],
)
def test_the_usual_variables_reach_a_template_with_others(source, kwargs, expected):
    assert cue(source, kwargs=kwargs) == expected


def test_a_word_off_the_scale_is_the_templates_to_judge():
    assert cue(only("low", "high", "deep"), reasoning_effort="deep") == "deep"
    assert "No such" in ask_one(template=SWITCHED, messages=HI, reasoning_effort="deep")["error"]


@pytest.mark.parametrize("path", template_paths(), ids=lambda path: path.stem)
def test_no_template_refuses_an_effort(path):
    plain, *others = ask(
        {"template": path.read_text(), "messages": HI, "reasoning_effort": effort}
        for effort in (None, *EFFORTS)
    )
    assert all(("text" in answer) == ("text" in plain) for answer in others)


# Tells what it was given, for a question that no trial asks.
TELLING = (
    "{% set told %}" + SWITCHED + "/{{ thinking_budget }}{% endset %}"
    "{{ raise_exception('<<' ~ told ~ '>>') if messages[-1].content == 'Hi' }}"
    + QUESTION
    + "{{ told }}"
)
ALWAYS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n<think>' if add_generation_prompt }}"
)


@pytest.fixture(scope="module")
def server(module_roomd, tiny_model, template_file):
    sections = {
        "tiny": f"chat_template = {template_file(ALWAYS)}",
        "plain": f"chat_template = {template_file(QUESTION)}",
        "efforts": f"chat_template = {template_file(QUESTION + SWITCHED)}",
        "telling": f"chat_template = {template_file(TELLING)}",
        "quiet": f"chat_template = {template_file(TELLING)}\n"
        'chat_template_kwargs = {"enable_thinking": false}',
    }
    return module_roomd(
        config="".join(
            f"[model {name}]\npath = {tiny_model}\n{text}\n" for name, text in sections.items()
        )
    )


@pytest.mark.parametrize(
    ("path", "fields", "told"),
    [
        (CHAT, {}, "xhigh/"),
        (CHAT, {"enable_thinking": False}, "off/0"),
        (CHAT, {"think": False}, "off/0"),
        (CHAT, {"think": "low"}, "low/"),
        (CHAT, {"reasoning": {"effort": "Medium"}}, "medium/"),
        (CHAT, {"reasoning": {"enabled": False}}, "off/0"),
        (CHAT, {"reasoning": {"max_tokens": 9000}}, "medium/9000"),
        (CHAT, {"thinking": {"type": "disabled"}}, "off/0"),
        (CHAT, {"reasoning_effort": "auto", "thinking_budget_tokens": -1}, "xhigh/"),
        (CHAT, {"model": "quiet"}, "off/0"),
        (CHAT, {"model": "quiet", "think": True}, "xhigh/"),
        (CHAT, {"model": "quiet", "thinking": {"type": "enabled"}}, "xhigh/"),
        (RESPONSES, {"input": "Hi", "reasoning": {"effort": "minimal"}}, "low/"),
        (MESSAGES, {}, "off/0"),
        (MESSAGES, {"chat_template_kwargs": {"enable_thinking": True}}, "xhigh/"),
        (
            MESSAGES,
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
            "xhigh/",
        ),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 31999}}, "xhigh/31999"),
    ],
)
def test_every_clients_spelling_reaches_the_template(server, path, fields, told):
    message = server.post(path, chat(model="telling") | fields).expect(400)["error"]["message"]
    assert f"<<{told}>>" in message


def said(server, **fields):
    """The reasoning and the answer of a model that would write A for ever."""
    body = chat(max_tokens=9, logit_bias={str(ord("A")): 100}) | fields
    answer = server.post(CHAT, body)
    assert "X-Roomd-Ignored" not in answer.headers
    return [
        (choice["message"].get("reasoning_content") or "", choice["message"]["content"] or "")
        for choice in answer.expect()["choices"]
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ("A" * 9, "")),
        ({"thinking_budget_tokens": 3}, ("AAA", "AAAAA")),
        ({"reasoning_budget_tokens": 0}, ("", "A" * 8)),
        ({"enable_thinking": False}, ("", "A" * 8)),
        ({"stop": "AA"}, ("A" * 9, "")),
        ({"stop": "AA", "thinking_budget_tokens": 3, "max_tokens": 99}, ("AAA", "")),
        # Long enough for drafts to be accepted across the cut.
        ({"thinking_budget_tokens": 40, "max_tokens": 61}, ("A" * 40, "A" * 20)),
    ],
)
def test_the_budget_closes_reasoning_and_stops_spare_it(server, fields, expected):
    assert said(server, n=2, **fields) == [expected] * 2


def test_budget_tokens_of_messages(server):
    message = server.anthropic.messages.create(
        model="tiny",
        messages=HI,
        max_tokens=6,
        thinking={"type": "enabled", "budget_tokens": 2},
        extra_body={"logit_bias": {str(ord("A")): 100}},
    )
    assert (message.content[0].thinking, message.content[1].text) == ("AA", "AAA")


@pytest.mark.parametrize("strict_tool", [False, True])
def test_a_grammar_goes_on_after_the_budget(server, strict_tool):
    schema = Capital.model_json_schema()
    fields = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    if strict_tool:
        function = {"name": "f", "parameters": schema, "strict": True}
        fields = {"tools": [{"type": "function", "function": function}], "max_tokens": 6}
    bias = {str(ord("A")): 100, str(END_OF_TURN): 50}
    [(reasoning, answer)] = said(
        server, **{"max_tokens": 200, "logit_bias": bias, "thinking_budget_tokens": 3} | fields
    )
    assert reasoning == "AAA"
    assert answer == "AA" if strict_tool else Capital(**json.loads(answer))


@pytest.mark.parametrize(
    ("path", "fields", "name", "models"),
    [
        (CHAT, {"enable_thinking": True}, "enable_thinking", ["plain"]),
        (CHAT, {"reasoning": {"enabled": True}}, "reasoning.enabled", ["plain"]),
        (MESSAGES, {"thinking": {"type": "enabled"}}, "thinking.type", ["plain"]),
        (CHAT, {"reasoning_effort": "low"}, "reasoning_effort", ["plain", "tiny"]),
        (CHAT, {"think": "high"}, "think", ["plain", "tiny"]),
        (
            RESPONSES,
            {"input": "Hi", "reasoning": {"effort": "low"}},
            "reasoning.effort",
            ["plain", "tiny"],
        ),
        (MESSAGES, {"output_config": {"effort": "max"}}, "output_config.effort", ["plain", "tiny"]),
        (CHAT, {"reasoning_effort": "none", "think": False}, None, []),
        (MESSAGES, {"thinking": {"type": "adaptive"}}, None, []),
    ],
)
def test_a_control_that_the_template_lacks_is_named(server, path, fields, name, models):
    for model in ("plain", "tiny", "efforts"):
        body = {"max_output_tokens": 4} if path == RESPONSES else chat()
        answer = server.post(path, body | fields | {"model": model})
        assert answer.status == 200, answer.text
        assert answer.headers.get("X-Roomd-Ignored") == (name if model in models else None), model
