"""What roomd learns from a template, against what Jinja2 renders with it."""

import json
import os

import pytest

from reply_checker import checker_fixture, tool  # noqa: F401
from templating.renderers import oracle, template_paths
from templating.syntaxes import ARGS, BOTH, CALL, FAMILIES, JSON, members, template

TEXT = {"type": "string"}
TOOLS = [tool("f", {"s": TEXT, "n": {"type": "integer"}})]
PROPERTIES = {
    "count": {"type": "integer"},
    "flag": {"type": "boolean"},
    "kind": TEXT,
    "nested": {"type": "object", "properties": {"list": {"type": "array", "items": TEXT}}},
    "ratio": {"type": "number"},
    "text": TEXT,
}
ARGUMENTS = {
    "count": -3,
    "flag": True,
    "kind": "7",
    "nested": {"list": ["x, y: }", "é"]},
    "ratio": 0.25,
    "text": ' if a < b:\n\t"😀" it\'s \\ <tool_call> [ARGS]\n',
}
# The tokens that end a turn, which never reach the reader.
TURN_ENDS = (
    "<|im_end|> <seed:eos> <|END_OF_TURN_TOKEN|> <|message_sep|>\n\n$ <｜end▁of▁sentence｜> [e~[ "
    "<|tool_response> <|eom_id|> <|eot_id|> <|call|> \n<|end|> </s> <|eot|> <|return|> <|stop|> "
    "<SPECIAL_12> <|endoftext|> <|ifm|im_end|> <|START_OF_TURN_TOKEN|> <|end_of_text|> "
    "<end_of_sentence> <sep> </assistant> <｜hy_eos:opensource｜> <|content_model_end_sampling|> "
    "<|calls|> <|end_of_msg|>"
)
# Its calls have no end that tells them from a value's text.
UNREADABLE = {"single_calls"}


THREE_PART_TAGS = (
    "{% for m in messages %}<|open|>message role={{ m.role }}<|sep|>"
    "{% if m.role != 'assistant' %}{{ m.content }}{% else %}"
    "<|open|>think<|sep|>{{ m.reasoning_content }}<|close|>think<|sep|>"
    "<|open|>say<|sep|>{{ m.content }}<|close|>say<|sep|>{% for c in m.tool_calls %}"
    '<|open|>call tool="{{ c.function.name }}"<|sep|>{{ c.function.arguments | tojson }}'
    "<|close|>call<|sep|>{% endfor %}{% endif %}<|close|>message<|sep|><|end_of_msg|>{% endfor %}"
    "{{ '<|open|>message role=assistant<|sep|><|open|>think<|sep|>' if add_generation_prompt }}"
)
TRAINING_ONLY = (
    FAMILIES["gpt-oss"][0]
    .replace("if m.reasoning_content", "if m.thinking and not add_generation_prompt")
    .replace("reasoning_content", "thinking")
)


def templates():
    yield pytest.param("training-only", TRAINING_ONLY, id="training-only")
    yield pytest.param("three-part-tags", THREE_PART_TAGS, id="three-part-tags")
    for name, (source, _) in FAMILIES.items():
        yield pytest.param(name, source, id=name)
    for path in template_paths():
        yield pytest.param(path.stem, path.read_text(), id=path.stem)


def render(source, turn, tools, **variables):
    """The prompt for a question, and the text with `turn` as its answer."""
    user = {"role": "user", "content": "Go."}
    given = {"tools": tools, "bos_token": "<s>", "eos_token": "</s>", "functions": ""}
    given |= {"datetime": "", "add_generation_prompt": True, "messages": [user]} | variables
    whole = given | {"messages": [user, turn], "add_generation_prompt": False}
    return oracle(source, given), oracle(source, whole)


def model_turn(prompt, whole):
    """What the model was given, and what it wrote."""
    asked = [text.index("Go.") for text in (prompt, whole)]
    cue, whole = prompt[asked[0] :], whole[asked[1] :]
    start = len(os.path.commonprefix([cue, whole]))
    if start < len(cue):  # the history differs from the prompt in its empty reasoning
        start = max(whole.rfind(">", 0, start), whole.rfind("\n", 0, start)) + 1
    text = whole[start:] + "$"
    for end in TURN_ENDS.split(" "):
        text = text.partition(end)[0]
    return whole[:start], text.removesuffix("$")


