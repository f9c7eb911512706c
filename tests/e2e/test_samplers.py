"""DRY, XTC, typical-p and dynamic temperature, through the API."""

import pytest

from harness.answers import CHAT, COMPLETIONS, chat, completion

HEADER = "X-Roomd-Ignored"
ORDER = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc"]
ACTIVE = {
    "dry": {"dry_multiplier": 5, "dry_allowed_length": 1},
    "typ_p": {"typical_p": 0.2},
    "xtc": {"xtc_probability": 0.7, "xtc_threshold": 0.01},
    "temperature": {"dynatemp_range": 3, "dynatemp_exponent": 0.1},
}
# The model can write only these, so it soon repeats itself.
FEW = {"logit_bias": {str(ord(letter)): 50 for letter in "ab:"}}


def text_of(server, **fields):
    body = completion(max_tokens=40, seed=1, temperature=1) | FEW | fields
    return server.post(COMPLETIONS, body).expect()["choices"][0]["text"]


@pytest.mark.parametrize("sampler", ACTIVE)
def test_each_changes_the_text_in_the_same_way_for_a_seed(tiny_server, sampler):
    text = text_of(tiny_server, **ACTIVE[sampler])
    assert text != text_of(tiny_server)
    assert text == text_of(tiny_server, **ACTIVE[sampler])
    others = [name for name in [*ORDER, "temperature"] if name != sampler]
    assert text_of(tiny_server, samplers=others, **ACTIVE[sampler]) == text_of(tiny_server)


@pytest.mark.parametrize("sampler", [*ACTIVE.values(), {"top_n_sigma": 0.01}], ids=str)
def test_ollamas_options_and_completion_take_them_too(tiny_server, sampler):
    fields = {"seed": 1, "temperature": 1} | FEW | sampler
    start = {"model": "tiny", "prompt": completion()["prompt"], "stream": False}
    options = fields | {"num_predict": 40}
    generated = tiny_server.post("/api/generate", start | {"raw": True, "options": options})
    completed = tiny_server.post("/completion", start | fields | {"n_predict": 40})
    text = text_of(tiny_server, **sampler)
    assert generated.expect()["response"] == completed.expect()["content"] == text
    assert text != text_of(tiny_server)
    assert HEADER not in generated.headers and HEADER not in completed.headers


def test_greedy_texts_are_llama_servers(roomd, llama_server, tiny_model):
    ours = roomd(tiny_model, kv_type="f32", flash_attention="off")
    theirs = llama_server(tiny_model, cache_type_k="f32", cache_type_v="f32", flash_attn="off")
    dry = {"dry_multiplier": 0.8, "dry_penalty_last_n": 64}
    cases = [
        {},
        dry,
        dry | {"dry_sequence_breakers": ["ab"], "dry_base": 3, "dry_allowed_length": 1},
        dry | {"dry_sequence_breakers": ["x"], "dry_penalty_last_n": 8},
        {"xtc_probability": 1, "xtc_threshold": 0.01},
        {"typical_p": 0.1, "logit_bias": [], "top_k": 4, "max_tokens": 6},
    ]
    texts = [text_of(ours, temperature=0, **fields) for fields in cases]
    assert texts == [text_of(theirs, temperature=0, **fields) for fields in cases]
    assert not any(texts[0].startswith(text) for text in texts[1:])
    assert texts[-1] != text_of(ours, temperature=0, **cases[-1] | {"typical_p": 1})


def test_breakers_may_come_in_one_string(tiny_server):
    def text(breakers):
        return text_of(tiny_server, dry_sequence_breakers=breakers, **ACTIVE["dry"])

    assert text(["x", "a"]) == text('["x", "a"]') == text("x,a") != text([])
    assert text([":"]) == text(None) == text("") != text([])


def test_a_models_settings_turn_them_on(roomd, tiny_model, tiny_server):
    server = roomd(tiny_model, **ACTIVE["dry"])
    assert text_of(server) == text_of(tiny_server, **ACTIVE["dry"])
    assert text_of(server, dry_multiplier=0) == text_of(tiny_server)


NEUTRAL = {
    "typical_p": 1,
    "top_n_sigma": 0,
    "top_a": 0,
    "tfs_z": 1,
    "min_tokens": 0,
    "dry_multiplier": 0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_penalty_last_n": 0,
    "dry_sequence_breakers": ["\n", ":", '"', "*"],
    "xtc_probability": 0,
    "xtc_threshold": 0.1,
    "dynatemp_range": 0,
    "dynatemp_exponent": 1,
    "mirostat": 0,
    "grammar": "",
    "json_schema": None,
    "samplers": [*ORDER, "temperature", "adaptive_p"],
}


def test_every_neutral_value_at_once_changes_nothing(tiny_server):
    foreign = {"mirostat_tau": 5, "mirostat_eta": 0.1, "min_keep": 0, "adaptive_target": -0.01}
    assert text_of(tiny_server, **NEUTRAL, **foreign) == text_of(tiny_server)
    for path in (CHAT, "/v1/messages"):
        answer = tiny_server.post(path, chat(**NEUTRAL))
        assert answer.status == 200 and HEADER not in answer.headers


@pytest.mark.parametrize("samplers", [["temperature", "top_k"], ["top_k", "infill"], "kpt", [1]])
def test_a_list_of_samplers_that_cannot_be_followed_is_named(tiny_server, samplers):
    assert tiny_server.post(CHAT, chat(samplers=samplers)).headers[HEADER] == "samplers"


def test_knobs_at_rest_are_not_named(tiny_server):
    idle = {"mirostat": 0, "mirostat_tau": 5, "mirostat_eta": 0.1, "min_keep": 0, "n_keep": 0}
    body = {"model": "tiny", "prompt": "Hi", "stream": False}

    def named(path, fields):
        answer = tiny_server.post(path, body | fields)
        answer.expect()
        return answer.headers.get(HEADER)

    assert named("/api/generate", {"options": idle | {"num_predict": 1}}) is None
    assert named("/completion", idle | {"n_predict": 1, "timings_per_token": False}) is None
    assert named("/completion", idle | {"n_predict": 1, "min_keep": 5}) == "min_keep"
