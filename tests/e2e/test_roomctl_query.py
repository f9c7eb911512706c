"""roomctl status, models, plan, load, unload and events, against a real daemon."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import free_port, run, wait_until
from harness.machine import GIB, Machine
from harness.roomctl import ROOMCTL, in_background, on_terminal

AWKWARD = "org/a b?é"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("machine"), total=100 * GIB, available=50 * GIB)
    machine.add_gpu()
    return machine


@pytest.fixture(scope="module")
def server(module_roomd, tiny_model, make_model, machine):
    other = make_model("other")
    config = f"[model tiny]\nalias = chat\n[model {AWKWARD}]\npath = {other}\npinned = true\n"
    return module_roomd(
        tiny_model, config=config, probe_root=machine, host_reserve="10GiB", memory_limit="1GiB"
    )


@pytest.fixture(autouse=True)
def clean_slate(server, monkeypatch):
    monkeypatch.setenv("ROOMD_URL", server.url)
    monkeypatch.delenv("ROOMD_API_KEY", raising=False)
    yield
    ctl("--url", server.url, "unload", "--all")
    for lease in server.get("/leases").expect()["leases"]:
        server.request("DELETE", f"/leases/{lease['id']}").expect()


def ctl(*words, code=0):
    result = run([ROOMCTL, *words], check=False)
    assert result.returncode == code, result.stderr
    return result


def as_json(*words, code=0):
    return json.loads(ctl(*words, "--json", code=code).stdout)


def lease(server, name, size):
    return server.post("/leases", {"name": name, "host_bytes": size}).expect(201)


def test_status(server, machine):
    lease(server, "train", GIB // 2)
    text = ctl("status").stdout
    assert text.startswith("Headroom now 512.0 MiB, bound by limit\n")
    assert f"host    {'▒' * 20}{'░' * 4}{'·' * 16}  39.50 GiB left of 100.00 GiB\n" in text
    assert f"limit   {'█' * 20}{'·' * 20}  512.0 MiB left of 1.00 GiB\n" in text
    assert re.search(r"^train +lease +512.0 MiB +ends in", text, re.M)
    assert as_json("status")["terms"] == server.get("/budget").expect()["terms"]

    machine.set(available=GIB)
    assert "-9.50 GiB left" in ctl("status").stdout
    machine.set(available=50 * GIB).make_unreadable(machine.meminfo)
    text = ctl("status").stdout
    machine.restore(machine.meminfo)
    assert "host    unreadable\n" in text and "degraded: the counters of the host term" in text


def test_colour_and_width():
    ctl("load", "tiny")
    assert "\x1b[" in on_terminal(["status"])
    assert "\x1b" not in on_terminal(["status"], TERM="dumb") + ctl("status").stdout
    for command in ("status", "models", "plan tiny", "events"):
        text = on_terminal(command.split(), columns=40, NO_COLOR="1")
        assert "\x1b" not in text and "tiny" in text and max(map(len, text.splitlines())) <= 40


def test_names_are_text(server):
    name = "a\x1b[2J\x9b2J\x7f\nb"
    name = lease(server, name, 1)["name"]
    for words in (["status"], ["events"], ["status", "--json"], ["events", "--json"]):
        text = ctl(*words).stdout
        assert "2J" in text and not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)
    assert as_json("status")["leases"][0]["name"] == name


def test_load_list_and_unload():
    def states():
        return {model["id"]: model["state"] for model in as_json("models")["models"]}

    assert ctl("load", "CHAT").stdout.startswith("'tiny' is ready")
    assert states() == {"tiny": "ready", AWKWARD: "unloaded"}
    assert re.search(r"^tiny +ready +[\d.]+ MiB +2048  chat ", ctl("models").stdout, re.M)
    assert as_json("load", AWKWARD)["state"] == "ready"
    assert ctl("unload", "chat").stdout == "'tiny' is unloaded\n"
    assert as_json("unload", "--all") == {"models": [{"id": AWKWARD, "state": "unloaded"}]}
    assert set(states().values()) == {"unloaded"}
    assert ctl("unload", "--all").stdout == "No model is loaded.\n"


def test_plans_and_refusals(server):
    assert as_json("plan", "tiny") == server.get("/models/tiny/plan").expect()
    assert "at context 4096" in ctl("plan", "--context", "4k", "tiny").stdout
    lease(server, "train", GIB // 2)
    text = ctl("plan", "tiny", "--context", "256k", code=75).stdout
    assert "No room:" in text and "'train' (512.0 MiB, lease)" in text
    assert "It would fit with context 131072." in text
    lease(server, "more", GIB // 2)
    assert ctl("load", "tiny", code=75).stderr.startswith("roomctl: no room: ")
    assert as_json("load", "tiny", code=75)["error"]["code"] == "no_room"


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("load", 2, "needs a model"),
        ("unload tiny --all", 2, "one word too many"),
        ("status tiny", 2, "one word too many"),
        ("plan tiny --context 0", 2, "not a number of tokens"),
        ("plan tiny --context", 2, "--context needs a value"),
        ("load tiny --all", 2, "'--all' is not a flag"),
        ("plan tiny --context 4096k", 69, "from 1 to 1048576"),
        ("load ..", 69, "does not exist"),
    ],
)
def test_mistakes(line, code, cause):
    result = ctl(*line.split(), code=code)
    assert cause in result.stderr and not result.stdout


def test_follow_through_a_restart(roomd, tmp_path):
    def names():
        lines = output.read_text().splitlines(keepends=True)
        return [json.loads(line)["name"] for line in lines if re.match(r"{.*\n", line)]

    output = tmp_path / "output"
    server = roomd(listen=f"127.0.0.1:{free_port()}", host_reserve=0)
    lease(server, "one", 1)
    with in_background(["events", "--follow", "--json", "--url", server.url], output):
        wait_until(names)
        lease(server, "two", 1)
        wait_until(lambda: "two" in names())
        server.stop()
        wait_until(lambda: "waiting: " in output.read_text())
        assert "no answer from roomd" in ctl("status", "--url", server.url, code=69).stderr
        server.start()
        for name in ("three", "four", "five"):
            lease(server, name, 1)
        wait_until(lambda: "five" in names())
    assert names() == ["one", "two", "three", "four", "five"]


def test_models_and_show_tell_of_the_file(server):
    path = server.models_dir / "tiny.gguf"
    size = r"[\d.]+ [KM]iB"
    text = ctl("models").stdout
    assert re.search(rf"^tiny .* chat +{size} +F32 +generate +{path}$", text, flags=re.MULTILINE)
    assert ctl("list").stdout == ctl("ls").stdout == text
    assert re.search(rf"kind +generate\npath +{path}\nsize +{size}\n", ctl("show", "tiny").stdout)


def test_an_unlisted_model_has_a_whole_row_while_it_is_loaded(tiny_model, roomd, monkeypatch):
    server = roomd(tiny_model, config="[model tiny]\nalias = chat\nlisted = false\n")
    monkeypatch.setenv("ROOMD_URL", server.url)
    path = server.models_dir / "tiny.gguf"
    assert ctl("models").stdout == ""
    ctl("load", "tiny")
    row = rf"^tiny +ready .* chat +[\d.]+ [KM]iB +F32 +generate +{path}$"
    assert re.search(row, ctl("models").stdout, flags=re.MULTILINE)
    path.unlink()
    assert "F32" not in ctl("models").stdout


def test_ps_lists_what_is_loaded():
    assert (ctl("ps").stdout, as_json("ps")) == ("", {"models": []})
    pid = as_json("load", "tiny")["pid"]
    heading, row = ctl("ps").stdout.splitlines()
    assert heading.split() == ["MODEL", "STATE", "NEED", "CONTEXT", "REQUESTS", "BACKEND", "PID"]
    assert re.fullmatch(rf"tiny +ready .* 0 +cpu +{pid}", row)


def test_reload_tells_how_it_went(tiny_model, roomd, monkeypatch):
    server = roomd(tiny_model, config="")
    monkeypatch.setenv("ROOMD_URL", server.url)
    server.config_path.write_text("max_connections = 9\n[model tiny]\nalias = new\n")
    assert ctl("reload").stdout.endswith("until a restart: max_connections.\n")
    assert as_json("show", "new")["id"] == "tiny"
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: as_json("reload"), range(8)))
    assert answers == [{"reloaded": True, "needs_restart": ["max_connections"]}] * 8

    server.config_path.write_text("contxt = 1\n")
    assert "roomd.conf:1: unknown setting 'contxt'" in ctl("reload", code=69).stderr
    assert server.post("/reload").expect(422)["error"]["code"] == "settings_invalid"
    assert as_json("show", "new")["id"] == "tiny"
