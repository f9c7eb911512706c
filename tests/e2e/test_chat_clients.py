"""Chat requests in the shapes that opencode, Cline and Open WebUI send."""

import pytest
from openai.types.chat import ChatCompletionChunk

from harness.answers import CHAT, chat
from harness.dialects import ONLY_A, call, translated
from harness.tool_use import CITY, TEMPLATE

AGENT = {
    "messages": [
        {"role": "system", "content": "You code."},
        {"role": "system", "content": "Environment"},
        {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {}}]},
        {
            "role": "assistant",
            "content": "",
            "reasoning_content": "Hm.",
            "tool_calls": [call("1", "time", {"city": "Oslo"})],
        },
        {"role": "tool", "tool_call_id": "1", "content": "3"},
    ],
    "tools": [
        {
            "type": "function",
            "function": {
                "name": "time",
                "parameters": CITY | {"$schema": "http://json-schema.org/draft-07/schema#"},
            },
        }
    ],
    "tool_choice": "auto",
    "stream_options": {"include_usage": True},
}
PENALTIES = {"frequency_penalty": 0, "presence_penalty": 0, "seed": 1, "stop": ["END"]}
CLIENTS = {
    "opencode": AGENT | PENALTIES | {"top_p": 1, "verbosity": "low", "user": "me"},
    "Cline": AGENT | {"max_tokens": None, "max_completion_tokens": 4, "reasoning_effort": "low"},
    "Open WebUI": PENALTIES
    | {
        "stream_options": {"include_usage": True},
        "temperature": 0.8,
        "min_p": 0.05,
        "response_format": {"type": "text"},
        "a_custom_parameter": {"any": "thing"},
    },
}


@pytest.fixture(scope="module")
def server(module_roomd, tiny_model, template_file):
    path = template_file(TEMPLATE)
    return module_roomd(tiny_model, chat_template=path)


@pytest.mark.parametrize("client", CLIENTS)
def test_every_chunk_fits_the_schema(server, client):
    stream = server.stream(CHAT, chat(**CLIENTS[client], **ONLY_A))
    *chunks, last = map(ChatCompletionChunk.model_validate, stream.chunks())
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "AAAA"
    assert (chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == ("length", 4)


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "thinking", "thinking": "Hm", "signature": "x"}, text("So")]},
        {"content": [{"type": "thinking", "thinking": [text("Hm")]}, text("So")]},
        {"content": [{"type": "redacted_thinking", "data": "x"}, text("So")], "reasoning": "Hm"},
        {"content": [text("So"), {"type": "reasoning", "text": "Hm"}], "reasoning_content": "Hm"},
        {"content": "So", "thinking": "Hm"},
        {"content": "So", "thinking_blocks": [{"type": "thinking", "thinking": "Hm"}]},
        {"content": "So", "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
    ],
)
def test_past_reasoning_in_every_spelling(fields):
    [message] = translated(CHAT, chat(messages=[{"role": "assistant"} | fields]))["messages"]
    assert message == {"role": "assistant", "content": "So", "reasoning_content": "Hm"}


def test_a_thinking_part_in_responses():
    content = [{"type": "thinking", "thinking": "Hm"}, text("So")]
    body = {"model": "tiny", "input": [{"role": "assistant", "content": content}]}
    [message] = translated("/v1/responses", body)["messages"]
    assert message == {"role": "assistant", "content": "So", "reasoning_content": "Hm"}


@pytest.mark.parametrize("name", ["prefix", "partial"])
def test_a_last_message_can_ask_to_be_continued(name):
    messages = [{"role": "assistant", "content": "So", name: True}]
    assert translated(CHAT, chat(messages=messages))["continues"]
    assert not translated(CHAT, chat(messages=messages + chat()["messages"]))["continues"]
