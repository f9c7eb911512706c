"""External engines: a real llama-server, and a scripted one for whatever goes wrong."""

import contextlib
import http.client
import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from harness import BUILD, ROOT, free_port, run, wait_until
from harness.answers import CHAT
from harness.machine import MIB, Machine
from harness.room import ask, budget, events, load, loaded, model, plan, refusal
from harness.roomctl import on_terminal
from harness.servers import live_processes
from test_reload import reload

EVENT = 'data: {"n": 1}\n\n'
DOUBLE = shlex.join([sys.executable, "-IS", str(ROOT / "tests/doubles/http_engine.py")])


def section(name="ext", words="", command=None, **settings):
    settings = {"command": command or f"{DOUBLE} ${{PORT}} {words}", "host_bytes": "64M"} | settings
    lines = [f"{key} = {value}\n" for key, value in settings.items() if value is not None]
    return f"[model {name}]\n" + "".join(lines)


def order(server, path=CHAT, **fields):
    return server.send("POST", path, {"model": "ext"} | fields)


def seen(server):
    """What the double saw of this request, and its counts."""
    return order(server).read().expect()


def alive(*pids):
    return {pid for pid, _, _ in live_processes()} & set(pids)


@pytest.fixture(scope="module")
def shared(module_roomd, tiny_model):
    words = r"""'a  b' "c \" d" e\ f '' $HOME * x=${PORT}:${PORT} '#' # a comment"""
    config = section(words=words, alias="other", environment="COLOUR=red")
    config += section("renamed", upstream_model='org/"x"', context=8192)
    # Nothing listens there, so a request that obeyed these would fail.
    proxies = dict.fromkeys(["http_proxy", "ALL_PROXY"], f"http://127.0.0.1:{free_port()}")
    return module_roomd(tiny_model, config=config, env=proxies, heartbeat="0.1s")


def test_llama_server_streams_and_swaps_with_a_built_in_model(roomd, real_model, tiny_model):
    words = [BUILD / "llama-server", "-m", real_model, "-c", 512, "-t", 1, "--device", "none"]
    command = shlex.join(map(str, words)) + " --no-warmup --port ${PORT}"
    config = section("llama", command=command, host_bytes="1G")
    server = roomd(tiny_model, config=config, memory_limit=1025 * MIB)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    for _ in range(2):
        chunks = server.openai.chat.completions.create(
            model="llama", messages=question, stream=True, temperature=0, max_tokens=12
        )
        pieces = [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices]
        assert "Paris" in "".join(pieces) and len(pieces) > 3
        assert loaded(server) == {"llama"}
        pid = model(server, "llama")["pid"]
        ask(server, "tiny").read().expect()
        assert loaded(server) == {"tiny"} and not alive(pid)
    assert [event["name"] for event in events(server, "evicting")] == ["llama", "tiny", "llama"]


def test_the_command_is_split_without_a_shell(shared):
    got = seen(shared)
    port = got["headers"]["host"].removeprefix("127.0.0.1:")
    assert got["words"] == ["a  b", 'c " d', "e f", "", "$HOME", "*", f"x={port}:{port}", "#"]
    assert got["environment"]["COLOUR"] == "red"
    assert Path(f"/proc/{model(shared, 'ext')['pid']}/oom_score_adj").read_text() == "1000\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (section(host_bytes=None), "its need is unknown"),
        (section(command="serve --port 80"), "must pass ${PORT}"),
        (section(command="serve 'a ${PORT}"), "is not closed"),
        (section(command="serve ${PORT} > log"), "no shell runs it"),
        (section(command="serve ${PORT} \\"), "ends with a backslash"),
        (section(command='"serve ${PORT}"'), "without quotes"),
        (section(command="A=1 serve ${PORT}"), "'environment'"),
        (section(peers="http://127.0.0.1:1"), "cannot be split"),
        (section(ready_path="health"), "not a URL's path"),
        ("[model a]\nhost_bytes = 1G\n", "has no command"),
    ],
)
def test_bad_settings_name_their_line(tmp_path, text, cause):
    (tmp_path / "a.conf").write_text(text)
    result = run([BUILD / "roomd", "--check-config", "--config", tmp_path / "a.conf"], check=False)
    assert result.returncode == 78 and cause in result.stderr and "a.conf:" in result.stderr


