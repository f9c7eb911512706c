"""What can happen around a running daemon: its disk fills, its folders go, or it is suspended."""

import contextlib
import json
import os
import resource
import shutil
import signal
import time

import pytest

from harness import wait_until
from harness.answers import CHAT
from harness.machine import MIB
from harness.room import ask, budget, events, lease, load, model, plan
from test_external import section
from test_sandbox import LANDLOCK_ABI
from test_serving_cache import cached, complete, text

ROOM = {"memory_limit": "4G", "host_reserve": 0}


def limit_writes(server, most_bytes):
    """As on a full disk, a file can be made, but cannot grow past this size. The log is one."""
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (most_bytes, resource.RLIM_INFINITY))


def stored_leases(server):
    with contextlib.suppress(FileNotFoundError):
        stored = json.loads((server.state_dir / "leases.json").read_text())
        return [entry["name"] for entry in stored["leases"]]


def held_leases(server):
    return [entry["name"] for entry in budget(server)["leases"]]


@pytest.mark.unsanitized
@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_lease_that_ends_on_a_full_disk_does_not_come_back(roomd, end):
    server = roomd(**ROOM)
    ids = {name: lease(server, host=MIB, name=name).expect(201)["id"] for name in "abc"}
    limit_writes(server, 0)
    server.request("PUT", f"/leases/{ids['a']}", {"ttl_seconds": 1}).expect()
    wait_until(lambda: events(server, "lease_expired"))
    server.request("DELETE", f"/leases/{ids['b']}").expect()
    assert stored_leases(server) == ["a", "b", "c"]

    getattr(server, end)()
    server.start()

    assert held_leases(server) == ["c"]
    lease(server, host=MIB, name="d").expect(201)
    assert {path.name for path in server.state_dir.glob("leases*")} == {"leases.json"}


@pytest.mark.unsanitized
def test_what_could_not_be_written_is_written_once_it_can(roomd, tiny_model):
    server = roomd(tiny_model, **ROOM)
    load(server, "tiny").expect()
    server.add_copy(tiny_model, "other")
    limit_writes(server, 0)
    plan(server, "other")
    lease(server, host=MIB).expect(201)
    assert not stored_leases(server)
    limit_writes(server, resource.RLIM_INFINITY)
    wait_until(lambda: stored_leases(server) == ["job"])
    wait_until(lambda: len(list(server.state_dir.glob("plans/*.json"))) == 2)


@pytest.mark.parametrize("folder", ["plans", "."])
def test_a_deleted_folder_is_made_again(roomd, tiny_model, folder):
    server = roomd(tiny_model, **ROOM)
    shutil.rmtree(server.state_dir / folder)
    lease(server, host=MIB).expect(201)
    plan(server, "tiny")
    server.stop()
    server.start()
    assert held_leases(server) == ["job"]
    plan(server, "tiny")
    assert not events(server, "planned")


@pytest.mark.parametrize(("sandbox", "how"), [("on", "delete"), ("on", "move"), ("off", "delete")])
def test_conversations_are_saved_after_their_folder_has_gone(roomd, tiny_model, sandbox, how):
    server = roomd(tiny_model, save_conversations=None, sandbox=sandbox, **ROOM)
    replaced = sandbox == "on" and LANDLOCK_ABI >= 2
    first = load(server, "tiny").expect()["pid"]
    folder = server.state_dir / "conversations"
    for loads in (2, 3):
        if how == "move":
            folder.rename(folder.with_name(f"old-{loads}"))
        elif folder.exists():
            shutil.rmtree(folder)
        wait_until(lambda loads=loads: not replaced or len(events(server, "ready")) == loads)
    assert (model(server, "tiny")["pid"] != first) == replaced

    complete(server, "tiny", text(1, 300))
    server.post("/models/tiny/unload").expect()
    assert cached(complete(server, "tiny", text(1, 300) + "0")) >= 300


def test_time_that_it_was_suspended_for_counts_against_nobody(roomd, tiny_model):
    """As under `docker pause`. The daemon is continued first, and hears from nobody for a while."""
    limit_s = 6
    timeouts = dict.fromkeys(["decode_timeout", "client_timeout"], limit_s)
    server = roomd(tiny_model, config=section(), **timeouts, **ROOM)
    engines = {name: load(server, name).expect()["pid"] for name in ("tiny", "ext")}
    held = lease(server, host=MIB, ttl_seconds=limit_s).expect(201)
    others = server.children()
    with contextlib.ExitStack() as stack:
        for pid in others:
            os.kill(pid, signal.SIGSTOP)
            stack.callback(os.kill, pid, signal.SIGCONT)
        answers = [ask(server, "tiny"), server.send("POST", CHAT, {"model": "ext"})]
        wait_until(lambda: all(model(server, name)["requests"] for name in engines))
        client = server.connect()
        client.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n")
        server.request("PUT", f"/leases/{held['id']}", {}).expect()

        os.kill(server.pid, signal.SIGSTOP)
        time.sleep(limit_s + 0.5)
        os.kill(server.pid, signal.SIGCONT)
        assert held_leases(server) == ["job"]
    with client:
        client.sendall(b"\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"
    assert [answer.read().status for answer in answers] == [200, 200]
    assert {name: model(server, name)["pid"] for name in engines} == engines
    assert not events(server, "failed")
