"""The official SDK on the real model, and agreement with llama-server."""

import json
from typing import Literal

import openai
import pydantic
import pytest

from harness import REAL_MODEL
from harness.tool_use import VISITORS_TEMPLATE

MODEL = REAL_MODEL.stem
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"model": MODEL, "temperature": 0, "max_tokens": 12}


@pytest.fixture(scope="module")
def reference(llama_server, real_model):
    return llama_server(real_model)


def test_chat_is_sensible_and_streams_the_same(real_server):
    ask = GREEDY | {"messages": QUESTION}
    whole = real_server.openai.chat.completions.create(**ask)
    assert "Paris" in whole.choices[0].message.content
    assert whole.choices[0].finish_reason == "stop"
    with real_server.openai.chat.completions.stream(
        **ask, stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == whole.choices[0].message.content
    assert streamed.usage.total_tokens == whole.usage.total_tokens
    assert streamed.usage.prompt_tokens_details.cached_tokens > 0


@pytest.mark.parametrize("prompt", ["1, 2, 3, 4, 5,", "def add(a, b):\n"])
def test_greedy_completion_equals_llama_servers(real_server, reference, prompt):
    ours, theirs = (
        server.openai.completions.create(prompt=prompt, **GREEDY)
        for server in (real_server, reference)
    )
    assert ours.choices[0].text == theirs.choices[0].text
    assert ours.usage.prompt_tokens == theirs.usage.prompt_tokens
    assert ours.usage.completion_tokens == theirs.usage.completion_tokens
    assert ours.timings.keys() >= theirs.timings.keys()


def test_greedy_chat_equals_llama_servers(real_server, reference):
    messages = [{"role": "system", "content": "Answer briefly."}, *QUESTION]
    ours, theirs = (
        server.openai.chat.completions.create(messages=messages, **GREEDY)
        for server in (real_server, reference)
    )
    assert ours.choices[0].message.content == theirs.choices[0].message.content
    assert ours.choices[0].finish_reason == theirs.choices[0].finish_reason
    assert ours.usage.total_tokens == theirs.usage.total_tokens


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]


def test_typed_parsing(real_server):
    answer = real_server.openai.chat.completions.parse(
        **GREEDY | {"max_tokens": 40}, messages=QUESTION, response_format=Capital
    )
    assert answer.choices[0].message.parsed == Capital(city="Paris")


def test_tool_round_trip(roomd, real_model, tmp_path):
    template = tmp_path / "tools.jinja"
    template.write_text(VISITORS_TEMPLATE)
    create = roomd(real_model, context=512, chat_template=template).openai.chat.completions.create
    ask = GREEDY | {"tools": [openai.pydantic_function_tool(Capital, name="visitors")]}
    messages = [{"role": "user", "content": "How many people visited Paris today?"}]
    called = create(
        **ask | {"max_tokens": 64},
        messages=messages,
        tool_choice="required",
        parallel_tool_calls=False,
    ).choices[0]
    assert called.finish_reason == "tool_calls"
    (call,) = called.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "visitors",
        {"city": "Paris"},
    )
    result = "Exactly 731 people visited Paris today."
    messages += [called.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    assert "731" in create(**ask, messages=messages).choices[0].message.content
