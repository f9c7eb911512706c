"""A restart behind a socket that systemd holds, and a restart into another build."""

import contextlib
import http.client
import json
import re
import select
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BUILD, ROOT, Client, Roomd, run
from harness.answers import COMPLETIONS, completion, engine_pid, frozen
from harness.programs import DEADLINE_S
from harness.room import plan


class Activated(Roomd):
    def __init__(self, folder, listener, *files, **settings):
        self.fd = listener.fileno()
        launch = ["bash", "-c", f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&{self.fd}', "-"]
        super().__init__(folder, *files, prefix=launch, **settings)

    def spawn(self, *args, **options):
        super().spawn(*args, pass_fds=[self.fd], **options)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


def test_requests_during_the_drain_wait_for_the_next_daemon(listener, tiny_model, tmp_path):
    early = Client(listener.getsockname()[1]).send("GET", "/health")
    with Activated(tmp_path, listener, tiny_model, header_wait="50ms") as server:
        early.read().expect()
        lease = {"name": "a", "host_bytes": 1, "ttl_seconds": 2}
        with frozen(engine_pid(server)), server.connect() as idle:
            under_way = server.stream(COMPLETIONS, completion())
            assert under_way.status == 200
            lease = server.post("/leases", lease).expect(201)
            server.process.terminate()
            server.wait_for_log("stopping")
            late = server.send("POST", COMPLETIONS, completion())
            renewal = server.send("PUT", f"/leases/{lease['id']}", {})
            assert idle.recv(1) == b""
            assert not select.select([late.connection.sock], [], [], 1.5)[0]  # past the lease's ttl
        assert under_way.chunks()[-1]["choices"][0]["finish_reason"] == "length"
        assert server.process.wait(DEADLINE_S) == 0
        server.start()
        late.read().expect()
        renewal.read().expect()


@pytest.mark.parametrize("reused", [False, True])
def test_a_request_whose_head_has_begun_is_served(listener, tiny_model, tmp_path, reused):
    request = b"GET /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n"

    def finish(client, rest):
        client.sendall(rest)
        with http.client.HTTPResponse(client) as answer:
            answer.begin()
            assert answer.status == 200 and b"tiny" in answer.read()

    server = Activated(tmp_path, listener, tiny_model, drain_timeout="10m")
    with server, server.connect() as in_line, server.connect() as in_headers:
        cuts = {in_line: 5, in_headers: 30}
        for client, cut in cuts.items():
            if reused:
                finish(client, request)
            client.sendall(request[:cut])
        with server.connect() as idle:
            finish(idle, request)
            server.process.terminate()
            assert idle.recv(1) == b""
        for client, cut in cuts.items():
            finish(client, request[cut:])
        assert server.process.wait(DEADLINE_S) == 0


def test_a_head_that_never_goes_on_does_not_hold_the_restart(listener, tiny_model, tmp_path):
    server = Activated(tmp_path, listener, tiny_model, drain_timeout="10m")
    with server, server.connect() as stalled:
        stalled.sendall(b"GET /v")
        server.get("/health").expect()
        server.process.terminate()
        assert server.process.wait(DEADLINE_S) == 0


def test_clients_that_send_throughout_lose_nothing(listener, tiny_model, tmp_path):
    done = threading.Event()

    def send(keep_alive):
        statuses = []
        connection = http.client.HTTPConnection(*listener.getsockname(), timeout=DEADLINE_S)
        with contextlib.closing(connection):
            while not done.is_set():
                connection.request("POST", COMPLETIONS, json.dumps(completion()))
                answer = connection.getresponse()
                answer.read()
                statuses.append(answer.status)
                if not keep_alive:
                    connection.close()
        return statuses

    with Activated(tmp_path, listener, tiny_model) as server, ThreadPoolExecutor() as pool:
        senders = [pool.submit(send, keep_alive) for keep_alive in (True, False) * 2]
        try:
            # The second stop comes while the model is still loading.
            for pause_s in (0.3, 0, 0.3):
                if pause_s:
                    server.post(COMPLETIONS, completion()).expect()
                time.sleep(pause_s)
                server.stop()
                server.start()
        finally:
            done.set()
        assert {status for sender in senders for status in sender.result()} == {200}


def build_id(tree):
    run(["make", "-C", tree, "BUILD=build", "build/obj/build_id.c"])
    return re.search(r'"\+(\w+)"', (tree / "build/obj/build_id.c").read_text())[1]


def test_any_source_changes_the_builds_hash(tmp_path):
    for folder in ("mk", "base", "config", "systemd", "admission", "engine", "server"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "Makefile", tmp_path)
    seen = [build_id(tmp_path)]
    assert seen[0] in (BUILD / "obj/build_id.c").read_text()
    for source in ("engine/worker/main.c", "base/need.h", "base/sampling.def"):
        with (tmp_path / source).open("a") as file:
            file.write("\n")
        seen.append(build_id(tmp_path))
    assert len(set(seen)) == len(seen)


def test_another_build_takes_neither_this_engine_nor_its_plans(roomd, tiny_model, tmp_path):
    own = re.search(rb'"(\+\w+)"', (BUILD / "obj/build_id.c").read_bytes())[1]
    for name in ("roomd", "roomd-engine.bin", "roomd-engine"):
        (tmp_path / name).write_bytes((BUILD / name).read_bytes().replace(own, b"+" + b"0" * 16))
        (tmp_path / name).chmod(0o700)
    (tmp_path / "with-runtime").write_text(f'#!/bin/sh\nexec "{BUILD}/with-runtime" "$@"\n')
    (tmp_path / "with-runtime").chmod(0o700)
    flags = ["--listen=127.0.0.1:0", f"--engine-program={BUILD / 'roomd-engine'}"]
    mixed = run([tmp_path / "roomd", *flags], check=False)
    assert mixed.returncode == 69 and "restart roomd after an upgrade" in mixed.stderr

    checks = []
    folders = {"state_dir": tmp_path / "state", "models": tiny_model.parent}
    for program in (BUILD / "roomd", BUILD / "roomd", tmp_path / "roomd"):
        with roomd(program=program, **folders) as server:
            plan(server, "tiny")
        (stored,) = (tmp_path / "state/plans").iterdir()
        checks.append(json.loads(stored.read_text())["check"])
    assert checks[0] == checks[1] != checks[2]
