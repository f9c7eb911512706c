"""Strict schemas and exact numbers, through a running server."""

import json
import subprocess

import pytest

from harness import BUILD
from harness.dialects import CALL_START, translated
from harness.models import END_OF_TURN
from harness.tool_use import TEMPLATE

CHAT = "/v1/chat/completions"
# Random weights would reason and pad without end. Of the tokens past the bytes, some are blanks.
BANNED = [*b" \t\r\n<", *range(END_OF_TURN + 1, 512)]
QUIET = dict.fromkeys(map(str, BANNED), -100) | {str(END_OF_TURN): 100}
TERSE = {"logit_bias": {str(CALL_START): 50, str(END_OF_TURN): 100, "44": 20, "93": 20}, "seed": 1}
LONG = 1234567890123456789
# No grammar is made for this "uniqueItems", and the only answer that the rest allows breaks it.
ONES = {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 1}}
TWINS = ONES | {"minItems": 2, "maxItems": 2, "uniqueItems": True}


@pytest.fixture(scope="module")
def server(module_roomd, make_model, template_file):
    return module_roomd(make_model("tiny"), make_model("tools", template=template_file(TEMPLATE)))


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def ask(schema, strict=True, **fields):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema, "strict": strict}}
    body = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 200}
    return body | {"response_format": form, "logit_bias": QUIET, "seed": 1} | fields


def content(server, body):
    return server.post(CHAT, body).expect(200)["choices"][0]["message"]["content"]


def test_an_answer_that_breaks_a_strict_schema_is_an_error(server):
    error = server.post(CHAT, ask(record(tags=TWINS))).expect(400)["error"]
    assert error["param"] == "response_format"
    assert "the value at #/tags fails `uniqueItems` at #/properties/tags" in error["message"]
    assert json.loads(content(server, ask(record(tags=TWINS), strict=False))) == {"tags": [1, 1]}


def test_an_answer_that_is_cut_off_is_not_checked(server):
    answer = server.post(CHAT, ask(TWINS, max_tokens=2)).expect(200)
    assert answer["choices"][0]["finish_reason"] == "length"


def test_a_stream_never_completes_a_call_that_breaks_its_schema(server):
    tool = {"type": "function", "name": "tag", "parameters": record(tags=TWINS), "strict": True}
    choice = {"type": "function", "name": "tag"}
    request = {"model": "tools", "input": "Hi", "max_output_tokens": 900, "stream": True}
    events = list(
        server.openai.responses.create(
            **request, tools=[tool], tool_choice=choice, extra_body=TERSE
        )
    )
    assert events[-1].type == "response.failed"
    assert "call of `tag` breaks the strict schema" in events[-1].response.error.message
    assert not any(event.type == "response.function_call_arguments.done" for event in events)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"enum": [LONG]}, str(LONG)),
        ({"const": [10**70 + 1, 1.0]}, f"[{10**70 + 1},1.0]"),
        (
            {"type": "integer", "exclusiveMinimum": LONG - 1, "exclusiveMaximum": LONG + 1},
            str(LONG),
        ),
    ],
)
def test_a_schemas_numbers_keep_their_digits(server, schema, text):
    assert content(server, ask(schema)) == text


def test_a_past_calls_numbers_keep_their_text():
    numbers = f'{{"id": {LONG}, "key": {10**70 + 1}, "x": 1.0, "y": [2.50, -1E+3], "z": "\\"1"}}'
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": numbers}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "ok"},
    ]
    template = TEMPLATE.replace("call.function | tojson", "call.function.arguments | items | list")
    assert numbers in rendered(TEMPLATE, messages)
    assert f"[('id', {LONG}), ('key', {10**70 + 1}), ('x', 1.0)" in rendered(template, messages)


def test_a_past_tool_uses_numbers_keep_their_text():
    use = {"type": "tool_use", "id": "a", "name": "f", "input": {"id": LONG, "x": 1.0}}
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [use]}]
    messages += [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}]
    turn = translated("/v1/messages", {"model": "m", "max_tokens": 1, "messages": messages})
    assert (
        turn["messages"][1]["tool_calls"][0]["function"]["arguments"] == f'{{"id":{LONG},"x":1.0}}'
    )


def rendered(template, messages):
    request = json.dumps({"template": template, "messages": messages})
    command = [BUILD / "tests/tools/render_template"]
    done = subprocess.run(command, input=request, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)["text"]
