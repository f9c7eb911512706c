"""The shape of answers, on a random-weight model whose tokens 0 to 255 are the bytes."""

import json
import math

import pytest

from harness import END_OF_TURN
from harness.answers import CHAT, COMPLETIONS, chat, completion, error_of

ROUTES = [(COMPLETIONS, completion), (CHAT, chat)]


def forcing(*tokens):
    """Says `tokens` in order: each is the likeliest until the penalty for its use sets in."""
    bias = {str(token): 100 - 30 * rank for rank, token in enumerate(tokens)}
    return {"logit_bias": bias, "temperature": 0, "repeat_penalty": 100, "max_tokens": len(tokens)}


def text_of(choice):
    part = choice.get("message") or choice.get("delta") or {}
    return choice.get("text") or part.get("content") or ""


def both_ways(server, path, body):
    """The text and finish reason, which must not depend on streaming."""
    (whole,) = server.post(path, body).expect()["choices"]
    pieces = [chunk["choices"][0] for chunk in server.stream(path, body).chunks()]
    assert "".join(map(text_of, pieces)) == text_of(whole)
    assert [p["finish_reason"] for p in pieces if p["finish_reason"]] == [whole["finish_reason"]]
    return text_of(whole), whole["finish_reason"]


@pytest.mark.parametrize(
    ("tokens", "text"),
    [(b"\xe2\x82\xac", "€"), (b"\x85A", "\ufffdA"), (b"A\xf0\x9f", "A\ufffd"), (b'"\\', '"\\')],
)
def test_split_and_invalid_utf8(tiny_server, tokens, text):
    assert both_ways(tiny_server, COMPLETIONS, completion(**forcing(*tokens))) == (text, "length")


@pytest.mark.parametrize(("path", "ask"), ROUTES)
@pytest.mark.parametrize("stop", ["QZ", ["never", "QZ"]])
def test_stop_strings_do_not_leak(tiny_server, path, ask, stop):
    assert both_ways(tiny_server, path, ask(**forcing(*b"AQZ"), stop=stop)) == ("A", "stop")
    assert both_ways(tiny_server, path, ask(**forcing(*b"AQ"), stop=stop)) == ("AQ", "length")


def test_end_of_turn_and_ignore_eos(tiny_server):
    ask = completion(**forcing(ord("A"), END_OF_TURN) | {"max_tokens": 5})
    assert both_ways(tiny_server, COMPLETIONS, ask) == ("A", "stop")
    usage = tiny_server.post(COMPLETIONS, ask | {"ignore_eos": True}).expect()["usage"]
    assert usage["completion_tokens"] == 5


@pytest.mark.parametrize(("path", "ask"), ROUTES)
def test_usage_chunk_only_when_asked(tiny_server, path, ask):
    plain = tiny_server.stream(path, ask()).chunks()
    assert all(chunk["choices"] and "usage" not in chunk for chunk in plain)
    assert plain[-1]["timings"]["predicted_n"] == 4
    stream = tiny_server.stream(path, ask(stream_options={"include_usage": True}))
    *_, finish, usage, done = stream
    assert stream.headers["Content-Type"].startswith("text/event-stream")
    assert finish.json["choices"][0]["finish_reason"] == "length"
    assert (usage.json["choices"], usage.json["usage"]["completion_tokens"]) == ([], 4)
    assert (done.data, finish.json["id"]) == ("[DONE]", usage.json["id"])


@pytest.mark.parametrize(("path", "ask"), ROUTES)
def test_nulls_and_harmless_fields(tiny_server, path, ask):
    nulls = [
        "temperature",
        "top_p",
        "top_k",
        "stop",
        "tools",
        "tool_choice",
        "seed",
        "n",
        "logit_bias",
        "stream",
        "logprobs",
        "stream_options",
        "response_format",
        "max_completion_tokens",
        "suffix",
        "grammar",
    ]
    harmless = {"user": "u", "store": False, "metadata": {}, "mirostat": 0, "typical_p": 1.0}
    answer = tiny_server.post(path, ask(**dict.fromkeys(nulls), **harmless, made_up=[1])).expect()
    assert answer["usage"]["completion_tokens"] == 4


@pytest.fixture(scope="module")
def short_server(module_roomd, tiny_model):
    return module_roomd(tiny_model, context=256)


