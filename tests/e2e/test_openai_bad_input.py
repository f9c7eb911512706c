"""Each bad request gets an error that names its cause, and the daemon keeps serving."""

import pytest

from harness.answers import CHAT, COMPLETIONS, chat, completion, error_of

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOL = {"type": "function", "function": {"name": "f"}}


@pytest.fixture(autouse=True)
def still_serving(tiny_server):
    yield
    tiny_server.post(COMPLETIONS, completion(max_tokens=1)).expect()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"model": "tiny", "prompt": ', "unexpected end"),
        (b'{"model": "tiny", "prompt": "a"} x', "unexpected text"),
        (b'{"model": "tiny", "prompt": "\xff"}', "invalid UTF-8"),
        (b'{"x": ' + b"[" * 64 + b"]" * 64 + b"}", "64 levels"),
        (b"[]", "JSON object"),
        (b"", "'prompt' is required"),
    ],
)
def test_malformed_bodies(tiny_server, body, cause):
    assert cause in error_of(tiny_server.post(COMPLETIONS, body), 400, "invalid_request")["message"]


def test_a_nul_character_is_replaced(tiny_server):
    body = completion(prompt="a\0\0b \\u0000 \\\0", echo=True, max_tokens=0)
    [choice] = tiny_server.post(COMPLETIONS, body).expect()["choices"]
    assert choice["text"] == body["prompt"].replace("\0", "\ufffd")


def test_half_a_surrogate_pair_is_replaced(tiny_server):
    cut = "\ud83d|\ude00|\ud83d\U0001f600|\\ud83d|\ude00\ud83dé|\ud83d"
    [choice] = tiny_server.post(
        COMPLETIONS, completion(prompt=cut, echo=True, max_tokens=0)
    ).expect()["choices"]
    assert choice["text"] == "?|?|?\U0001f600|\\ud83d|??é|?".replace("?", "\ufffd")


@pytest.mark.parametrize("prompt", ["A" * 2999, [1] * 3000], ids=["text", "tokens"])
def test_overflow_has_the_words_that_litellm_and_langchain_know(tiny_server, prompt):
    answer = tiny_server.post(COMPLETIONS, completion(prompt=prompt))
    error = error_of(answer, 400, "context_length_exceeded")
    assert "`context` setting" in error["message"] and error["message"].startswith(
        f"prompt is too long: it has {error['prompt_tokens']} tokens, "
        "and this model's maximum context length is 2048 tokens"
    )


def check_blamed(server, path, body, param):
    error = error_of(server.post(path, body), 400, "invalid_request")
    assert error["param"] == param and param in error["message"]


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "model": [1],
        "prompt": [None, 1, {}, [], [[]], [1.5], [-1], [1, None], ["a", 1.5], ["a"] * 129],
        "max_tokens": ["4", 1.5, -2, True],
        "temperature": ["hot", -1, 1e300],
        "top_p": [1.1],
        "top_k": [0.5],
        "presence_penalty": [3],
        "repetition_penalty": [0],
        "seed": ["1", 0.5, 2**70],
        "stream": ["true", 1],
        "stream_options": [True],
        "n": [0, 129],
        "stop": [1, [1], ["a"] * 65, "a" * 1025],
        "logit_bias": [1, {"": 1}, {"a" * 257: 1}, {"-1": 1}, {"1": 101}, {"1": "1"}, [[1]]],
        "logprobs": [21],
        "suffix": ["end"],
        "best_of": [2],
        "grammar": [1, "root ::= a"],
        "json_schema": [1, "{}"],
        "typical_p": [2],
        "dry_allowed_length": [0.5],
        "dry_sequence_breakers": [1, [1], "[1]", ["a"] * 257, "a," * 257, ["a" * 129], "a" * 129],
        "mirostat": [2],
    }.items(),
)
def test_bad_completion_fields(tiny_server, name, values):
    for value in values:
        check_blamed(tiny_server, COMPLETIONS, completion(**{name: value}), name)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": "Hi"}, "messages"),
        ({"messages": ["Hi"]}, "messages[0]"),
        ({"messages": [{"role": "wizard", "content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": 1}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{"function": {}}]}]},
            "messages[0].tool_calls[0].function.name",
        ),
        ({"tools": [TOOL, {"type": "custom"}]}, "tools[1].type"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": "always"}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": TOOL | {"function": {"name": "g"}}}, "tool_choice"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"chat_template_kwargs": []}, "chat_template_kwargs"),
    ],
)
def test_bad_chat_fields(tiny_server, fields, param):
    check_blamed(tiny_server, CHAT, chat(**fields), param)


@pytest.mark.parametrize("fields", [{"prompt": [10**6]}, {"logit_bias": {"1000000": 1}}])
def test_tokens_beyond_the_vocabulary(tiny_server, fields):
    error = error_of(tiny_server.post(COMPLETIONS, completion(**fields)), 400, "invalid_request")
    assert "1000000" in error["message"]


def test_unknown_and_escaping_ids(tiny_server, tiny_model):
    for name in ["other", "../models/tiny", str(tiny_model), "x" * 5000]:
        answer = tiny_server.post(COMPLETIONS, completion(model=name, stream=True))
        assert error_of(answer, 404, "model_not_found")["param"] == "model"
    for path in ["/v1/models/..%2Fmodels%2Ftiny", "/v1/models/%FF", "/models/../models/tiny/plan"]:
        error_of(tiny_server.get(path), 404, "model_not_found")


def test_damaged_models(tiny_server, tiny_model, make_model):
    folder = tiny_server.models_dir
    whole = tiny_model.read_bytes()
    (folder / "cut.gguf").write_bytes(whole[: len(whole) // 2])
    (folder / "page.gguf").write_text("<html>Not found</html>")
    first_part = make_model("half", splits=2)
    (folder / first_part.name).symlink_to(first_part)
    for name in ("cut", "page", "half"):
        error = error_of(
            tiny_server.post(COMPLETIONS, completion(model=name)), 422, "model_invalid"
        )
        assert name in error["message"] and ".gguf" in error["message"]
    assert [model.id for model in tiny_server.openai.models.list()] == ["tiny"]
