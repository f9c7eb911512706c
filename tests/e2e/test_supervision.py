"""What roomd tells systemd, heard by a stand-in for its notification socket."""

import contextlib
import ctypes
import http.client
import os
import re
import signal
import socket
import threading
from pathlib import Path

import pytest

from harness import free_port, room, wait_until
from harness.client import Client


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


def test_readiness_preload_and_two_addresses(supervised, roomd, tiny_model):
    env, notes = supervised
    addresses = ["127.0.0.1:0", f"127.0.0.1:{free_port()}"]
    server = roomd(tiny_model, env=env, preload=True, listen=addresses)
    wait_until(lambda: any("READY=1" in note for note in notes))
    ports = re.findall(r"listening on http://127.0.0.1:(\d+)", server.log)
    assert [Client(int(port)).get("/health").status for port in ports] == [200, 200]
    wait_until(lambda: "WATCHDOG=1" in notes)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "ready" in [m["state"] for m in server.get("/budget").json["models"]])
    server.stop()
    wait_until(lambda: any("STOPPING=1" in note for note in notes))


def test_status_line(supervised, roomd, tiny_model):
    env, notes = supervised
    server = roomd(tiny_model, env=env, memory_limit="1GiB")
    wait_until(lambda: "STATUS=Headroom now 1.00 GiB, bound by limit; models: none" in notes)
    room.load(server, "tiny").expect()
    wait_until(lambda: any(re.fullmatch(r"STATUS=.* MiB, .*models: tiny", note) for note in notes))


def test_the_watchdog_starves_while_http_answers_nobody(supervised, roomd):
    env, notes = supervised
    server = roomd(env=env)
    wait_until(lambda: "WATCHDOG=1" in notes)
    with halted(server.pid, "MHD-listen"):
        server.wait_for_log("not feeding the watchdog")
        seen = len(notes)
    wait_until(lambda: "WATCHDOG=1" in notes[seen:])


def first_thread(pid, name):
    """A new thread has its parent's name for a moment, and may end at any time."""
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (task / "comm").read_text().strip() == name:
                return task
    return None


@contextlib.contextmanager
def halted(pid, name):
    """Stops one thread, as a debugger does."""
    seize, interrupt, detach, any_task = 0x4206, 0x4207, 17, 0x40000000
    thread = int(wait_until(lambda: first_thread(pid, name)).name)
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(seize, thread, None, None) == ptrace(interrupt, thread, None, None) == 0
    os.waitpid(thread, any_task)
    try:
        yield
    finally:
        ptrace(detach, thread, None, None)


def test_the_watchdog_is_fed_while_only_new_connections_wait(supervised, roomd):
    """A crowd on a starved host can keep roomd's own question in the listener's queue."""
    env, notes = supervised
    server = roomd(env=env)
    client = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    with contextlib.closing(client):

        def ask():
            client.request("GET", "/v1/models")
            return client.getresponse().read()

        def ask_until_fed():
            seen = len(notes)
            wait_until(lambda: ask() and notes[seen:].count("WATCHDOG=1") > 3)

        ask_until_fed()  # roomd then makes no connection of its own, so the listener holds no lock
        with halted(server.pid, "MHD-listen"):
            ask_until_fed()


@pytest.mark.slow
def test_the_watchdog_starves_while_admission_is_stuck(supervised, roomd):
    env, notes = supervised
    server = roomd(env=env)
    wait_until(lambda: "WATCHDOG=1" in notes)
    with halted(server.pid, "admission"):
        wait_until(lambda: server.get("/health").status == 503)
        count = server.log.count("not feeding")
        wait_until(lambda: server.log.count("not feeding") > count)
        seen = len(notes)
        wait_until(lambda: server.log.count("not feeding") > count + 5)
        assert "WATCHDOG=1" not in notes[seen:]
    wait_until(lambda: "WATCHDOG=1" in notes[seen:])
