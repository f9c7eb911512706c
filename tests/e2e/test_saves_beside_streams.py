"""A busy engine saves between its steps or says why not, and idle conversations leave the pool."""

from pathlib import Path

import pytest

from harness import wait_until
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
