"""What roomd tells systemd, heard by a stand-in for its notification socket."""

import contextlib
import os
import re
import socket
import threading

import pytest

from harness import room, wait_until
from harness.machine import Machine


@pytest.fixture
def supervised(tmp_path):
    """(the environment for roomd, the notes so far)"""
    notes = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))

        def listen():
            notes.extend(note.decode() for note in iter(lambda: manager.recv(4096), b""))

        listener = threading.Thread(target=listen)
        listener.start()
        yield {"NOTIFY_SOCKET": tmp_path / "notify", "WATCHDOG_USEC": 400_000}, notes
        manager.shutdown(socket.SHUT_RD)
        listener.join()


def test_status_line(supervised, roomd, tiny_model):
    env, notes = supervised
    server = roomd(tiny_model, env=env, memory_limit="1GiB")
    wait_until(lambda: "STATUS=Headroom now 1.00 GiB, bound by limit; models: none" in notes)
    room.load(server, "tiny").expect()
    wait_until(lambda: any(re.fullmatch(r"STATUS=.* MiB, .*models: tiny", note) for note in notes))


def test_the_watchdog_starves_while_http_answers_nobody(supervised, roomd):
    env, notes = supervised
    server = roomd(env=env, max_connections=1)
    wait_until(lambda: "WATCHDOG=1" in notes)
    with contextlib.ExitStack() as silent_clients:
        for _ in range(100):
            silent_clients.enter_context(server.connect())
        server.wait_for_log("not feeding the watchdog")
        seen = len(notes)
    wait_until(lambda: "WATCHDOG=1" in notes[seen:])


@pytest.mark.slow
def test_the_watchdog_starves_while_admission_is_stuck(supervised, roomd, tmp_path):
    env, notes = supervised
    server = roomd(env=env, probe_root=Machine(tmp_path / "root"))
    wait_until(lambda: "WATCHDOG=1" in notes)
    counter = tmp_path / "root/proc/meminfo"
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "fifo").rename(counter)
    with counter.open("r+b", buffering=0):
        wait_until(lambda: server.get("/health").status == 503)
        count = server.log.count("not feeding")
        wait_until(lambda: server.log.count("not feeding") > count)
        seen = len(notes)
        wait_until(lambda: server.log.count("not feeding") > count + 5)
        assert "WATCHDOG=1" not in notes[seen:]
        counter.unlink()
    wait_until(lambda: "WATCHDOG=1" in notes[seen:])