def test_the_body_passes_as_it_came_but_for_the_name(shared):
    text = '{"a": [{"model": "x\\"}"}], "seed": 18446744073709551615 ,\n"model" : %s, "z": "%s"}'
    filler = "y" * 2 * MIB
    for asked, sent in [("ext", "ext"), ("OTHER", "ext"), ("renamed", 'org/"x"')]:
        got = shared.post(CHAT, (text % (json.dumps(asked), filler)).encode()).expect()
        assert got["body"] == text % (json.dumps(sent), filler)


def test_any_route_and_forms_pass(shared):
    form = (
        '--b\r\nContent-Disposition: form-data; name="file"; filename="model"\r\n\r\n\0\xff\r\n'
        '--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n%s\r\n--b--\r\n'
    )
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    path = "/v1/audio/transcriptions?a=b%20%26c&flag"
    got = shared.post(path, (form % "other").encode("latin-1"), headers=headers).expect()
    assert (got["path"], got["body"]) == (path, form % "ext")
    assert got["headers"]["content-type"] == headers["Content-Type"]

    for body in [{"model": "tiny"}, {}, b'{"model": "ext"', b'{"model": "ext\\', b"--"]:
        assert shared.post("/v1/score", body).expect(404)["error"]["code"] == "route_not_found"
    for path in ["/v1/../slots", "/v1/%2e%2e/slots", "/v1/a%3Fb", "/v1/a%0D%0Ab"]:
        assert order(shared, path).read().expect(400)["error"]["code"] == "invalid_request"
    hidden = rb'{"mod\u0065l": "ext", "messages": [{"role": "user", "content": "a"}]}'
    assert shared.post(CHAT, hidden).expect(400)["error"]["param"] == "model"
    assert order(shared, "/v1/models").read().status == 405
    ask(shared, "tiny").read().expect()
    listed = {entry["id"]: entry for entry in shared.get("/v1/models").expect()["data"]}
    assert "context_length" not in listed["ext"] and listed["renamed"]["context_length"] == 8192


def test_keys_and_hop_headers_stay_behind(roomd, tmp_path):
    key = "k" * 32
    (tmp_path / "key").write_text(key)
    server = roomd(config=section(), api_key_file=tmp_path / "key", env={"ROOMD_API_KEY": key})
    assert order(server).read().status == 401
    headers = {"Authorization": f"Bearer {key}", "x-api-key": key, "anthropic-version": "1"}
    headers |= {"Connection": "X-Mine", "X-Mine": "1", "TE": "trailers", "Content-Type": "a/b"}
    answer = server.post(CHAT, {"model": "ext", "status": 418}, headers=headers)
    got = answer.expect(418)["headers"]
    assert key not in answer.text
    assert set(got) == {"host", "accept", "content-type", "content-length", "anthropic-version"}
    assert got["content-type"] == answer.headers["Content-Type"] == "application/json"
    assert (answer.headers["X-Engine"], answer.headers["X-Hop"]) == ("double", None)


@pytest.mark.parametrize("begun", [{}, {"send": EVENT}])
def test_a_client_that_leaves_cancels(shared, begun):
    before = seen(shared)
    with order(shared, then="wait", **begun) as answer:
        if begun:
            assert next(iter(answer)).json == {"n": 1}
            assert next(answer).comment == "heartbeat"
        # Until the engine has the request, there is nothing for roomd to hang up on.
        wait_until(lambda: seen(shared)["waits"] == before["waits"] + 1)
        wait_until(lambda: model(shared, "ext")["requests"] == 1)
    wait_until(lambda: seen(shared)["hangups"] == before["hangups"] + 1)
    wait_until(lambda: model(shared, "ext")["requests"] == 0)


