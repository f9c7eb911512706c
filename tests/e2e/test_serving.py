"""What the serving loop does with one request's fields, and with readers that leave or lag."""

import math

import pytest

import harness
from harness import wait_until


def post(server, **fields):
    return server.post("/v1/completions", {"model": "tiny", "prompt": "HELLO"} | fields)


def texts(server, **fields):
    return [choice["text"] for choice in post(server, **fields).expect()["choices"]]


@pytest.fixture(scope="module")
def one_slot(module_roomd, tiny_model):
    return module_roomd(
        tiny_model,
        parallel=1,
        speculation="off",
        log_level="debug",
        kv_type="f32",
        flash_attention="off",
    )


def test_greedy_text_is_llama_servers(real_server, llama_server, real_model):
    other = llama_server(real_model, parallel=1)
    prompts = [
        {"prompt": "The capital of France is"},
        {"prompt": "<|im_start|>user\nSay hello.<|im_end|>\n<|im_start|>assistant\n"},
        {
            "prompt": "<|im_start|>user\nSay hi.<|im_end|>\n<|im_start|>assistant\n",
            "ignore_eos": True,
        },
        {"prompt": "one two one two one", "repeat_penalty": 1.3, "frequency_penalty": 0.5},
    ]
    for fields in prompts:
        body = {"model": real_model.stem, "temperature": 0, "max_tokens": 16} | fields
        ours, theirs = (s.post("/v1/completions", body).expect() for s in (real_server, other))
        for field in ("text", "finish_reason"):
            assert ours["choices"][0][field] == theirs["choices"][0][field]
        for field in ("prompt_tokens", "completion_tokens"):
            assert ours["usage"][field] == theirs["usage"][field]


def test_a_seed_repeats_and_choices_differ(tiny_server):
    fields = {"max_tokens": 24, "temperature": 2, "min_p": 0}
    first = texts(tiny_server, n=3, seed=7, **fields)
    assert len(set(first)) == 3
    assert texts(tiny_server, n=3, seed=7, **fields) == first
    assert texts(tiny_server, seed=7, **fields) == first[:1]
    assert not set(texts(tiny_server, n=3, seed=8, **fields)) & set(first)
    assert texts(tiny_server, **fields) != texts(tiny_server, **fields)


def test_echo_scores_the_prompt_as_generation_does(tiny_server):
    digits = dict.fromkeys(range(ord("0"), ord("9") + 1), 60)
    made = post(tiny_server, max_tokens=100, logprobs=3, logit_bias=digits).expect()["choices"][0]
    prompt = "HELLO" + made["text"]
    echoed = post(tiny_server, prompt=[prompt] * 5, max_tokens=0, logprobs=3, echo=True).expect()
    assert echoed["usage"]["completion_tokens"] == 0
    for choice in echoed["choices"]:
        assert choice["text"] == prompt
        scores = choice["logprobs"]["token_logprobs"]
        assert scores[0] is None
        assert scores[5:] == pytest.approx(made["logprobs"]["token_logprobs"], abs=0.05)
        for top in choice["logprobs"]["top_logprobs"][1:]:
            assert list(top.values()) == sorted(top.values(), reverse=True)
            assert len(top) == 3 and sum(map(math.exp, top.values())) <= 1.0001


def test_a_stop_string_in_an_echoed_prompt_does_not_stop(tiny_server):
    fields = {"prompt": "é<|im_start|>AA", "echo": True, "logit_bias": {ord("A"): 100}}
    assert texts(tiny_server, max_tokens=1, stop="AA", **fields) == ["é<|im_start|>AAA"]
    assert texts(tiny_server, max_tokens=9, stop="AA", **fields) == ["é<|im_start|>AA"]


def test_ignore_eos_bans_the_end(tiny_server):
    fields = {"max_tokens": 5, "logit_bias": {harness.END_OF_TURN: 100}}
    assert post(tiny_server, **fields).expect()["usage"]["completion_tokens"] == 1
    assert post(tiny_server, ignore_eos=True, **fields).expect()["usage"]["completion_tokens"] == 5


def test_an_answer_ends_with_the_context(tiny_server):
    answer = post(tiny_server, prompt="7" * 2040, max_tokens=100).expect()
    assert answer["usage"]["total_tokens"] == 2048
    assert answer["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": [1, 512]}, "prompt"),
        ({"prompt": ""}, "prompt"),
        ({"logit_bias": {512: 1}}, "logit_bias"),
        ({"logit_bias": dict.fromkeys(range(512), -100)}, "logit_bias"),
    ],
)
def test_bad_input_names_its_field(tiny_server, fields, param):
    assert post(tiny_server, **fields).expect(400)["error"]["param"] == param


@pytest.mark.parametrize(
    ("length", "count"), [(2048, "2048"), (50_000, "50000"), (30_000_000, "about 30000000")]
)
def test_a_long_prompt_is_refused_with_both_counts(tiny_server, length, count):
    error = post(tiny_server, prompt="7" * length).expect(400)["error"]
    assert error["code"] == "context_length_exceeded"
    assert count in error["message"] and "2048" in error["message"]


def test_leaving_frees_the_slot(one_slot):
    body = {"model": "tiny", "prompt": "A", "n": 128, "max_tokens": 2000}
    with one_slot.stream("/v1/completions", body) as running:
        next(iter(running))
        for _ in range(20):
            with one_slot.stream("/v1/completions", body) as waiting:
                assert waiting.status == 200
    # Those would take hours.
    assert post(one_slot, max_tokens=3).expect()["usage"]["completion_tokens"] == 3


def test_a_reader_that_stops_gives_up_its_slot_and_loses_nothing(one_slot):
    fields = {"temperature": 0, "max_tokens": 500, "logit_bias": dict.fromkeys(range(48, 58), 60)}
    [wanted] = texts(one_slot, **fields)
    # This is more than the buffers on the way can hold.
    body = {"model": "tiny", "prompt": "HELLO", "n": 128, "logprobs": 20} | fields

    def gets_in_by_a_pause():
        assert post(one_slot, prompt="B", max_tokens=3).expect()["usage"]["completion_tokens"] == 3
        return "its reader is behind" in one_slot.log

    with one_slot.stream("/v1/completions", body) as slow:
        assert slow.status == 200
        # Until the buffers are full, another request may also get in between two choices.
        wait_until(gets_in_by_a_pause, "the slow reader's sequence to be paused")
        got = {}
        for event in slow:
            for choice in event.json["choices"] if event.data else []:
                got[choice["index"]] = got.get(choice["index"], "") + choice["text"]
            if len(got) > 20:
                break
    assert [got[index] for index in range(20)] == [wanted] * 20


@pytest.mark.parametrize(("kind", "pooling"), [("dense", "last"), ("hybrid", "mean")])
def test_embeddings_are_the_same_batched_or_in_parts(roomd, make_model, kind, pooling):
    model = make_model("embedder", kind=kind, context=256)
    exact = {"pooling": pooling, "kv_type": "f32", "flash_attention": "off"}
    small, whole = roomd(model, ubatch_size=64, **exact), roomd(model, **exact)

    def embed(server, inputs):
        answer = server.post("/v1/embeddings", {"model": "embedder", "input": inputs}).expect()
        return [entry["embedding"] for entry in answer["data"]]

    inputs = ["AB", "0123456789" * 10, "CDE", "F", "01234567" * 32]
    for text, vector in zip(inputs, embed(small, inputs), strict=True):
        assert vector == pytest.approx(embed(whole, text)[0], abs=1e-3)
        assert math.hypot(*vector) == pytest.approx(1, abs=1e-4)
