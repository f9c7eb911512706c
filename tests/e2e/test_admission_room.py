"""Eviction, waiting and pressure, with real engines under memory_limit."""

import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import wait_until
from harness.machine import GIB, MIB, Machine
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

pytestmark = pytest.mark.plain_engine


@pytest.fixture(scope="module")
def weights(make_model):
    """Its KV cache makes it larger than a dry run."""
    return make_model("weights", layers=24, context=32768)


@pytest.fixture(scope="module")
def need(module_roomd, weights):
    return plan(module_roomd(weights), "weights")["required_bytes"]


@pytest.fixture
def start(roomd, weights, need, tmp_path):
    for name in "abc":
        shutil.copy(weights, tmp_path / f"{name}.gguf")

    def start(room_for, config=None, planned="", **flags):
        limit = int(need * room_for) + 16 * MIB
        server = roomd(*tmp_path.glob("*.gguf"), config=config, memory_limit=limit, **flags)
        for name in planned:
            plan(server, name)
        return server

    return start


def test_the_least_recently_used_idle_model_goes(start):
    server = start(2, planned="c")
    for name in "aba":
        ask(server, name).read().expect()
    assert [entry["name"] for entry in plan(server, "c")["would_evict"]] == ["b"]
    ask(server, "c").read().expect()
    assert loaded(server) == {"a", "c"}
    assert "peak" in events(server, "unloaded")[0]["message"]


def test_the_lowest_priority_goes_first(start, tmp_path):
    config = "[model a]\npriority = 10\n[model b]\npriority = -10\n[model c]\npriority = 10\n"
    machine = Machine(tmp_path / "root")
    server = start(2, config=config, planned="c", probe_root=machine, host_reserve="1G")
    for name in "abc":
        load(server, name).expect()
    assert loaded(server) == {"a", "c"}

    server = start(2, config=config, probe_root=machine, host_reserve="1G")
    for name in "ab":
        load(server, name).expect()
    machine.set(available=GIB - MIB)
    assert wait_until(lambda: events(server, "evicting"))[0]["name"] == "b"


def test_a_plan_without_room_for_its_dry_run_names_every_holder(start):
    server = start(2, pinned=True)
    for name in "ab":
        load(server, name).expect()
    holders = refusal(server.get("/models/c/plan"))["holders"]
    assert {entry["name"] for entry in holders} == loaded(server) == {"a", "b"}


def test_a_dry_run_on_a_full_host_borrows_from_idle_models(start, make_model, tmp_path):
    shutil.copy(make_model("huge", layers=96, context=32768), tmp_path / "huge.gguf")
    server = start(2)
    for name in "ab":
        load(server, name).expect()
    assert not refusal(load(server, "huge"))["over_budget_is_estimate"]
    assert [entry["name"] for entry in plan(server, "c")["would_evict"]] == ["a"]
    for name in "ab":
        ask(server, name).read().expect()
    assert not events(server, "evicting")


