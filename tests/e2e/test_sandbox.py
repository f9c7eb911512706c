"""What an engine can still do by the time that it reads a client's bytes."""

import ctypes
import functools

import pytest

from harness import BUILD, ROOT, room
from harness.media import ask, cached, user

CREATE_RULESET, ASK_VERSION = 444, 1
LANDLOCK_ABI = ctypes.CDLL(None).syscall(CREATE_RULESET, None, 0, ASK_VERSION)
LONG = user("Tell me about it. " * 30)

pytestmark = pytest.mark.unsanitized


def outcomes(roomd, tiny_model, tmp_path, route, **settings):
    """Returns what happened to each attempt, by the names of the files."""
    (tmp_path / "real keys").write_text("key\n")
    (tmp_path / "keys").symlink_to("real keys")
    (tmp_path / "peer key").write_text("other\n")
    report = tmp_path / "report"
    config = f"""
[model watched]
path = {tiny_model}
peer_key_file = {tmp_path / "peer key"}
environment = LD_PRELOAD={BUILD}/tests/doubles/sandbox_report.so
environment = ROOMD_TRIED={report}
"""
    server = roomd(tiny_model, config=config, api_key_file=tmp_path / "keys", **settings)
    server.send = functools.partial(server.send, headers={"Authorization": "Bearer key"})
    files = {
        "keys": tmp_path / "keys",
        "peer key": tmp_path / "peer key",
        "code": ROOT / "Makefile",
    }
    for name in ("tiny", "watched"):
        ask(server, LONG, model=name)
        server.post(f"/models/{name}/unload").expect()
        (files[name],) = set(server.state_dir.glob("conversations/*/*")) - set(files.values())
    report.write_text("".join(f"{path}\n" for path in files.values()))

    body = {"model": "watched", "messages": [user("try now")], "max_tokens": 1}
    server.post(route, body).expect()

    text = report.read_text()
    for name, path in files.items():
        text = text.replace(f" {path}:", f" {name}:")
    assert cached(ask(server, LONG, model="watched")) > 256
    assert "watched" in room.loaded(server)
    return dict(line.split(": ") for line in text.splitlines()[len(files) :]), server.log


@pytest.mark.parametrize("route", ["/v1/messages", "/v1/messages/count_tokens"])
def test_an_engine_reads_no_key_and_only_its_own_conversations(roomd, tiny_model, tmp_path, route):
    tried, log = outcomes(roomd, tiny_model, tmp_path, route)
    if LANDLOCK_ABI < 2:
        assert "it has no sandbox" in log
        return
    for attempt in ("read keys", "read peer key", "read tiny", "run true"):
        assert tried[attempt] == "EACCES", attempt
    assert tried["read watched"] == ("done" if route == "/v1/messages" else "EACCES")
    assert tried["read code"] == "done"
    assert tried["write code"] == "EACCES" or ROOT.is_relative_to("/tmp")
    assert tried["bind TCP"] == ("EACCES" if LANDLOCK_ABI >= 4 else "done")


def test_the_sandbox_can_be_turned_off(roomd, tiny_model, tmp_path):
    tried, _ = outcomes(roomd, tiny_model, tmp_path, "/v1/messages", sandbox="off")
    assert set(tried.values()) == {"done"}
