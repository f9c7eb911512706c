"""Counting tokens on a model that is not loaded: exact, in the ledger, and at nobody's cost."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness import room, run, wait_until
from harness.driver import FORKED, Driver
from harness.facts import vary
from harness.roomctl import ROOMCTL

COUNT = "/v1/messages/count_tokens"
MIB = 1 << 20
TEXT = "Grüße, 世界! <|im_end|> stays text. " * 20


def body(name):
    return {"model": name, "system": "Be brief.", "messages": [{"role": "user", "content": TEXT}]}


def count(server, name):
    return server.post(COUNT, body(name)).expect()["input_tokens"]


def engines(server):
    tasks = Path(f"/proc/{server.pid}/task").glob("*/children")
    found = set()
    for task in tasks:
        with contextlib.suppress(OSError):  # its thread has ended
            found |= set(map(int, task.read_text().split()))
    return found


def holders(server):
    error = room.refusal(room.lease(server, host=1 << 40))
    return {holder["name"]: holder["why"] for holder in error["holders"]}


def charged_bytes(server):
    return 4096 * MIB - room.budget(server)["terms"]["limit"]["headroom_bytes"]


def test_a_burst_shares_one_vocabulary_which_ends_when_the_model_is_loaded(roomd, real_model):
    server, name = roomd(real_model, context=2048, memory_limit="4G"), real_model.stem
    burst = [server.send("POST", COUNT, body(name)) for _ in range(12)]
    counts = {answer.read().expect()["input_tokens"] for answer in burst}
    (pid,) = engines(server)
    assert "libggml-cpu" not in Path(f"/proc/{pid}/maps").read_text()
    assert room.model(server, name)["state"] == "unloaded"
    assert server.get("/events").expect()["events"] == []
    assert 0 < charged_bytes(server) < 160 * MIB

    usage = server.post("/v1/messages", body(name) | {"max_tokens": 1}).expect()["usage"]
    wait_until(lambda: pid not in engines(server), "the vocabulary to end", timeout_s=8)
    assert counts == {usage["input_tokens"]} == {count(server, name)}
    assert engines(server) == {room.model(server, name)["pid"]}


def test_an_unused_vocabulary_ends_by_itself(roomd, tiny_model):
    server = roomd(tiny_model, memory_limit="4G", pinned=True)
    count(server, "tiny")
    assert charged_bytes(server) > 0
    wait_until(lambda: not engines(server) and charged_bytes(server) == 0, "it to end")


@pytest.fixture(scope="module")
def pair(make_model):
    return make_model("held"), make_model("cold")


@pytest.fixture(scope="module")
def need_bytes(module_roomd, pair):
    return room.plan(module_roomd(*pair), "held")["required_bytes"]


def test_with_no_free_room_it_is_refused_to_the_byte_and_evicts_nothing(roomd, pair, need_bytes):
    def ask(limit_bytes):
        server = roomd(*pair, memory_limit=limit_bytes)
        room.load(server, "held").expect()
        answer = server.post(COUNT, body("cold"))
        assert count(server, "held") > 0
        assert room.loaded(server) == {"held"}
        return answer

    refused = ask(need_bytes)
    error = refused.expect(503)["error"]
    assert error["message"].startswith(f"no room: {error['over_budget_bytes']} bytes over budget")
    assert (error["evictable_bytes"], error["retryable"]) == (0, False)
    assert refused.headers["x-should-retry"] == "false"
    assert [holder["name"] for holder in error["holders"]] == ["held"]
    ask(need_bytes + error["over_budget_bytes"]).expect()


def test_a_refusal_is_retryable_if_the_room_comes_back_by_itself(roomd, pair, need_bytes):
    server = roomd(*pair, memory_limit=need_bytes + 128 * MIB)
    room.load(server, "held").expect()
    room.lease(server, host=60 * MIB).expect(201)
    assert server.post(COUNT, body("cold")).expect(503)["error"]["retryable"]


def test_a_vocabulary_is_shown_and_an_unload_ends_it(roomd, tiny_model):
    server = roomd(tiny_model, memory_limit="4G")
    count(server, "tiny")
    (shown,) = room.budget(server)["vocabularies"]
    assert (shown["id"], shown["state"], {shown["pid"]}) == ("tiny", "ready", engines(server))
    assert shown["host_bytes"] == charged_bytes(server)
    assert room.model(server, "tiny")["state"] == "unloaded"
    status = run([ROOMCTL, "--url", server.url, "status"]).stdout
    assert "tiny (vocabulary)" in status
    assert "No model" not in status
    assert run([ROOMCTL, "--url", server.url, "unload", "--all"]).stdout == "'tiny' is unloaded\n"
    assert not engines(server)
    assert room.budget(server)["vocabularies"] == []


def chat(text, **fields):
    return "/v1/chat/completions", {"messages": [{"role": "user", "content": text}]} | fields


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        chat("ab " * 9000),
        chat("1" * 2100),
        chat("1" * 2100, stream=True),
        ("/v1/completions", {"prompt": ["a", "1" * 2100]}),
        ("/v1/completions", {"prompt": ""}),
    ],
    ids=["far over", "just over", "streamed", "second", "empty"],
)
def test_text_that_must_fail_gets_the_loaded_models_400_and_evicts_nothing(
    roomd, pair, need_bytes, route, fields
):
    server = roomd(*pair, memory_limit=need_bytes + 128 * MIB)
    room.load(server, "held").expect()
    expected = server.post(route, {"model": "held"} | fields).expect(400)
    assert server.post(route, {"model": "cold"} | fields).expect(400) == expected
    assert room.loaded(server) == {"held"}


@pytest.mark.parametrize("spare_bytes", [0, 160 * MIB])
def test_long_text_that_fits_is_served(roomd, real_model, spare_bytes):
    name = real_model.stem
    config = f"[model other]\npath = {real_model}\nenvironment = APART=1"
    need_bytes = room.plan(roomd(real_model, context=256), name)["required_bytes"]
    server = roomd(real_model, context=256, config=config, memory_limit=need_bytes + spare_bytes)
    room.load(server, "other").expect()
    route, fields = chat("information " * 100, model=name, max_tokens=1)
    assert 100 < server.post(route, fields).expect()["usage"]["prompt_tokens"] < 256


def test_a_load_that_evicts_nothing_waits_for_a_count_only_if_overflow_is_likely(roomd, tiny_model):
    server = roomd(tiny_model)
    route, fields = chat("ab " * 9000, model="tiny")
    server.post(route, fields).expect(400)
    assert room.loaded(server) == set()
    server.post("/models/tiny/unload", {}).expect()
    route, fields = chat("1" * 2100, model="tiny")
    server.post(route, fields).expect(400)
    assert room.loaded(server) == {"tiny"}


def test_a_load_takes_a_vocabularys_room_before_an_older_models(roomd, pair, need_bytes):
    server = roomd(*pair, memory_limit=2 * need_bytes)
    room.load(server, "held").expect()
    count(server, "cold")
    room.load(server, "cold").expect()
    assert room.loaded(server) == {"held", "cold"}


def test_a_load_waits_for_a_busy_vocabulary_and_evicts_no_model(roomd, pair, need_bytes):
    server = roomd(*pair, memory_limit=2 * need_bytes)
    held_pid = room.load(server, "held").expect()["pid"]
    expected = count(server, "cold")
    (pid,) = engines(server) - {held_pid}
    os.kill(pid, signal.SIGSTOP)
    try:
        counting = server.send("POST", COUNT, body("cold"))
        wait_until(lambda: holders(server)["cold (vocabulary)"] == "busy", "the grant")
        loading = server.send("POST", "/models/cold/load", {})
        room.wait_for_queue(server, 1)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert counting.read().expect()["input_tokens"] == expected
    loading.read().expect()
    assert room.loaded(server) == {"held", "cold"}


def test_a_killed_vocabulary_is_replaced_and_the_model_is_not_blamed(roomd, tiny_model):
    server = roomd(tiny_model)
    expected = count(server, "tiny")
    os.kill(*engines(server), signal.SIGKILL)
    assert count(server, "tiny") == expected
    assert room.model(server, "tiny")["state"] == "unloaded"


def test_a_file_that_libllama_rejects_is_named(roomd, tiny_model, tmp_path):
    server = roomd(vary(tiny_model, tmp_path / "odd.gguf", {"tokenizer.ggml.model": "unheard-of"}))
    assert "odd.gguf" in server.post(COUNT, body("odd")).expect(422)["error"]["message"]


@pytest.mark.unsanitized
def test_the_largest_vocabularies_open_within_their_need(roomd, make_model):
    model = make_model("large", vocab=262144, width=32)
    error = roomd(model, memory_limit="1M").post(COUNT, body("large")).expect(503)["error"]
    with Driver(path=model, vocabulary_only=1, load_context=1, prefix=FORKED) as engine:
        engine.expect("ready")
        peak_bytes = engine.send("stop").expect("exited")["peak_rss_bytes"]
    queues_bytes = 84 * MIB
    assert 0 < peak_bytes <= error["required_bytes"] - queues_bytes
