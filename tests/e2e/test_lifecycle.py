"""Starting and stopping, engines that die, and clients that wait or leave."""

import http.client
import os
import re
import shlex
import signal
import socket

import openai
import pytest

from harness import BUILD, run, wait_until
from harness.answers import CHAT, COMPLETIONS, chat, completion, engine_pid, error_of, frozen

# A stream gets its 200 at once, which shows the test that the request has arrived.
EAGER = {"header_wait": "50ms", "heartbeat": "100ms"}


@pytest.fixture(scope="module")
def endless_model(make_model):
    """An answer without max_tokens outlasts any test."""
    return make_model("tiny", context=32768)


def next_heartbeat(stream):
    return next(event for event in stream if event.comment)


def next_text(stream):
    return next(event for event in stream if event.data and event.json["choices"][0]["text"])


def roomd_exits(*flags):
    return run([BUILD / "roomd", *flags], check=False)


def test_help_and_version():
    assert "--memory-limit" in run([BUILD / "roomd", "--help"]).stdout
    assert re.fullmatch(r"roomd \d+\.\d+\.\d+\n", run([BUILD / "roomd", "--version"]).stdout)


def test_exit_codes(tmp_path):
    (tmp_path / "roomd.conf").write_text("[roomd]\nmemory_limit = much\n")
    bad = roomd_exits("--config", tmp_path / "roomd.conf")
    assert bad.returncode == 78 and re.search(r"roomd\.conf.*2.*memory_limit", bad.stderr)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = roomd_exits("--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert busy.returncode == 71 and "already in use" in busy.stderr
    lost = roomd_exits("--listen", "127.0.0.1:0", "--engine-program", tmp_path / "gone")
    assert lost.returncode == 69 and "gone" in lost.stderr


def test_heartbeats_outlast_the_client_timeout(roomd, tiny_model):
    server = roomd(tiny_model, client_timeout="1s", **EAGER)
    with frozen(engine_pid(server)):
        whole = server.send("POST", COMPLETIONS, completion())
        stream = server.stream(CHAT, chat())
        for _ in range(15):
            next_heartbeat(stream)
        server.get("/v1/models").expect()
    assert stream.chunks()[-1]["choices"][0]["finish_reason"] == "length"
    whole.read().expect()


def test_error_after_an_early_200_is_an_event(roomd, tiny_model):
    server = roomd(tiny_model, **EAGER)
    with frozen(engine_pid(server)):
        stream = server.stream(COMPLETIONS, completion(prompt="~ " * 3000))
        next_heartbeat(stream)
    assert [chunk["error"]["code"] for chunk in stream.chunks()] == ["context_length_exceeded"]


def test_engine_killed_mid_answer(roomd, endless_model):
    server = roomd(endless_model)
    pid = engine_pid(server)
    stream = server.openai.completions.create(**completion(max_tokens=None), stream=True)
    next(stream)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(openai.APIError) as raised:
        list(stream)
    assert raised.value.code == "engine_failed"
    server.post(COMPLETIONS, completion()).expect()


def test_request_that_a_dead_engine_never_saw_is_served(roomd, tiny_model):
    server = roomd(tiny_model, **EAGER)
    pid = engine_pid(server)
    with frozen(pid):
        stream = server.stream(COMPLETIONS, completion())
        next_heartbeat(stream)
        os.kill(pid, signal.SIGKILL)
    assert stream.chunks()[-1]["choices"][0]["finish_reason"] == "length"


def waiting_count(server):
    return len(server.get("/budget").json["waiting"])


def test_leaving_at_each_stage(roomd, endless_model, make_model):
    server = roomd(endless_model, make_model("other"), parallel=2, max_wait="100s", **EAGER)
    pid = engine_pid(server)
    endless = completion(max_tokens=None)
    with server.connect() as uploading:
        uploading.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 99\r\n\r\n{")
    with frozen(pid):
        stayer = server.stream(COMPLETIONS, completion(max_tokens=200))
        with (
            server.send("POST", COMPLETIONS, endless),
            server.stream(COMPLETIONS, endless) as early,
        ):
            next_heartbeat(early)
        with server.send("POST", COMPLETIONS, endless | {"model": "other"}):
            next_heartbeat(stayer)
    with server.stream(COMPLETIONS, endless) as answering:
        next_text(answering)
    assert stayer.chunks()[-1]["timings"]["predicted_n"] == 200
    # An unload waits for every answer under way, so it shows that none is left.
    for model in ("tiny", "other"):
        server.post(f"/models/{model}/unload", timeout_s=20).expect()


def test_waiting_and_leaving_during_a_load(roomd, tiny_model, tmp_path):
    gate, program = tmp_path / "closed", tmp_path / "gated-engine"
    program.write_text(
        f"#!/bin/sh\nwhile [ -e '{gate}' ]; do sleep 0.02; done\n"
        f'exec {shlex.quote(str(BUILD / "roomd-engine"))} "$@"\n'
    )
    program.chmod(0o700)
    server = roomd(tiny_model, engine_program=program, **EAGER)
    server.get("/models/tiny/plan").expect()
    wait_until(lambda: not server.children(), "the planning engine to exit")
    gate.touch()
    stayer = server.stream(CHAT, chat())
    next_heartbeat(stayer)
    with server.send("POST", CHAT, chat()), server.stream(CHAT, chat()):
        wait_until(lambda: waiting_count(server) == 3, "all three to wait")
        assert [model.id for model in server.openai.models.list()] == ["tiny"]
    wait_until(lambda: waiting_count(server) == 1, "two to be withdrawn")
    gate.unlink()
    assert stayer.chunks()[-1]["choices"][0]["finish_reason"] == "length"


@pytest.mark.slow  # it has to fill the kernel's socket buffers
def test_client_that_stops_reading_loses_the_model(roomd, endless_model):
    server = roomd(endless_model, client_timeout="200ms")
    with server.stream(CHAT, chat(max_tokens=None, logprobs=True, top_logprobs=20)) as stream:
        assert stream.status == 200
        server.post("/models/tiny/unload").expect()
        with pytest.raises(http.client.IncompleteRead):
            stream.read()


def test_leaving_while_waiting_for_room(roomd):
    server = roomd(memory_limit="3MiB")
    ask = {"name": "a", "host_bytes": 2 << 20, "wait_seconds": 600}
    server.post("/leases", ask).expect(201)
    with server.send("POST", "/leases", ask):
        wait_until(lambda: waiting_count(server) == 1, "it to wait")
    wait_until(lambda: waiting_count(server) == 0, "it to be withdrawn")


def test_sigterm_drains(roomd, tiny_model):
    server = roomd(tiny_model, drain_timeout="100s", **EAGER)
    with frozen(engine_pid(server)):
        stream = server.stream(COMPLETIONS, completion())
        next_heartbeat(stream)
        server.process.terminate()
        wait_until(lambda: server.get("/health").status == 503, "/health to change")
        assert server.get("/health").json["status"] == "stopping"
        error_of(server.post(COMPLETIONS, completion()), 503, "shutting_down")
    assert stream.chunks()[-1]["choices"][0]["finish_reason"] == "length"
    assert server.process.wait(120) == 0


@pytest.mark.parametrize(("drain_timeout", "signals"), [("100ms", 1), ("1h", 2)])
def test_drain_is_cut_short(roomd, endless_model, drain_timeout, signals):
    server = roomd(endless_model, drain_timeout=drain_timeout)
    stream = server.stream(COMPLETIONS, completion(max_tokens=None))
    next_text(stream)
    for _ in range(signals):
        server.process.send_signal(signal.SIGINT)
        server.wait_for_log("stopping")
    assert stream.chunks()[-1]["error"]["code"] == "shutting_down"
    assert server.process.wait(120) == 0