def test_nothing_is_evicted_unless_that_makes_it_fit(start, need):
    server = start(2, config="[model a]\npinned = yes\npreload = yes\n")
    wait_until(lambda: loaded(server) == {"a"})
    load(server, "b").expect()
    error = refusal(lease(server, host=need * 3 // 2))
    assert error["evictable_bytes"] == model(server, "b")["required_bytes"]
    assert {entry["name"]: entry["why"] for entry in error["holders"]} == {
        "a": "pinned",
        "b": "idle",
    }
    assert loaded(server) == {"a", "b"}
    lease(server, host=need * 3 // 2 - error["over_budget_bytes"]).expect(201)
    assert loaded(server) == {"a"}


def test_a_busy_model_drains_and_its_queue_is_served_together(start):
    server = start(1, planned="b", max_wait=100)
    with busy(server, "a"):
        first = ask(server, "b")
        wait_until(lambda: model(server, "a")["state"] == "draining")
        late = ask(server, "a")
        wait_for_queue(server, 2)
        second = ask(server, "b")
        wait_for_queue(server, 3)
    for answer in (first, second, late):
        answer.read().expect()
    assert [event["name"] for event in events(server, "ready")] == ["a", "b", "a"]


def test_the_wait_ends_in_a_refusal_and_others_keep_serving(start):
    server = start(2, config="[model c]\npinned = yes\n[model b]\nmax_wait = 0.3", planned="b")
    load(server, "c").expect()
    with busy(server, "a"):
        waiting = ask(server, "b")
        ask(server, "c").read().expect()
        error = refusal(waiting.read())
        assert error["retryable"]
        assert {"a": "busy"}.items() <= {h["name"]: h["why"] for h in error["holders"]}.items()
        wait_until(lambda: model(server, "a")["state"] == "ready")


def test_a_request_behind_a_drain_keeps_to_its_own_max_wait(start):
    server = start(1, config="[model a]\nmax_wait = 0.2\n[model b]\nmax_wait = 100", planned="b")
    with busy(server, "a"):
        waiting = ask(server, "b")
        wait_until(lambda: model(server, "a")["state"] == "draining")
        assert refusal(ask(server, "a").read())["retryable"]
    waiting.read().expect()

    server = start(9, max_wait=0)
    with busy(server, "a"):
        unload = server.send("POST", "/models/a/unload")
        wait_until(lambda: model(server, "a")["state"] == "draining")
        assert "max_wait" in ask(server, "a").read().expect(429)["error"]["message"]
    unload.read().expect()


def test_by_default_a_long_answer_is_waited_out_and_its_model_serves_on(start):
    server = start(1, planned="b", header_wait=0.2, heartbeat=0.2)
    with busy(server, "a"):
        waiting = ask(server, "b", stream=True)
        assert next(iter(waiting)).comment == "heartbeat"
        other = ask(server, "a")
        wait_until(lambda: model(server, "a")["requests"] == 2)
    other.read().expect()
    assert waiting.chunks()[-1]["choices"][0]["finish_reason"]
    assert [event["name"] for event in events(server, "ready")] == ["a", "b"]


def test_a_waiter_that_leaves_ends_the_drain(start):
    server = start(1, planned="b")
    with busy(server, "a"):
        with ask(server, "b"):
            wait_until(lambda: model(server, "a")["state"] == "draining")
        wait_until(lambda: model(server, "a")["state"] == "ready")
    assert not events(server, "evicting")


def test_steady_traffic_starves_nobody(start):
    server = start(1)
    done = threading.Event()

    def keep_asking():
        while not done.is_set():
            ask(server, "a", max_tokens=8).read().expect()

    load(server, "a").expect()
    with ThreadPoolExecutor() as pool:
        loops = [pool.submit(keep_asking) for _ in range(4)]
        try:
            wait_until(lambda: model(server, "a")["requests"] > 1)
            ask(server, "b").read().expect()
        finally:
            done.set()
    for loop in loops:
        loop.result()


def test_a_lower_priority_waits_out_the_hold(start):
    server = start(1, config="[model b]\npriority = -1\n", priority_hold="1h", planned="b")
    load(server, "a").expect()
    assert refusal(load(server, "b"))["holders"][0]["why"] == "priority"

    server = start(1, config="[model b]\npriority = -1\n", priority_hold="0.2")
    load(server, "a").expect()
    wait_until(lambda: load(server, "b").status == 200)
    load(server, "a").expect()


def test_requests_for_a_cold_model_share_one_load(start):
    server = start(1)
    for answer in [ask(server, name) for name in "ab" * 5]:
        answer.read().expect()
    assert sorted(event["name"] for event in events(server, "loading")) == ["a", "b"]


def test_context_shrinks_only_with_min_context(start, need):
    server = start(2, config="[model b]\nmin_context = 4096\n", planned="ab")
    lease(server, host=need + 100 * MIB).expect(201)
    assert refusal(load(server, "a"))["fits_with_context"] == 16384
    assert load(server, "b").expect()["context"] == 16384


def test_idle_ttl_unloads(start):
    server = start(2, config="[model a]\nidle_ttl = 0.2\n")
    load(server, "b").expect()
    load(server, "a").expect()
    wait_until(lambda: model(server, "a")["state"] == "unloaded")
    assert loaded(server) == {"b"}


def test_unload_waits_for_the_answer(start):
    server = start(1)
    with busy(server, "a"):
        unload = server.send("POST", "/models/a/unload")
        wait_until(lambda: model(server, "a")["state"] == "draining")
    assert unload.read().expect()["state"] == "unloaded"
    assert server.children() == []
    assert budget(server)["terms"]["limit"]["admitted_bytes"] == 0


def test_a_replaced_file_gets_a_new_engine(roomd, make_model):
    path = make_model("m")
    server = roomd(path)
    old = load(server, "m").expect()["pid"]
    make_model("m", seed=2).replace(path)
    new = load(server, "m").expect()["pid"]
    assert new != old
    wait_until(lambda: server.children() == [new])


def test_the_queue_is_bounded(start):
    server = start(1, max_queue=2)
    with busy(server, "a"):
        second = ask(server, "a")
        wait_until(lambda: model(server, "a")["requests"] == 2)
        assert ask(server, "a").read().expect(429)["error"]["code"] == "queue_full"
    second.read().expect()


def test_a_neighbour_in_the_reserve_evicts_idle_models(start, tmp_path):
    machine = Machine(tmp_path / "root")
    server = start(3, config="[model c]\npinned = yes\n", probe_root=machine, host_reserve="1G")
    for name in "bc":
        load(server, name).expect()
    with busy(server, "a"):
        machine.set(available=GIB - MIB)
        wait_until(lambda: loaded(server) == {"a", "c"})
        assert events(server, "pressure")
        assert server.get("/health").json["status"] == "ok"


def test_room_is_not_reused_until_the_counters_show_it(start, need, tmp_path):
    machine = Machine(tmp_path / "root")
    server = start(9, probe_root=machine, host_reserve=0, release_timeout=60, planned="b")
    entry = load(server, "a").expect()
    machine.set(available=need // 2)
    waiting = ask(server, "b")
    wait_until(lambda: model(server, "a")["state"] == "unloaded")
    time.sleep(0.2)
    assert [event["name"] for event in events(server, "loading")] == ["a"]
    machine.set(available=entry["required_bytes"] + 16 * MIB)
    waiting.read().expect()


def test_memory_that_never_comes_back_ends_in_a_refusal(start, need, tmp_path):
    machine = Machine(tmp_path / "root")
    server = start(9, probe_root=machine, host_reserve=0, release_timeout=1, planned="b")
    load(server, "a").expect()
    machine.set(available=need // 2)
    assert refusal(load(server, "b"))["holders"] == []
    machine.set(available=2 * need)
    load(server, "b").expect()


def test_a_peak_past_the_plan_raises_the_next_plan(start, tmp_path):
    machine = Machine(tmp_path / "root")
    gpu = machine.add_gpu()
    server = start(9, probe_root=machine)
    entry = load(server, "a").expect()
    gpu.charge(entry["pid"], 512 * MIB)
    wait_until(lambda: events(server, "plan_raised"))
    assert model(server, "a")["peak_device_bytes"] == 512 * MIB
    server.stop()
    server.start()
    assert plan(server, "a")["required_bytes"] >= entry["required_bytes"] + 512 * MIB
    machine.set(available=0)
    assert "MiB of it for an earlier peak" in refusal(load(server, "a"))["message"]
    machine.set(available=100 << 30)
    load(server, "a").expect()
    server.post("/models/a/unload").expect()
    server.stop()
    server.start()
    assert plan(server, "a")["breakdown"]["measured_extra"]["device_bytes"] == 264 * MIB


def test_an_oom_kill_is_no_room_and_another_kill_is_not(start, tmp_path):
    machine = Machine(tmp_path / "root")
    server = start(9, probe_root=machine)

    def kill_in_mid_answer(oom_kills):
        answer = ask(server, "a", stream=True, max_tokens=30000, ignore_eos=True)
        next(iter(answer))
        pid = model(server, "a")["pid"]
        assert int(Path(f"/proc/{pid}/oom_score_adj").read_text()) > 0
        machine.set(oom_kills=oom_kills)
        os.kill(pid, signal.SIGKILL)
        return answer.chunks()[-1]["error"]

    assert kill_in_mid_answer(0)["code"] == "engine_failed"
    error = kill_in_mid_answer(1)
    assert (error["code"], error["bound_by"]) == ("no_room", "allocator")
