"""Calls that a model makes by its own choice, under `tool_choice: auto`."""

import json

import pytest

import harness
from harness.answers import CHAT, chat
from harness.dialects import CALL_START
from harness.tool_use import CITY, TEMPLATE


def function(name, description, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    described = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": described}


@pytest.fixture(scope="module")
def server(module_roomd, tiny_model, template_file):
    return module_roomd(tiny_model, chat_template=template_file(TEMPLATE))


def test_random_weights_that_begin_a_call_end_a_valid_one(server):
    tools = [function(name, "", city=CITY) for name in ("weather", "time")]
    bias = {str(CALL_START): 70, str(ord("}")): 60}
    request = chat(tools=tools, logit_bias=bias, max_tokens=200, seed=1)
    calls = server.post(CHAT, request).expect()["choices"][0]["message"]["tool_calls"]
    assert len(calls) > 1
    for call in calls[:-1]:  # the last is cut off
        assert call["function"]["name"] in ("weather", "time")
        assert json.loads(call["function"]["arguments"]) == {}


def test_drafts_are_still_accepted_inside_a_call(roomd, tiny_model, template_file):
    """On a new engine: one that has timed a few slow steps may have given drafts up."""
    server = roomd(tiny_model, chat_template=template_file(TEMPLATE))
    bias = {str(CALL_START): 70, str(ord('"')): 50}
    request = chat(tools=[function("time", "")], logit_bias=bias, max_tokens=200, seed=1)
    answer = server.post(CHAT, request).expect()
    [call] = answer["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "time"
    assert call["function"]["arguments"].count("<tool_call>") > 100
    assert answer["timings"]["draft_n_accepted"] > 0


@pytest.mark.slow
def test_a_real_model_chooses_a_tool_and_uses_its_result(roomd):
    model = harness.DEPS / "test-models/granite-4.0-350m.gguf"
    completions = roomd(model, context=2048).openai.chat.completions
    tools = [
        function("get_time", "Gives the time in a zone.", zone={"type": "string"}),
        function("get_weather", "Gives the weather in a city.", city={"type": "string"}),
    ]

    def ask(*messages):
        request = {"model": model.stem, "tools": tools, "temperature": 0, "max_tokens": 60}
        return completions.create(messages=list(messages), **request).choices[0]

    question = {"role": "user", "content": "What is the weather in Oslo?"}
    calling = ask(question)
    [call] = calling.message.tool_calls
    assert (calling.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert json.loads(call.function.arguments) == {"city": "Oslo"}

    result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17, "sky": "fog"}'}
    answer = ask(question, calling.message, result).message
    assert "17" in answer.content
    assert not answer.tool_calls
    assert not ask({"role": "user", "content": "Hello!"}).message.tool_calls
