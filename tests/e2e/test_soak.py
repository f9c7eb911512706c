"""32 clients on 4 models with room for 2: lopsided traffic, disconnects, leases, killed engines."""

import contextlib
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import wait_until
from harness.machine import GIB, MIB
from harness.room import ask, budget, lease, loaded, plan

MODELS = ["a", "b", "c", "d"]
CLIENTS = 32


def ask_too_much(server, _chance):
    """Each refusal is an event, so the ring goes round many times."""
    return lease(server, host=1000 * GIB).json["error"]["code"]


def act(server, chance):
    """One client's turn. Returns what came of it."""
    [name] = chance.choices(MODELS, [70, 26, 3, 1])
    kind = chance.random()
    if kind < 0.02:
        granted = lease(server, host=MIB)
        if granted.status == 201:
            server.request("DELETE", f"/leases/{granted.json['id']}").expect()
        return f"lease {granted.status}"
    if kind < 0.15:
        with ask(server, name, stream=True, max_tokens=1000, ignore_eos=True):
            time.sleep(chance.random() / 20)
        return "left"
    streamed = kind < 0.6
    prompt = "".join(chance.choices("ab ", k=chance.randint(1, 60)))
    answer = ask(server, name, prompt=prompt, stream=streamed, max_tokens=chance.randint(1, 8))
    last = answer.chunks()[-1] if streamed and answer.status == 200 else answer.read().json
    return last["error"]["code"] if "error" in last else "answered"


def run_client(server, turn, seed, done):
    chance = random.Random(seed)
    outcomes = Counter()
    while not done.is_set():
        outcomes[turn(server, chance)] += 1
    return outcomes


def kill_an_engine(server, chance):
    for entry in chance.sample(budget(server)["models"], 1):
        if entry["pid"] in server.children():
            with contextlib.suppress(ProcessLookupError):
                os.kill(entry["pid"], signal.SIGKILL)


def run_traffic(server, seconds):
    done = threading.Event()
    turns = [act] * CLIENTS + [ask_too_much] * 2
    chance = random.Random(seconds)
    with ThreadPoolExecutor(len(turns)) as pool:
        clients = [pool.submit(run_client, server, turn, i, done) for i, turn in enumerate(turns)]
        end_s = time.monotonic() + seconds
        try:
            while (left_s := end_s - time.monotonic()) > 0:
                time.sleep(min(2, left_s))
                assert len(loaded(server)) <= 2
                kill_an_engine(server, chance)
        finally:
            done.set()
    return sum((client.result() for client in clients), Counter())


def at_rest(server, descriptors):
    """Unloads everything, checks that nothing is left, and returns the daemon's own size."""
    for name in MODELS:
        server.post(f"/models/{name}/unload").expect()
    state = budget(server)
    assert state["terms"]["limit"]["admitted_bytes"] == 0
    assert state["terms"]["host"]["pending_bytes"] == 0
    assert state["waiting"] == state["leases"] == server.children() == []
    fds = Path(f"/proc/{server.pid}/fd")
    wait_until(lambda: len(os.listdir(fds)) <= descriptors, "descriptors to close")
    return server.rss_bytes()


def soak(roomd, tiny_model, seconds):
    need = plan(roomd(tiny_model), "tiny")["required_bytes"]
    server = roomd(memory_limit=need * 5 // 2)
    descriptors = len(os.listdir(f"/proc/{server.pid}/fd"))
    for name in MODELS:
        server.add_copy(tiny_model, name)
        plan(server, name)
    outcomes = run_traffic(server, seconds / 5)
    early_bytes = at_rest(server, descriptors)
    outcomes += run_traffic(server, seconds * 4 / 5)
    late_bytes = at_rest(server, descriptors)
    events = server.get("/events?after=1000000000").expect()["last_sequence"]
    print(json.dumps({"events": events, "rss_bytes": [early_bytes, late_bytes], **outcomes}))

    allowed = {"answered", "left", "no_room", "engine_failed", "lease 201", "lease 503"}
    assert set(outcomes) <= allowed
    assert outcomes["answered"] > 10 * outcomes["engine_failed"]
    return events, late_bytes - early_bytes


def test_a_short_soak(roomd, tiny_model):
    soak(roomd, tiny_model, 8)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_ten_minute_soak(roomd, tiny_model):
    events, growth_bytes = soak(roomd, tiny_model, 600)
    assert events > 100_000
    assert growth_bytes < 2 * MIB
