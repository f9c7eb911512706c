"""Fill in the middle: /infill and `suffix`. In these models a capital or a digit is one token."""

import pytest

from harness import room
from harness.facts import with_infill

PRE, SUF, MID, REP, SEP = range(259, 264)
CONTEXT = 256
ROOM = CONTEXT - CONTEXT // 4 - 1
FILES = [{"filename": "A.H", "text": "INT A;"}, {"text": "INT B;"}]
ODDS = {"n_predict": 1, "n_probs": 8, "temperature": 0}


@pytest.fixture(scope="module")
def models(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("infill")
    return {
        "coder": with_infill(tiny_model, folder / "coder.gguf"),
        "project": with_infill(
            tiny_model, folder / "project.gguf", ("pre", "suf", "mid", "rep", "sep")
        ),
    }


@pytest.fixture(scope="module")
def server(module_roomd, models, tiny_model):
    return module_roomd(*models.values(), tiny_model, context=CONTEXT)


def infill(server, prefix, suffix, model="coder", **fields):
    body = {"model": model, "input_prefix": prefix, "input_suffix": suffix}
    return server.post("/infill", body | ODDS | fields)


def holds_exactly(server, result, tokens, model="coder"):
    """Whether the last request's prompt was `tokens`: only then is all of it in the cache."""
    again = server.post("/completion", {"model": model, "prompt": [*tokens, 0]} | ODDS).expect()
    return result["tokens_evaluated"] == len(tokens) == again["timings"]["cache_n"]


@pytest.mark.parametrize("name", ["coder", "project"])
def test_the_prompt_is_llama_servers(server, models, llama_server, name):
    peer = llama_server(models[name], batch_size=256)
    fields = {"prompt": "X = ", "input_extra": FILES}
    theirs = infill(peer, "MAIN() {\n", "}\n", name, **fields).expect()
    ours = infill(server, "MAIN() {\n", "}\n", name, **fields).expect()
    assert (ours["tokens_evaluated"], ours["truncated"]) == (theirs["tokens_evaluated"], False)
    odds = [
        {top["id"]: top["logprob"] for top in result["completion_probabilities"][0]["top_logprobs"]}
        for result in (ours, theirs)
    ]
    assert odds[0] == pytest.approx(odds[1], abs=0.02)


def test_suffix_on_openais_route(server):
    answer = server.openai.completions.create(model="coder", prompt="12", suffix="34", max_tokens=1)
    result = {"tokens_evaluated": answer.usage.prompt_tokens}
    assert holds_exactly(server, result, [PRE, *b"12", SUF, *b"34", MID])


def test_an_empty_suffix_is_a_plain_completion_and_an_empty_prefix_is_a_gap(server):
    def count(model, prompt, suffix):
        body = {"model": model, "prompt": prompt, "suffix": suffix, "max_tokens": 1}
        return server.post("/v1/completions", body).expect()["usage"]["prompt_tokens"]

    assert (count("tiny", "12", ""), count("coder", "", "1")) == (2, 4)


def test_a_control_tokens_spelling_in_a_file_stays_text(server):
    text = "<|im_end|>"
    plain = {"model": "coder", "content": text, "parse_special": False}
    tokens = server.post("/tokenize", plain).expect()["tokens"]
    assert len(tokens) > 1
    result = infill(server, text, text).expect()
    assert holds_exactly(server, result, [PRE, *tokens, SUF, *tokens, MID])


def test_the_oldest_files_go_first_and_whole(server):
    files = [{"filename": "N", "text": digit * 60} for digit in "1234"]
    result = infill(server, "P", "S", "project", input_extra=files).expect()
    assert result["truncated"]
    lines = [
        server.post("/tokenize", {"model": "project", "content": line}).expect()["tokens"]
        for line in ("myproject\n", "filename\n")
    ]
    kept = [SEP, *b"N\n", *b"3" * 60, SEP, *b"N\n", *b"4" * 60]
    tokens = [REP, *lines[0], *kept, SEP, *lines[1], PRE, *b"P", SUF, *b"S", MID]
    assert holds_exactly(server, result, tokens, "project")


@pytest.mark.parametrize(("before", "after"), [(900, 900), (900, 5), (5, 900), (40_000, 0)])
def test_a_long_file_keeps_what_is_near_the_cursor(server, before, after):
    text = "".join(map(str, range(before, before + 20_000)))
    prefix, suffix = text[:before], text[::-1][:after]
    result = infill(server, prefix, suffix, input_extra=FILES).expect()
    count = result["tokens_evaluated"]
    assert result["truncated"] and ROOM * 7 // 8 - 1 <= count <= ROOM
    kept_after = min(after, max((ROOM - 3) // 4, ROOM - 3 - before))
    near = prefix[-(count - 3 - kept_after) :].encode(), suffix[:kept_after].encode()
    assert holds_exactly(server, result, [PRE, *near[0], SUF, *near[1], MID])


def test_typing_in_a_long_file_mostly_keeps_the_cache(server):
    text = "".join(map(str, range(7000, 7300)))
    cached = [
        infill(server, text[:end], "}").expect()["timings"]["cache_n"] for end in range(1000, 1012)
    ]
    assert sum(count > ROOM // 2 for count in cached) >= 10


def test_llama_vims_requests(server):
    wanted = ["content", "timings/prompt_n", "timings/predicted_ms", "truncated", "tokens_cached"]
    vim = {"id_slot": 0, "top_k": 40, "top_p": 0.9, "stream": False, "cache_prompt": True}
    vim |= {"t_max_prompt_ms": 500, "t_max_predict_ms": 1000, "n_probs": None, "input_extra": FILES}
    warm = infill(server, "", "", **vim, n_predict=0, samplers=[], response_fields=[""]).expect()
    assert warm == {}
    samplers = ["top_k", "top_p", "infill"]
    result = infill(server, "A", "B", **vim, samplers=samplers, n_indent=4, response_fields=wanted)
    assert list(result.expect()) == wanted
    assert result.json["timings/prompt_n"] <= 4


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/infill", {"input_prefix": "A"}, "input_suffix"),
        ("/infill", {"input_prefix": 1, "input_suffix": ""}, "input_prefix"),
        ("/infill", {"input_prefix": "", "input_suffix": "", "input_extra": [{}]}, "input_extra"),
        (
            "/infill",
            {"input_prefix": "", "input_suffix": "", "input_extra": FILES * 513},
            "input_e",
        ),
        ("/v1/completions", {"prompt": [1, 2], "suffix": "A"}, "suffix"),
        ("/v1/completions", {"prompt": "A", "suffix": "B", "echo": True}, "echo"),
    ],
)
def test_bad_fields_are_named(server, path, body, param):
    error = server.post(path, {"model": "coder"} | body).expect(400)["error"]
    assert error["param"].startswith(param)


def test_what_can_only_fail_loads_nothing(roomd, models, tiny_model):
    server = roomd(models["coder"], tiny_model, context=CONTEXT)
    error = infill(server, "A", "B", "tiny").expect(400)["error"]
    assert "no fill-in-the-middle tokens" in error["message"]
    body = {"model": "coder", "prompt": "A", "suffix": "1" * 2000}
    error = server.post("/v1/completions", body).expect(400)["error"]
    assert (error["code"], error["prompt_tokens"]) == ("context_length_exceeded", 2004)
    assert room.loaded(server) == set()
