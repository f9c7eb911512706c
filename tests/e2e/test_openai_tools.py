"""Reasoning and tool calls, through the SDK. A replay stands in for a capable model."""

import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from harness import END_OF_TURN
from harness.answers import CHAT, chat, error_of, replay
from harness.tool_use import CITY, SAID, TEMPLATE


def named(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


TOOLS = [named("weather", parameters=CITY), named("time", parameters=CITY)]


def whole_answer():
    return ChatCompletion.model_validate_json(replay(CHAT, chat(tools=TOOLS), TEMPLATE, [SAID]))


def streamed_chunks():
    events = replay(CHAT, chat(tools=TOOLS, stream=True), TEMPLATE, SAID).split("\n\n")
    assert events[-2:] == ["data: [DONE]", ""]
    return [ChatCompletionChunk.model_validate_json(e.removeprefix("data: ")) for e in events[:-2]]


def streamed_answer():
    state = ChatCompletionStreamState()
    for chunk in streamed_chunks():
        state.handle_chunk(chunk)
    return state.get_final_completion()


@pytest.mark.parametrize("answer", [whole_answer, streamed_answer])
def test_reasoning_text_and_two_calls(answer):
    (choice,) = answer().choices
    message = choice.message
    assert (message.reasoning_content, message.content) == ("Two places.", "Looking.")
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    assert calls == [("weather", {"city": "Köln"}), ("time", {"city": "Oslo"})]
    assert len({call.id for call in message.tool_calls}) == 2
    assert choice.finish_reason == "tool_calls"


def test_only_a_calls_first_delta_names_it():
    deltas = [call for c in streamed_chunks() for call in c.choices[0].delta.tool_calls or []]
    for index in (0, 1):
        first, *rest = (delta for delta in deltas if delta.index == index)
        assert first.id and first.function.name and first.type == "function"
        assert len(rest) > 1 and not any(delta.id or delta.function.name for delta in rest)


@pytest.fixture(scope="module")
def server(module_roomd, make_model, template_file):
    template = template_file(
        TEMPLATE.replace("think>", "note>")
    )  # random weights never stop thinking
    return module_roomd(make_model("tiny", template=template))


@pytest.mark.parametrize("answer", [whole_answer, streamed_answer])
def test_own_answers_are_accepted_as_history(server, answer):
    message = answer().choices[0].message.model_dump()
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": "3"}
        for call in message["tool_calls"]
    ]

    def prompt_tokens(**changes):
        ask = chat(tools=TOOLS, messages=[*chat()["messages"], message | changes, *results])
        return server.post(CHAT, ask).expect()["usage"]["prompt_tokens"]

    assert prompt_tokens() > prompt_tokens(content=None)
    assert prompt_tokens() > prompt_tokens(reasoning_content=None)


ONLY_TIME = {
    "type": "allowed_tools",
    "allowed_tools": {"mode": "required", "tools": [named("time")]},
}
TERSE = {"max_tokens": 400, "logit_bias": {str(END_OF_TURN): 100}}


@pytest.mark.parametrize(
    ("choice", "names"),
    [("required", {"weather", "time"}), (named("time"), {"time"}), (ONLY_TIME, {"time"})],
)
def test_forced_calls(server, choice, names):
    ask = chat(tools=TOOLS, tool_choice=choice, parallel_tool_calls=False, seed=1, **TERSE)
    (answer,) = server.openai.chat.completions.create(**ask).choices
    (call,) = answer.message.tool_calls
    assert call.function.name in names
    assert json.loads(call.function.arguments)["city"] in ("Köln", "Oslo")
    assert (answer.finish_reason, answer.message.content) == ("tool_calls", None)


def test_a_forced_call_on_an_unknown_format(tiny_server):
    error = error_of(
        tiny_server.post(CHAT, chat(tools=TOOLS, tool_choice="required")), 400, "invalid_request"
    )
    assert "tool" in error["message"]
