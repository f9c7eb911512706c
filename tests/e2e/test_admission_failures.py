"""When the forecast is wrong: refused allocations, stalls, crashes and unkillable engines."""

import contextlib
import ctypes
import os
import resource
import signal
from pathlib import Path

import openai
import pytest

from harness import wait_until
from harness.machine import GIB, Machine
from harness.room import ask, budget, events, load, model, plan, refusal, wait_for_queue

PTRACE_CONT, PTRACE_SEIZE, PTRACE_O_TRACEEXIT = 7, 0x4206, 0x40


@pytest.mark.unsanitized
def test_a_refused_allocation_is_the_same_503(roomd, make_model, tiny_model, tmp_path):
    machine = Machine(tmp_path / "root", available=20 * GIB)
    big = make_model("big", layers=32, context=262144)  # 2 GiB of KV cache
    server = roomd(
        big, tiny_model, config="[model big]\ncontext = 262144", probe_root=machine, host_reserve=0
    )
    need = plan(server, "big")["required_bytes"]
    resource.prlimit(server.pid, resource.RLIMIT_AS, (2 * GIB, resource.RLIM_INFINITY))

    errors = [refusal(answer.read()) for answer in [ask(server, "big", stream=True) for _ in "123"]]
    for error in errors:
        assert error["bound_by"] == "allocator" and error["over_budget_is_estimate"]
        assert error["required_bytes"] == need
    assert 2 * GIB <= errors[0]["over_budget_bytes"] < need

    with pytest.raises(openai.InternalServerError) as raised:
        server.openai.completions.create(model="big", prompt="a")
    assert raised.value.body["bound_by"] == "allocator"
    assert len(events(server, "loading")) == 1  # retries start no load
    assert budget(server)["terms"]["allocator"]["state"] == "ok"
    ask(server, "tiny").read().expect()  # smaller needs still pass

    resource.prlimit(server.pid, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    server.post("/models/tiny/unload").expect()
    machine.set(available=20 * GIB + errors[0]["over_budget_bytes"] + 4096)
    assert budget(server)["terms"]["allocator"]["state"] == "unlimited"
    machine.set(available=GIB)
    assert refusal(load(server, "big"))["bound_by"] == "host"


@contextlib.contextmanager
def paused_loader(server, name, requests):
    """Yields the pid of a loading engine, stopped, and the answers that wait for it."""
    answers = [ask(server, name) for _ in range(requests)]
    pid = wait_until(lambda: model(server, name).get("pid"))
    os.kill(pid, signal.SIGSTOP)
    wait_for_queue(server, requests)
    yield pid, answers
    wait_until(lambda: budget(server)["terms"]["limit"]["admitted_bytes"] == 0)
    ask(server, name).read().expect()


def test_a_killed_loader_answers_every_waiter(roomd, real_model):
    server = roomd(real_model, memory_limit="4G", context=512)
    with paused_loader(server, real_model.stem, 10) as (pid, answers):
        os.kill(pid, signal.SIGKILL)
        assert {answer.read().expect(502)["error"]["code"] for answer in answers} == {
            "engine_failed"
        }


def test_a_stalled_load_is_killed(roomd, real_model):
    server = roomd(real_model, memory_limit="4G", context=512, load_timeout=3)
    with paused_loader(server, real_model.stem, 2) as (_, answers):
        for answer in answers:
            assert answer.read().expect(504)["error"]["code"] == "load_timeout"


def test_repeated_crashes_back_off(roomd, tiny_model):
    server = roomd(tiny_model, max_wait=0)

    def crash_or_rest():
        response = load(server, "tiny")
        if response.status != 200:
            return response
        os.kill(response.json["pid"], signal.SIGKILL)
        wait_until(lambda: model(server, "tiny")["state"] == "failed")

    assert crash_or_rest() is None
    assert crash_or_rest() is None  # one crash costs nothing
    response = wait_until(crash_or_rest)
    assert "in a row" in response.expect(502)["error"]["message"]
    assert int(response.headers["Retry-After"]) >= 1
    wait_until(lambda: load(server, "tiny").status == 200)


def test_crashes_between_clean_unloads_are_not_in_a_row(roomd, tiny_model):
    server = roomd(tiny_model, max_wait=0)
    for _ in range(4):
        os.kill(load(server, "tiny").expect()["pid"], signal.SIGKILL)
        wait_until(lambda: model(server, "tiny")["state"] == "failed")
        load(server, "tiny").expect()
        server.post("/models/tiny/unload").expect()


def ptrace(request, pid, data=0):
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.ptrace(request, pid, None, ctypes.c_void_p(data)) == 0, ctypes.get_errno()


def test_a_hung_engine_that_cannot_be_killed_stays_charged(roomd, tiny_model):
    server = roomd(tiny_model, memory_limit="4G", decode_timeout=3, release_timeout=0.1)
    entry = load(server, "tiny").expect()
    os.kill(entry["pid"], signal.SIGSTOP)
    # Or the tracer would catch the signal, and the other threads would run on.
    wait_until(lambda: "(stopped)" in Path(f"/proc/{entry['pid']}/status").read_text())
    # A tracer holds a killed process back from its parent, as a wedged driver would.
    ptrace(PTRACE_SEIZE, entry["pid"], PTRACE_O_TRACEEXIT)
    try:
        ask(server, "tiny").read().expect()  # it had not begun, so a new engine answers it
        wait_until(lambda: server.get("/health").json["status"] == "degraded")
        assert str(entry["pid"]) in server.get("/health").expect()["reasons"][0]
        assert budget(server)["terms"]["limit"]["admitted_bytes"] == 2 * entry["required_bytes"]
    finally:
        while os.WIFSTOPPED(os.waitpid(entry["pid"], 0)[1]):
            os.kill(entry["pid"], signal.SIGKILL)
            ctypes.CDLL(None).ptrace(PTRACE_CONT, entry["pid"], None, None)
    wait_until(lambda: server.get("/health").json["status"] == "ok")
    assert budget(server)["terms"]["limit"]["admitted_bytes"] == entry["required_bytes"]


def test_a_pinned_preloaded_model_comes_back_by_itself(roomd, tiny_model):
    server = roomd(tiny_model, pinned=True, preload=True)
    os.kill(load(server, "tiny").expect()["pid"], signal.SIGKILL)
    wait_until(lambda: len(events(server, "ready")) == 2, "a second engine")
    server.post("/models/tiny/unload").expect()
    assert model(server, "tiny")["state"] == "unloaded"
    assert budget(server)["waiting"] == []