def test_a_slow_client_holds_the_engine_back(shared):
    def stalled_at():
        first = seen(shared)["sent_bytes"]
        time.sleep(0.2)
        assert first < 64 * MIB
        return first == seen(shared)["sent_bytes"] and first

    with order(shared, send=EVENT, then="flood") as answer:
        stalled_bytes = wait_until(stalled_at)
        answer.response.read(2 * stalled_bytes)
        assert seen(shared)["sent_bytes"] > stalled_bytes


def test_a_dropped_request_fails_alone(shared):
    pid = load(shared, "ext").expect()["pid"]
    error = order(shared, send='{"half', type="application/json", then="drop").read().expect(502)
    assert "dropped the request" in error["error"]["message"]
    # With a type of its own there is no way to say so, but it must not pass for whole.
    with order(shared, send="RIFF", type="audio/wav", then="wait") as answer:
        assert answer.response.read(4) == b"RIFF"
        os.kill(pid, signal.SIGKILL)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            answer.response.read()
    assert load(shared, "ext").expect()["pid"] != pid


def test_a_declared_need_is_planned_and_refused_without_a_process(roomd):
    server = roomd(config=section(command="absent ${PORT}"), memory_limit="63M")
    assert plan(server, "ext")["required_bytes"] == 64 * MIB
    assert "needs 64.0 MiB, on" in on_terminal(["--url", server.url, "plan", "ext"], NO_COLOR="1")
    error = refusal(order(server, stream=True).read())
    assert (error["over_budget_bytes"], error["over_budget_is_estimate"]) == (MIB, False)
    answer = order(server, "/v1/messages").read()
    assert refusal(answer) and answer.json["type"] == "error"
    assert not events(server, "loading") and not server.children()


def test_a_path_gives_the_first_plan(roomd, tiny_model, tmp_path):
    config = section(path=tiny_model, host_bytes=None) + f"[model own]\npath = {tiny_model}\n"
    server = roomd(config=config + section("lost", path=tmp_path / "a.gguf", host_bytes=None))
    seen(server)
    assert model(server, "ext")["required_bytes"] == plan(server, "own")["required_bytes"]
    assert order(server, model="lost").read().expect(422)["error"]["code"] == "model_invalid"


def test_the_whole_tree_raises_the_plan_for_good(roomd):
    server = roomd(config=section(words="hold=48", host_bytes="1M"), release_timeout=0.1)
    seen(server)
    wait_until(lambda: model(server, "ext")["required_bytes"] > 48 * MIB)
    server.stop()
    server.start()
    assert 48 * MIB < plan(server, "ext")["required_bytes"] < 96 * MIB


@pytest.mark.parametrize("ending", ["unload", "crash", "exit", "kill"])
def test_the_whole_tree_ends(roomd, ending):
    server = roomd(config=section(words="hold=1"), release_timeout=0.3)
    tree = [seen(server)["child"], *server.children()]
    assert len(alive(*tree)) == 3  # with the keeper
    if ending == "unload":
        server.post("/models/ext/unload").expect()
    elif ending == "crash":
        order(server, then="exit").read().expect(502)
        wait_until(lambda: model(server, "ext")["state"] == "failed")
    elif ending == "exit":
        server.stop()
    else:
        server.process.kill()
        wait_until(lambda: not alive(*tree), "the tree to end")
        server.kill()
    assert not alive(*tree)


def test_a_killed_keeper_takes_its_command_along(roomd):
    server = roomd(config=section())
    pid = load(server, "ext").expect()["pid"]
    os.kill(next(child for child in server.children() if child != pid), signal.SIGKILL)
    wait_until(lambda: not alive(pid))
    seen(server)


