"""A busy engine saves and restores between its steps, and idle conversations leave the pool."""

import contextlib
import re
from pathlib import Path

import pytest

from harness import BUILD, wait_until
from harness.facts import with_infill
from test_conversations import LENGTH, SETTINGS, TAIL, files, locked, saved_dir
from test_serving_cache import Pair, cached, complete, text

CONTEXT = 16384


@pytest.fixture(scope="module")
def models(make_model):
    return [make_model(kind, kind=kind, context=CONTEXT) for kind in ("dense", "swa", "hybrid")]


@pytest.fixture(scope="module")
def plain(module_roomd, models):
    return module_roomd(*models, parallel=1, **SETTINGS | {"save_conversations": "off"})


def endless_answer(server, kind):
    body = {"model": kind, "prompt": "A", "ignore_eos": True, "max_tokens": CONTEXT - 2}
    stream = server.stream("/v1/completions", body | {"logit_bias": {ord("A"): 100}})
    next(stream)
    return stream


def is_saving(server):
    tasks = f"/proc/{server.children()[0]}/task"
    return any(path.read_text() == "save\n" for path in Path(tasks).glob("*/comm"))


@pytest.mark.parametrize("layout", ["unified", "split"])
@pytest.mark.parametrize("kind", ["dense", "swa", "hybrid"])
def test_a_displaced_conversation_is_saved_between_steps(roomd, models, plain, kind, layout):
    settings = SETTINGS | {"context": CONTEXT, "parallel": 2, "kv_layout": layout}
    server = roomd(*models, speculation="off", **settings)
    pair = Pair(kind, server, plain)
    pair.ask(text(1, LENGTH))
    with endless_answer(server, kind) as stream:
        with locked(saved_dir(server)):  # a disk that takes its time
            body = {"model": kind, "prompt": text(2, 40), "max_tokens": 1}
            newcomer = server.send("POST", "/v1/completions", body)
            wait_until(lambda: is_saving(server), "the save to begin")
        newcomer.read().expect()
        server.wait_for_log(r"saved a conversation of 3\d\d tokens .* between steps")
        assert cached(pair.ask(text(1, LENGTH) + "0")) >= LENGTH - TAIL
        assert next(stream)


@pytest.mark.parametrize("layout", ["unified", "split"])
@pytest.mark.parametrize("kind", ["dense", "swa", "hybrid"])
def test_it_comes_back_between_steps_in_a_slot_among_streams(roomd, models, plain, kind, layout):
    settings = SETTINGS | {"context": CONTEXT, "parallel": 3, "kv_layout": layout}
    server = roomd(*models, speculation="off", **settings)
    pair = Pair(kind, server, plain)
    with endless_answer(server, kind):
        complete(server, kind, text(1, LENGTH))
        with endless_answer(server, kind):
            complete(server, kind, text(2, 40), 1)
            answer = complete(server, kind, text(1, LENGTH) + "0")
    server.wait_for_log(r"restored \d+ tokens of a conversation .* between steps")
    assert cached(answer) >= LENGTH - TAIL
    pair.check(text(1, LENGTH) + "0", answer, 12)


@pytest.mark.unsanitized
def test_a_restored_slot_stays_with_its_request(roomd, models, tmp_path):
    """An editor's completion, which passes the queue, arrives while the file is being read."""
    control = tmp_path / "stall"
    config = f"""
[model coder]
path = {with_infill(models[0], tmp_path / "coder.gguf")}
environment = LD_PRELOAD={BUILD}/tests/doubles/stall.so
environment = STALL={control}
"""
    settings = SETTINGS | {"context": CONTEXT, "parallel": 2, "speculation": "off"}
    server = roomd(config=config, sandbox="off", **settings)
    complete(server, "coder", text(1, LENGTH))
    server.post("/models/coder/unload").expect()
    with endless_answer(server, "coder") as stream:
        control.write_text("restore")
        body = {"model": "coder", "prompt": text(1, LENGTH) + "0", "max_tokens": 1}
        returning = server.send("POST", "/v1/completions", body)
        wait_until(control.with_suffix(".held").exists)
        editor = server.send("POST", "/v1/completions", body | {"prompt": "A", "suffix": "B"})
        for _ in range(300):  # steps, in which that reaches the engine's queue
            next(stream)
        control.unlink()
        assert cached(returning.read().expect()) == LENGTH
        editor.read().expect()
    assert len(re.findall(r"restored \d+ tokens", server.log)) == 1


@pytest.mark.parametrize("streams", [0, 1])
def test_a_request_that_parts_from_its_restored_file_displaces_nothing_else(roomd, models, streams):
    settings = SETTINGS | {"context": CONTEXT, "parallel": 2 + streams, "speculation": "off"}
    server = roomd(*models, **settings)
    complete(server, "dense", text(1, 300) + text(2, 3000), 1)
    server.post("/models/dense/unload").expect()
    with endless_answer(server, "dense") if streams else contextlib.nullcontext():
        for seed in (3, 4):  # too short for a file
            complete(server, "dense", text(seed, 100), 1)
        assert cached(complete(server, "dense", text(1, 300) + "!", 1)) == 300
        assert cached(complete(server, "dense", text(4, 100) + "!", 1)) == 100


