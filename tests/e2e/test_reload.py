"""SIGHUP: new settings, keys and models, with answers under way."""

import json
import re
import signal

import pytest

from harness import free_port, room, wait_until
from harness.answers import COMPLETIONS, completion, engine_pid, error_of, frozen

OUTCOME = re.compile(r"(?:not )?reloaded.*")


def reload(server, text=None):
    """Returns the log's verdict."""
    before = len(OUTCOME.findall(server.log))
    if text is not None:
        server.config_path.write_text(text)
    server.process.send_signal(signal.SIGHUP)
    return wait_until(lambda: OUTCOME.findall(server.log)[before:], "the reload")[0]


def wait_until_gone(server, pid):
    wait_until(lambda: pid not in server.children(), "the engine to end")


def test_limits_take_effect_and_an_unchanged_model_stays(roomd, tiny_model):
    server = roomd(tiny_model, config="")
    pid = engine_pid(server)
    reload(server, "memory_limit = 1GiB\nhost_reserve = 300MiB\nmax_queue = 1\npriority = 7")
    assert room.budget(server)["terms"]["host"]["reserve_bytes"] == 300 << 20
    assert room.refusal(room.lease(server, host=1 << 31))["bound_by"] == "limit"
    entry = room.model(server, "tiny")
    assert (entry["pid"], entry["state"], entry["priority"]) == (pid, "ready", 7)
    with room.busy(server, "tiny"):
        error_of(server.post(COMPLETIONS, completion()), 429, "queue_full")
    reload(server, "idle_ttl = 1ms")
    wait_until_gone(server, pid)


@pytest.mark.parametrize("change", ["options", "vanished"])
def test_a_stream_outlives_its_model(roomd, tiny_model, change):
    server = roomd(tiny_model, config="context = 512\npinned = true")
    pid = engine_pid(server)
    with frozen(pid):
        stream = server.stream(COMPLETIONS, completion(max_tokens=50))
        wait_until(lambda: room.model(server, "tiny")["requests"])
        if change == "vanished":
            (server.models_dir / "tiny.gguf").unlink()
        reload(server, "context = 256\npinned = true" if change == "options" else None)
        assert room.model(server, "tiny")["state"] == "draining"
    assert stream.chunks()[-1]["choices"][0]["finish_reason"] == "length"
    wait_until_gone(server, pid)
    if change == "options":
        assert room.load(server, "tiny").expect()["context"] == 256
    else:
        error_of(room.load(server, "tiny"), 404, "model_not_found")


def test_a_request_from_before_the_reload_undoes_nothing(roomd, tiny_model):
    server = roomd(tiny_model, config="")
    pid = engine_pid(server)
    body = json.dumps(completion()).encode()
    with server.connect() as slow, slow.makefile("rb") as answer:
        head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        slow.sendall(
            f"{head}Content-Type: application/json\r\nExpect: 100-continue\r\n\r\n".encode()
        )
        assert b" 100 " in answer.readline() + answer.readline()
        reload(server, "pinned = true")
        slow.sendall(body)
        assert b" 200 " in answer.readline()
    entry = room.model(server, "tiny")
    assert (entry["pid"], entry["pinned"]) == (pid, True)


def test_a_bad_file_changes_nothing(roomd, tiny_model):
    server = roomd(tiny_model, config="memory_limit = 1MiB")
    verdict = reload(server, "memory_limit = 9GiB\ncontxt = 1")
    assert re.match(r"not reloaded.*roomd.conf:2: .*did you mean 'context'", verdict)
    server.config_path.unlink()
    assert re.match(r"not reloaded.*No such file", reload(server))
    assert room.refusal(room.load(server, "tiny"))["bound_by"] == "limit"


def test_keys_rotate(roomd, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("old-key\n")
    server = roomd(api_key_file=keys)

    def accepted():
        return [
            key
            for key in ("old-key", "new-key")
            if server.get("/budget", headers={"x-api-key": key}).status == 200
        ]

    keys.write_text("")
    assert reload(server).startswith("not reloaded")
    assert accepted() == ["old-key"]
    keys.write_text("new-key\n")
    reload(server)
    assert accepted() == ["new-key"]


def test_an_open_port_cannot_lose_its_key(roomd, tmp_path):
    (tmp_path / "keys").write_text("some-key\n")
    server = roomd(config=f"listen = 0.0.0.0:0\napi_key_file = {tmp_path}/keys", listen=None)
    assert "beyond loopback" in reload(server, "listen = 127.0.0.1:0")
    assert server.get("/budget").status == 401


def test_what_needs_a_restart_is_named_and_kept(roomd):
    server = roomd(config="listen = 0", listen=None)
    changed = f"listen = {free_port()}\nprobe_root = /none\nmax_connections = 1\nmax_queue = 9"
    for _ in range(2):
        reload(server, changed)
    named = re.findall(r"until a restart: (.*)", server.log)
    assert named == ["listen, probe_root, max_connections"] * 2
    assert server.get("/health").expect()["status"] == "ok"


def test_new_models_are_preloaded(roomd, tiny_model):
    server = roomd(config="")
    reload(server, f"[model fresh]\npath = {tiny_model}\npreload = true")
    wait_until(lambda: room.loaded(server) == {"fresh"})
