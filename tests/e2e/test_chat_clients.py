"""Chat requests in the shapes that opencode, Cline and Open WebUI send."""

import pytest
from openai.types.chat import ChatCompletionChunk

from harness.answers import CHAT, chat
from harness.dialects import ONLY_A, call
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