def test_failures_to_start(roomd, tmp_path):
    noisy = "sh -c 'seq 1000 >&2; printf \"bad \\377 flag\" >&2; exit 2' ${PORT}"
    config = section("absent", command="/no/such/engine ${PORT}") + section("noisy", command=noisy)
    config += section("forks", command="sh -c 'sleep 600 &' ${PORT}")
    config += section("late", f"gate={tmp_path}/never", ready_timeout="0.3s")
    server = roomd(config=config)
    for name, status, words in [
        ("absent", 502, "cannot run '/no/such/engine': No such file"),
        ("noisy", 502, "999\n1000\nbad ? flag"),
        ("forks", 502, "must stay in the foreground"),
        ("late", 504, "not ready within ready_timeout"),
    ]:
        assert words in order(server, model=name).read().expect(status)["error"]["message"]
    assert "1000 bad ? flag" in server.log
    wait_until(lambda: not server.children())


def test_a_reload_restarts_it_only_for_its_own_settings(roomd):
    server = roomd(config=section())
    seen(server)
    pid = model(server, "ext")["pid"]
    reload(server, "temperature = 0.3\nparallel = 2\nsave_quota = 0\n" + section())
    seen(server)
    assert model(server, "ext")["pid"] == pid
    reload(server, section(environment="COLOUR=red"))
    wait_until(lambda: not alive(pid))


def test_an_out_of_memory_exit_is_the_503(roomd):
    server = roomd(config=section())
    words = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB.\nbye"
    error = refusal(order(server, then="exit", say=words).read())
    assert (error["bound_by"], error["over_budget_bytes"]) == ("allocator", 2048 * MIB)


def test_a_vague_complaint_is_that_engines_failure_alone(roomd, tiny_model):
    complaints = [
        "flock: Resource temporarily unavailable",
        "failed to allocate port 8000",
        "libx.so: failed to map segment from shared object",
        "warning: failed to allocate 2 GiB of huge page memory, going on",
    ]
    config = "".join(
        section(f"e{i}", command=f"sh -c 'echo {words} >&2; exit 1' ${{PORT}}")
        for i, words in enumerate(complaints)
    )
    server = roomd(tiny_model, config=config)
    load(server, "tiny").expect()
    answers = [order(server, model=f"e{i}") for i in range(len(complaints))]
    for answer, words in zip(answers, complaints, strict=True):
        assert words in answer.read().expect(502)["error"]["message"]
    server.post("/leases", {"name": "job", "host_bytes": 100 * MIB}).expect(201)
    assert model(server, "tiny")["state"] == "ready"


@pytest.mark.parametrize(
    "words",
    [
        "fork: Cannot allocate memory",
        "failed to allocate buffer of size 900000000000",
        "HIP out of memory. Tried to allocate 1.00 MiB",
    ],
)
def test_its_word_that_memory_ran_out_touches_nobody_else(roomd, tiny_model, words):
    command = f"sh -c 'echo {words} >&2; seq 1000 >&2; echo no such file >&2; exit 1' ${{PORT}}"
    config = section(command=command, device_bytes="1M") + section("other", device_bytes="1M")
    server = roomd(tiny_model, config=config)
    load(server, "tiny").expect()
    for _ in range(2):
        message = refusal(order(server).read())["message"]
        server.post("/leases", {"name": "job", "host_bytes": 100 * MIB}).expect(201)
        order(server, model="other").read().expect()
        assert words in message and message.endswith("1000\nno such file")
    assert loaded(server) == {"tiny", "other"} and not events(server, "evicting")


def test_one_that_keeps_running_out_of_memory_rests_behind_the_same_503(roomd):
    command = "sh -c 'echo out of memory >&2; exit 1' ${PORT}"
    server = roomd(config=section(command=command, max_wait=0))
    errors = []

    def is_refused_without_a_start():
        errors.append(refusal(order(server).read()))
        return len(events(server, "failed")) < len(errors)

    wait_until(is_refused_without_a_start)
    for error in errors:
        assert (error["bound_by"], error["retryable"]) == ("allocator", True)
        assert error["message"].endswith("\nout of memory")


