"""Requests that are valid, and cost the daemon far more memory than most."""

from .answers import CHAT, COMPLETIONS, chat, completion
from .machine import MIB

# For write_model. With `pooling = mean`, it gives large embeddings for little work.
WIDE = {"width": 4096, "layers": 1, "feed_forward": 32}


def wide_embedding(inputs):
    return {"model": "wide", "input": [[65]] * inputs}


def calls_with_values(calls, values):
    function = {"name": "f", "arguments": '{"a":[' + "0," * values + "0]}"}
    ids = [f"call{index:05}" for index in range(calls)]
    made = [{"id": each, "type": "function", "function": function} for each in ids]
    results = [{"role": "tool", "tool_call_id": each, "content": "ok"} for each in ids]
    asked = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": made}]
    return chat(messages=asked + results)


def greedy_requests():
    """(path, body): a large body, tree, render and answer, and arguments that are too large."""
    return [
        (COMPLETIONS, completion(padding="x" * 4 * MIB)),
        (COMPLETIONS, completion(padding=[0] * 200_000)),
        ("/v1/messages/count_tokens", chat(messages=[{"role": "user", "content": "a " * 100_000}])),
        ("/v1/embeddings", wide_embedding(128)),
        (CHAT, calls_with_values(3, 600_000)),
    ]