@pytest.mark.parametrize("limit", [None, -1, 10**12])
def test_no_limit_fills_the_context(short_server, limit):
    answer = short_server.post(COMPLETIONS, completion(max_tokens=limit)).expect()
    assert answer["usage"]["total_tokens"] in (256, 257)
    assert answer["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("stream", [False, True])
def test_overflow_is_a_400_before_the_stream(short_server, stream):
    answer = short_server.post(COMPLETIONS, completion(prompt=[65] * 300, stream=stream))
    error = error_of(answer, 400, "context_length_exceeded")
    assert (error["prompt_tokens"], error["context_length"]) == (300, 256)
    assert "300" in error["message"] and "256" in error["message"]


def test_seeds(tiny_server):
    def sample(seed):
        ask = completion(seed=seed, max_tokens=24, temperature=2)
        return tiny_server.post(COMPLETIONS, ask).expect()["choices"][0]["text"]

    seeds = [0, 1, 2**32, 2**63, 2**64 - 1, -(2**40)]
    texts = [sample(seed) for seed in seeds]
    assert texts == [sample(seed) for seed in seeds]
    assert len(set(texts)) == len(seeds)


def test_prompt_arrays_choices_and_echo(tiny_server):
    ask = completion(**forcing(ord("Z")), prompt=["A", [66, 67]], n=2, echo=True)
    answer = tiny_server.openai.completions.create(
        extra_body={"repeat_penalty": ask.pop("repeat_penalty")}, **ask
    )
    assert [(c.index, c.text) for c in answer.choices] == list(enumerate(["AZ"] * 2 + ["BCZ"] * 2))
    assert answer.usage.completion_tokens == 4


def test_streamed_choices(tiny_server):
    deltas = {}
    for chunk in tiny_server.stream(CHAT, chat(n=3, logit_bias={"65": 100})).chunks():
        (choice,) = chunk["choices"]
        deltas.setdefault(choice["index"], []).append(choice)
    assert sorted(deltas) == [0, 1, 2]
    for first, *rest in deltas.values():
        assert first["delta"]["role"] == "assistant"
        assert ("".join(map(text_of, rest)), rest[-1]["finish_reason"]) == ("AAAA", "length")


def test_completion_logprobs_score_the_prompt(tiny_server):
    ask = completion(prompt=[65, 0xC3, 0xA9, 66], max_tokens=0, echo=True, logprobs=2)
    (choice,) = tiny_server.openai.completions.create(**ask).choices
    assert choice.text == "AéB"
    assert choice.logprobs.tokens == ["A", "bytes:\\xc3", "bytes:\\xa9", "B"]
    assert choice.logprobs.text_offset == [0, 1, 2, 2]
    first, *rest = choice.logprobs.token_logprobs
    assert first is None and all(value < 0 for value in rest)
    assert [top and len(top) for top in choice.logprobs.top_logprobs] == [None, 2, 2, 2]


def test_chat_logprobs(tiny_server):
    ask = chat(logprobs=True, top_logprobs=3, temperature=0, max_tokens=6)
    whole = tiny_server.openai.chat.completions.create(**ask).choices[0].logprobs.content
    chunks = tiny_server.openai.chat.completions.create(**ask, stream=True)
    streamed = [t for c in chunks if c.choices[0].logprobs for t in c.choices[0].logprobs.content]
    assert [token.bytes for token in streamed] == [token.bytes for token in whole]
    assert len(whole) == 6
    for token in whole:
        assert len(token.top_logprobs) == 3 and token.top_logprobs[0].bytes == token.bytes
        assert 0 < sum(math.exp(top.logprob) for top in token.top_logprobs) <= 1


def test_content_parts_are_joined(tiny_server):
    parts = [{"type": "text", "text": "ONE"}, {"type": "text", "text": "TWO"}]
    joined, split = (
        tiny_server.post(CHAT, chat(messages=[{"role": "user", "content": c}], temperature=0)).json
        for c in ("ONE\nTWO", parts)
    )
    assert joined["choices"] == split["choices"]
    assert joined["usage"]["prompt_tokens"] == split["usage"]["prompt_tokens"]


def test_continuing_the_last_message(tiny_server):
    def prompt_tokens(*more, **fields):
        ask = chat(messages=[*chat()["messages"], *more], **fields)
        return tiny_server.post(CHAT, ask).expect()["usage"]["prompt_tokens"]

    begun = {"role": "assistant", "content": "123"}
    assert prompt_tokens(begun, continue_final_message=True) == prompt_tokens() + 3


def test_template_file_and_kwargs(roomd, tiny_model, tmp_path):
    template = tmp_path / "own.jinja"
    template.write_text("{{ a }}{{ b }}{{ messages[0].content }}", encoding="utf-8-sig")
    own = json.dumps({"a": "1" * 10, "b": "2" * 20})
    server = roomd(tiny_model, chat_template=template, chat_template_kwargs=own)

    def prompt_tokens(**fields):
        ask = chat(messages=[{"role": "user", "content": "X"}], **fields)
        return server.post(CHAT, ask).expect()["usage"]["prompt_tokens"]

    alone = server.post(COMPLETIONS, completion(prompt="X")).expect()["usage"]["prompt_tokens"]
    assert prompt_tokens() == alone + 30
    assert prompt_tokens(chat_template_kwargs={"b": "3"}) == alone + 11
    template.unlink()
    assert "own.jinja" in error_of(server.post(CHAT, chat()), 422, "model_invalid")["message"]