def write_calls(source, calls):
    """In the first form of a message that the template shows whole; None if there is none."""
    described = {key: value | {"description": key} for key, value in PROPERTIES.items()}
    tools = [[tool("rich", described), tool("g")], [tool("rich"), tool("g")]]
    forms = [({"content": ""}, dict), ({"content": "", "reasoning_content": ""}, dict)]
    forms += [({"content": ""}, json.dumps), ({"content": None}, json.dumps)]
    for shown, (fields, spell) in ((each, form) for each in tools for form in forms):
        turn = {"role": "assistant", "tool_calls": []} | fields
        for index, (name, arguments) in enumerate(calls):
            function = {"name": name, "arguments": spell(arguments)}
            call = {"id": f"abcdefgh{index}", "type": "function", "function": function}
            turn["tool_calls"].append(call)
        prompt, whole = render(source, turn, shown)
        if prompt and whole and "Go." in whole and "[ARGS]" in whole and "{'count'" not in whole:
            return model_turn(prompt, whole)
    return None


@pytest.mark.parametrize(("name", "source"), list(templates()))
def test_the_calls_that_a_template_writes_are_read_back(checker, name, source):
    request = {"template": source, "tools": [tool("rich", PROPERTIES), tool("g")]}
    calls = [("rich", ARGUMENTS), ("g", {})]
    error = checker.ask(**request)["error"]
    if name in UNREADABLE:
        assert "cannot read back" in error
        return
    if not write_calls(source, calls[:1]):
        assert error is None or "writes no tool calls" in error or "fails on tool calls" in error
        return
    prompt, one = write_calls(source, calls[:1])
    _, two = write_calls(source, calls) or (prompt, one)  # some take one call a turn
    for text, written in {two: calls, one: calls[:1]}.items():
        answer = checker.parse(text, prompt=prompt, **request)
        assert (answer.content, answer.calls, answer.accepted) == ("", written, True), text


@pytest.mark.parametrize(("name", "source"), list(templates()))
def test_the_reasoning_that_a_template_writes_is_told_from_the_answer(checker, name, source):
    turn = {"role": "assistant", "content": "So."}
    turn |= dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "Why.")
    prompt, whole = render(source, turn, [], enable_thinking=True, thinking=True)
    if prompt and whole and "Why." in whole and "Go." in prompt:
        given, text = model_turn(prompt, whole)
        prompt = prompt if text.startswith("Why.") else given
    else:
        prompt, text = "", "So."
    answer = checker.parse(text, template=source, prompt=prompt)
    assert (answer.reasoning, answer.content.strip()) == ("Why." * ("Why." in text), "So."), text


def test_a_syntax_that_loses_values_is_refused_and_not_taken_for_another(checker):
    lossy = template("<tool_call>{{ name }} " + members("{{ k }}={{ v }}", " ") + "</tool_call>")
    assert "cannot read back" in checker.ask(template=lossy, tools=TOOLS)["error"]
    silent = checker.ask(template="{# <tool_call> #}{{ messages[0].content }}", tools=TOOLS)
    assert "writes no tool calls" in silent["error"]
    assert "`chat_template`" in silent["error"]


def test_reasoning_and_calls_in_new_markers_are_told_apart(checker):
    source, call = FAMILIES["nested-tags"]
    answer = checker.parse(f"<mm:think>Why.</mm:think>So.{call}", template=source, tools=TOOLS)
    assert (answer.reasoning, answer.content, answer.calls) == ("Why.", "So.", [CALL])


def test_a_prompt_may_open_reasoning_with_a_tag_for_its_effort(checker):
    request = {"template": FAMILIES["hermes"][0], "prompt": "<think_fast>\n"}
    answer = checker.parse("Why.</think_fast>So.", **request)
    assert (answer.reasoning, answer.content) == ("Why.", "So.")


def test_a_variable_that_picks_another_syntax_is_followed(checker):
    either = "{% if form == 'short' %}<do {{ name }}>" + JSON + "</do>{% else %}<call>"
    request = {"template": template(either + BOTH + "}</call>{% endif %}"), "tools": TOOLS}
    text = f"<do f>{ARGS}</do>"
    assert checker.parse(text, kwargs={"form": "short"}, **request).calls == [CALL]
    assert checker.parse(text, **request).content == text


def test_a_template_that_only_shows_an_example_is_taken_at_its_word(checker):
    source = 'Write <act>{"name": NAME, "arguments": OBJECT}</act>. {{ messages[0].content }}'
    answer = checker.parse(
        f'<act>{{"name": "f", "arguments": {ARGS}}}</act>', template=source, tools=TOOLS
    )
    assert (answer.calls, answer.accepted) == ([CALL], True)


def test_an_example_that_is_never_rendered_is_not_believed(checker):
    source = (
        "{% if tools or messages[-1].tool_calls %}{{ raise_exception('No') }}{% endif %}"
        """{% if false %}Write <act>{"name": NAME, "arguments": OBJECT}</act>.{% endif %}"""
        "{{ messages[0].content }}"
    )
    assert "fails on tool calls" in checker.ask(template=source, tools=TOOLS)["error"]