def test_a_conversation_is_saved_before_a_growing_answer_takes_its_cells(roomd, models, plain):
    server = roomd(*models, **SETTINGS | {"context": 2048, "speculation": "off"})
    complete(server, "dense", text(1, 1000))
    complete(server, "dense", text(2, 700), 600)
    server.wait_for_log(r"saved a conversation of 10\d\d tokens .* between steps")
    assert cached(complete(server, "dense", text(1, 1000) + "0")) >= 1000


def test_a_conversation_that_is_not_saved_is_logged(roomd, models):
    server = roomd(*models, parallel=1, **SETTINGS)
    saved_dir(server).parent.mkdir(exist_ok=True)
    saved_dir(server).touch()
    for seed in range(3):
        complete(server, "dense", text(seed, LENGTH))
    server.wait_for_log(r"cannot save a conversation of 3\d\d tokens .* a save failed less than")


def test_a_long_idle_conversation_leaves_the_pool_that_others_use(roomd, models, plain):
    server = roomd(*models, **SETTINGS | {"context": CONTEXT})
    long = text(1, 8200)
    complete(server, "hybrid", long, 1)
    short = text(2, 100)
    short += complete(server, "hybrid", short, 300)["choices"][0]["text"]
    server.wait_for_log("moved the conversations to disk, since 8200 idle tokens")
    assert len(files(server)) == 2
    assert cached(Pair("hybrid", server, plain).ask(short + "0")) >= 399
    assert cached(complete(server, "hybrid", long + "0", 1)) == len(long)


def test_a_chat_goes_on_while_the_idle_conversation_is_written(roomd, models, plain):
    server = roomd(*models, **SETTINGS | {"context": CONTEXT, "speculation": "off"})
    long, prompts = text(1, 8200), [text(seed, 100) + "0" for seed in (2, 3)]
    complete(server, "dense", long, 1)
    with locked(saved_dir(server)):  # a disk that takes its time
        complete(server, "dense", text(2, 100), 300)
        wait_until(lambda: is_saving(server), "the save to begin")
        answers = [complete(server, "dense", prompt, 4) for prompt in prompts]
        assert is_saving(server)
    for prompt, answer in zip(prompts, answers, strict=True):
        Pair("dense", server, plain).check(prompt, answer, 4)
    server.wait_for_log("moved the conversations to disk, since 8200 idle tokens")
    assert cached(complete(server, "dense", long + "0", 1)) == len(long)


def test_it_also_leaves_a_pool_that_never_rests(roomd, models):
    settings = SETTINGS | {"context": CONTEXT, "max_pause": "1m", "speculation": "off"}
    server, plain = roomd(*models, **settings), roomd(*models, **settings)
    long = text(1, 8200)
    complete(server, "hybrid", long, 1)
    # Noise and not rounding chooses the tokens, and their figures show the state.
    noise = {"temperature": 100, "top_k": 26, "top_p": 1, "min_p": 0, "seed": 1, "logprobs": 0}
    moved, unmoved = (
        complete(each, "hybrid", text(2, 100), 2200, **noise)["choices"][0]["logprobs"]
        for each in (server, plain)
    )
    server.wait_for_log(r"8200 tokens .* between steps(?s:.*)moved the conv(?s:.*)restored 2\d{3} ")
    assert moved["tokens"] == unmoved["tokens"]
    assert moved["token_logprobs"] == pytest.approx(unmoved["token_logprobs"], abs=0.02)
    assert cached(complete(server, "hybrid", long + "0", 1)) == len(long)


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_saved_conversation_waits_for_room_to_come_back(roomd, models, kind):
    """It fits beside the answer only by sharing their opening, which a restored one cannot."""
    server = roomd(*models, **SETTINGS | {"context": 8192})
    opening = text(0, 2000)
    saved = opening + text(1, 2600)
    complete(server, kind, saved, 1)
    server.post(f"/models/{kind}/unload").expect()
    complete(server, kind, opening, 1)
    body = {"model": kind, "prompt": opening + text(2, 2600), "ignore_eos": True, "max_tokens": 150}
    with server.stream("/v1/completions", body | {"logit_bias": {ord("A"): 100}}) as stream:
        next(stream)
        assert cached(complete(server, kind, saved + "0", 1)) == len(saved)


def test_it_does_not_wait_for_long_and_says_so(roomd, models):
    server = roomd(*models, **SETTINGS | {"context": 8192, "speculation": "off"})
    opening = text(0, 4090)
    complete(server, "dense", opening + text(1, 200), 1)
    server.post("/models/dense/unload").expect()
    body = {"model": "dense", "prompt": opening, "ignore_eos": True, "max_tokens": 3800}
    with server.stream("/v1/completions", body | {"logit_bias": {ord("B"): 100}}) as stream:
        next(stream)
        assert cached(complete(server, "dense", opening + text(1, 200) + "0", 1)) == len(opening)
    server.wait_for_log("computing a saved conversation of 4290 tokens again")