def test_an_allocation_that_names_its_size_is_the_503(roomd):
    words = "alloc_tensor_range: failed to allocate CPU buffer of size 1048576"
    error = refusal(order(roomd(config=section()), then="exit", say=words).read())
    assert (error["bound_by"], error["over_budget_bytes"]) == ("allocator", MIB)


def test_an_oom_kill_below_a_wrapper_is_the_503(roomd, tmp_path):
    machine = Machine(tmp_path / "root")
    command = "sh -c " + shlex.quote(f"{DOUBLE} ${{PORT}}; exit 1")
    server = roomd(config=section(command=command), probe_root=machine)
    answer = iter(order(server, send=EVENT, then="wait"))
    next(answer)
    shell = model(server, "ext")["pid"]
    worker = next(pid for pid, parent, _ in live_processes() if parent == shell)
    machine.set(oom_kills=1)
    os.kill(worker, signal.SIGKILL)
    error = answer.chunks()[-1]["error"]
    assert error["code"] == "no_room" and "exited with status 1" in error["message"]
    assert budget(server)["terms"]["allocator"]["state"] == "ok"


@pytest.mark.parametrize(
    ("path", "name"),
    [(CHAT, None), ("/v1/messages", "error"), ("/v1/responses", "response.failed")],
)
def test_a_late_failure_ends_the_stream_in_its_dialect(roomd, path, name):
    server = roomd(config=section())
    answer = iter(order(server, path, send=EVENT + 'data: {"torn', then="wait"))
    assert next(answer).json == {"n": 1}
    os.kill(model(server, "ext")["pid"], signal.SIGSEGV)
    (last,) = answer
    assert (last.name, last.json.get("type")) == (name, name)
    error = last.json.get("response", last.json)["error"]
    assert error["code"] == "engine_failed" and "SIGSEGV" in error["message"]


def test_a_slow_start_gets_its_200_and_heartbeats(roomd, tmp_path):
    gate = tmp_path / "gate"
    server = roomd(config=section(words=f"gate={gate}"), header_wait=0, heartbeat="0.05s")
    good = iter(order(server, stream=True, send=EVENT))
    bad = iter(order(server, stream=True, status=400, reply={"error": {"message": "too long"}}))
    assert next(good).comment == next(bad).comment == "heartbeat"
    assert budget(server)["models"][0]["state"] == "loading"
    gate.touch()
    assert good.chunks() == [{"n": 1}]
    assert bad.chunks()[0]["error"]["message"].endswith("status 400 and no stream: too long")


def test_only_an_engine_that_stops_answering_counts_as_hung(roomd):
    server = roomd(config=section(), decode_timeout=2, release_timeout=0.1, heartbeat="0.5s")
    answer = iter(order(server, send=EVENT, then="wait"))
    assert [next(answer).comment for _ in range(6)] == [None] + 5 * ["heartbeat"]
    pid = model(server, "ext")["pid"]
    with contextlib.closing(answer):
        os.kill(pid, signal.SIGSTOP)
        assert "hung" in answer.chunks()[-1]["error"]["message"]
    wait_until(lambda: not alive(pid))


def test_a_hidden_childs_device_memory_raises_the_plan(roomd, tmp_path):
    machine = Machine(tmp_path / "root")
    gpu = machine.add_gpu()
    config = section(words="hold=1", device_bytes="1G")
    server = roomd(config=config, probe_root=machine, release_timeout=0.1)
    gpu.charge(seen(server)["child"], 2048 * MIB)
    wait_until(lambda: model(server, "ext")["peak_device_bytes"] == 2048 * MIB)
    assert plan(server, "ext")["device_bytes"] > 2048 * MIB


def test_repeating_the_command_goes_on_with_it(roomd):
    server = roomd(config=section(words="a a") + "command = a 'b c' ; a comment\n")
    assert seen(server)["words"] == ["a", "a", "a", "b c"]
