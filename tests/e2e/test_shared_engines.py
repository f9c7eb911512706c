"""Names whose load settings are equal: one engine, one plan and one charge."""

import os
import re
import shutil
import signal
import time

import pytest

from harness import run, wait_until
from harness.answers import CHAT, COMPLETIONS, chat, completion, error_of, frozen
from harness.machine import MIB
from harness.room import (
    ask,
    budget,
    busy,
    events,
    lease,
    load,
    loaded,
    model,
    plan,
    refusal,
    wait_for_queue,
)
from harness.roomctl import ROOMCTL
from test_external import section
from test_monitoring import scrape
from test_reload import reload, wait_until_gone

BOTH = {"thinking", "fast"}


@pytest.fixture(scope="module")
def weights(make_model):
    """Its KV cache makes it larger than a dry run."""
    return make_model("weights", layers=24, context=32768)


@pytest.fixture(scope="module")
def other(make_model):
    return make_model("other", layers=24, context=32768)


@pytest.fixture(scope="module")
def room_for_one(module_roomd, weights):
    return plan(module_roomd(weights), "weights")["required_bytes"] + 16 * MIB


def names(path, thinking="", fast=""):
    """Two profiles of one file. None leaves a name out."""
    profiles = {"thinking": (thinking, 0.6), "fast": (fast, 0)}
    return "".join(
        f"[model {name}]\npath = {path}\ntemperature = {temperature}\n{more}\n"
        for name, (more, temperature) in profiles.items()
        if more is not None
    )


def pids(server):
    return {entry["id"]: entry["pid"] for entry in budget(server)["models"] if entry["pid"]}


def test_two_profiles_have_one_engine_and_one_cache(roomd, tiny_model):
    server = roomd(config=names(tiny_model, "max_tokens = 5", "max_tokens = 2"))

    def usage(name):
        body = chat(model=name, messages=[{"role": "user", "content": "word " * 60}])
        del body["max_tokens"]
        found = server.post(CHAT, body | {"ignore_eos": True}).expect()["usage"]
        return found["completion_tokens"], found["prompt_tokens_details"]["cached_tokens"] >= 300

    assert [usage("thinking"), usage("fast")] == [(5, False), (2, True)]
    (pid,) = server.children()
    assert pids(server) == dict.fromkeys(BOTH, pid)

    reload(server, names(tiny_model, "max_tokens = 3", "max_tokens = 4\ntop_k = 3"))
    assert [usage("thinking"), usage("fast")] == [(3, True), (4, True)]
    assert server.children() == [pid]
    assert len(events(server, "planned")) == len(events(server, "loading")) == 1
    assert not events(server, "unloading")


@pytest.mark.plain_engine
def test_the_bytes_are_counted_once(roomd, weights, room_for_one):
    server = roomd(config=names(weights, "pinned = true"), memory_limit=room_for_one)
    need = load(server, "fast").expect()["required_bytes"]
    assert loaded(server) == BOTH, "a name is ready before anyone has asked for it"
    assert load(server, "thinking").expect()["required_bytes"] == need
    assert plan(server, "thinking")["fits"] and not plan(server, "thinking")["would_evict"]

    state = budget(server)
    assert state["terms"]["limit"]["admitted_bytes"] == need
    first, second = state["models"]
    assert (first["id"], first["required_bytes"], first["shared_with"]) == (
        "fast",
        need,
        ["thinking"],
    )
    assert first["charged_to"] == second["charged_to"] == "fast"
    assert {value for key, value in second.items() if key.endswith("_bytes")} == {0}
    error = refusal(lease(server, host=need))
    assert error["holders"] == [{"name": "fast", "bytes": need, "why": "pinned"}]

    with busy(server, "thinking"):
        value = scrape(server)
    assert value("model_required_bytes", model="fast") == need
    assert value("model_required_bytes", model="thinking") is None
    assert value("model_shared", model="thinking", charged_to="fast") == 1
    assert [value("model_requests", model=name) for name in ("fast", "thinking")] == [0, 1]

    for command in ("status", "models"):
        text = run([ROOMCTL, "--url", server.url, command]).stdout
        assert re.search(r"^fast +ready +[\d.]+ MiB", text, re.M), text
        assert re.search(r"^thinking +ready +with fast", text, re.M), text


def test_either_name_unloads_it_once_all_answers_are_done(roomd, tiny_model):
    server = roomd(config=names(tiny_model))
    with busy(server, "thinking"):
        unload = server.send("POST", "/models/fast/unload", {})
        wait_until(lambda: model(server, "thinking")["state"] == "draining")
    assert unload.read().expect() == {"id": "fast", "state": "unloaded"}
    assert not pids(server)


def test_a_refusal_and_the_queue_name_what_was_asked_for(roomd, weights, other, room_for_one):
    config = names(weights, "max_wait = 60s", "max_wait = 0")
    server = roomd(other, config=config, memory_limit=room_for_one)
    plan(server, "thinking")
    with busy(server, "other"):
        patient = ask(server, "thinking")
        wait_for_queue(server, 1)
        assert "'fast' needs" in refusal(ask(server, "fast").read())["message"]
        assert [entry["name"] for entry in budget(server)["waiting"]] == ["thinking"]
    patient.read().expect()
    assert [event["name"] for event in events(server, "refused")] == ["fast"]


@pytest.mark.plain_engine
def test_a_name_asks_with_its_own_priority_and_protects_with_the_highest(
    roomd, weights, other, room_for_one
):
    config = "[model other]\npriority = 1\n" + names(weights, "priority = 2")
    server = roomd(other, config=config, memory_limit=room_for_one)
    plan(server, "fast")
    load(server, "other").expect()
    assert refusal(load(server, "fast"))["holders"][0]["why"] == "priority"
    load(server, "thinking").expect()
    server.post("/models/thinking/unload").expect()
    load(server, "fast").expect()
    assert refusal(load(server, "other"))["holders"][0]["why"] == "priority"


@pytest.mark.parametrize("longer", ["idle_ttl = 1h", ""])
def test_the_longest_idle_ttl_holds(roomd, tiny_model, longer):
    server = roomd(config=names(tiny_model, longer, "idle_ttl = 1ms"))
    pid = load(server, "fast").expect()["pid"]
    time.sleep(0.05)
    budget(server)  # takes a reading, after which an engine past its time is ended
    assert loaded(server) == BOTH
    reload(server, names(tiny_model, "idle_ttl = 2ms", "idle_ttl = 1ms"))
    wait_until_gone(server, pid)


def test_a_pinned_and_preloaded_engine_comes_back(roomd, tiny_model):
    server = roomd(config=names(tiny_model, "pinned = true", "preload = true"))
    wait_until(lambda: loaded(server) == BOTH)
    pid = pids(server)["fast"]
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: loaded(server) == BOTH and pid not in pids(server).values())


def test_a_reload_moves_only_the_name_that_changed(roomd, tiny_model):
    server = roomd(config=names(tiny_model))
    pid = load(server, "thinking").expect()["pid"]
    with frozen(pid):
        stream = server.stream(COMPLETIONS, completion(model="thinking"))
        wait_until(lambda: model(server, "thinking")["requests"])
        reload(server, names(tiny_model, "context = 256"))
        fast = model(server, "fast")
        assert (fast["state"], fast["requests"], "shared_with" in fast) == ("ready", 1, False)
        assert fast["required_bytes"] > 0
    assert stream.chunks()[-1]["choices"][0]["finish_reason"]
    assert load(server, "thinking").expect()["pid"] != pid

    reload(server, names(tiny_model, fast=None))  # a new name for the engine, as the last one goes
    wait_until(lambda: pids(server) == {"thinking": pid})
    error_of(server.post("/models/fast/unload"), 404, "model_not_found")
    reload(server, "")
    wait_until_gone(server, pid)


def test_a_new_file_takes_every_name_for_its_path(roomd, weights, other, room_for_one, tmp_path):
    path = shutil.copy(weights, tmp_path / "m.gguf")
    server = roomd(config=names(path, "pinned = true"), memory_limit=room_for_one)
    old = load(server, "thinking").expect()["pid"]
    os.replace(shutil.copy(other, tmp_path / "new"), path)
    new = load(server, "fast").expect()["pid"]
    assert new != old and model(server, "fast")["pinned"]
    assert load(server, "thinking").expect()["pid"] == new


def test_a_link_that_is_turned_elsewhere_leaves_alone(roomd, tiny_model, weights):
    server = roomd(tiny_model, config="")
    server.add_model(tiny_model, "current")
    pid = load(server, "tiny").expect()["pid"]
    assert load(server, "current").expect()["pid"] == pid
    (server.models_dir / "current.gguf").unlink()
    server.add_model(weights, "current")
    assert load(server, "current").expect()["pid"] != pid
    assert (model(server, "tiny")["state"], pids(server)["tiny"]) == ("ready", pid)


def test_a_stored_plan_serves_a_name_that_never_asked(roomd, tiny_model):
    server = roomd(config=names(tiny_model, fast=None))
    need = plan(server, "thinking")["required_bytes"]
    reload(server, names(tiny_model))
    server.stop()
    server.start()
    assert plan(server, "fast")["required_bytes"] == need
    assert not events(server, "planned")


def test_equal_commands_share_an_external_engine_only_for_one_upstream_model(roomd):
    config = section("a") + section("b", upstream_model="a")
    config += section("c", upstream_model="a", host_bytes="65M")
    config += section("d") + section("e", upstream_model="other")
    server = roomd(config=config)
    found = {name: load(server, name).expect()["pid"] for name in "abcde"}
    assert found["a"] == found["b"]
    assert len(set(found.values())) == 4
    assert [model(server, name)["host_bytes"] for name in "ade"] == [64 * MIB] * 3
