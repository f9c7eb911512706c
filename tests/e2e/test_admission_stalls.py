"""Reads and writes that do not return: nothing is admitted on them, and nothing else stops."""

import contextlib
import os
import select
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import BUILD, wait_until
from harness.answers import COMPLETIONS, completion, frozen
from harness.driver import SCRIPTED
from harness.machine import GIB, MIB, Machine
from harness.ollama_store import OllamaStore
from harness.room import ask, budget, events, lease, load, loaded, model, plan, refusal


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "root")


@pytest.fixture
def start(roomd, machine):
    usual = {"probe_root": machine, "host_reserve": 0, "gpu_reserve": 0, "memory_limit": "50G"}
    return lambda *files, **flags: roomd(*files, **usual | flags)


def reasons(server):
    """Why it is degraded. It must be serving, or systemd's watchdog would end it."""
    return " ".join(server.get("/health").expect()["reasons"])


def assert_unknown(response, term):
    error = response.expect(503)["error"]
    assert error["code"] == "budget_unknown" and f"the {term} term" in error["message"]
    assert response.headers["Retry-After"] == "5"


@pytest.mark.parametrize("path", ["proc/vmstat", "proc/spl/kstat/zfs/arcstats"])
def test_a_stuck_file_does_not_stop_the_others_being_read(machine, start, tiny_model, path):
    machine.set_zfs_arc(GIB, limit=GIB)
    server = start(tiny_model)
    plan(server, "tiny")
    with machine.blocked(path):
        wait_until(lambda: "has not returned" in reasons(server))
        machine.set(available=10 * MIB)
        assert refusal(load(server, "tiny"))["headroom_bytes"] == 10 * MIB
        machine.set(available=GIB)
        load(server, "tiny").expect()
    wait_until(lambda: not reasons(server))


def test_nothing_is_admitted_or_evicted_on_a_late_term(machine, start, tiny_model, make_model):
    gpu, group = machine.add_gpu(), machine.add_cgroup()
    server = start(tiny_model, make_model("other"), make_model("unplanned"))
    plan(server, "other")
    load(server, "tiny").expect()
    held = lease(server, host=GIB).expect(201)

    with machine.blocked(gpu.counter("gtt_used")):
        with machine.blocked(group.limit_file):
            assert_unknown(load(server, "other"), "cgroup")
            assert_unknown(lease(server, device=1), "gtt")
            lease(server, host=1).expect(201)  # which is charged to neither
        with machine.blocked(machine.meminfo):
            assert_unknown(ask(server, "other").read(), "host")
            assert_unknown(load(server, "unplanned"), "host")
            assert_unknown(server.get("/models/other/plan"), "host")
            assert_unknown(lease(server, host=1), "host")
            now = budget(server)
            assert now["terms"]["host"] == {"state": "late", "headroom_bytes": None}
            assert now["headroom_bytes"] is None and "/proc/meminfo" in reasons(server)
            ask(server, "tiny").read().expect()
            server.request("PUT", f"/leases/{held['id']}", {}).expect()
    assert loaded(server) == {"tiny"} and len(server.children()) == 1
    wait_until(lambda: not reasons(server))
    load(server, "other").expect()


def test_a_short_stall_is_waited_out_and_what_it_read_is_not_used(machine, start):
    server = start()
    body = {"name": "job", "host_bytes": GIB, "ttl_seconds": 60}
    with machine.blocked(machine.meminfo):
        waiting = server.send("POST", "/leases", body)
        wait_until(lambda: budget(server)["waiting"] and reasons(server))
        machine.set(available=MIB)
    assert refusal(waiting.read())["headroom_bytes"] == MIB


def has_a_pipe_of(server, machine):
    """Whether a read of one of its blocked files has begun."""
    for link in Path(f"/proc/{server.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if link.readlink().is_relative_to(machine.root) and link.is_fifo():
                return True
    return False


def test_what_was_read_before_a_suspension_admits_nothing(machine, start):
    """A stuck file holds the sample open for a second, in which the daemon is stopped."""
    body = {"name": "job", "host_bytes": GIB, "ttl_seconds": 60, "wait_seconds": 60}
    machine.set(available=MIB)
    caught = False
    while not caught:  # a busy machine can miss that second
        server = start()
        with server.send("POST", "/leases", body), contextlib.ExitStack() as stack:
            wait_until(lambda server=server: budget(server)["waiting"])
            with frozen(server.pid):
                stack.enter_context(machine.blocked("proc/vmstat"))
                machine.set(available=8 * GIB)
                began = time.monotonic()
            wait_until(lambda server=server: has_a_pipe_of(server, machine))
            time.sleep(0.1)  # for the other files to be read
            with frozen(server.pid):
                machine.set(available=MIB)
                caught = time.monotonic() - began < 0.9
                time.sleep(3)
            assert not (caught and budget(server)["leases"])
        server.stop()


def test_a_late_process_counts_as_all_pending(machine, start, tiny_model, make_model):
    gpu = machine.add_gpu()
    server = start(tiny_model, make_model("other"), pinned=True)
    stuck, other = (load(server, name).expect() for name in ("tiny", "other"))
    gpu.charge(stuck["pid"], 0)
    with machine.blocked(f"sys/class/kfd/kfd/proc/{stuck['pid']}/vram_{gpu.gpu_id}"):
        wait_until(lambda: f"'tiny' (pid {stuck['pid']})" in reasons(server))
        now = budget(server)
        [seen] = [entry["held_host_bytes"] for entry in now["models"] if entry["id"] == "other"]
        host = now["terms"]["host"]
        assert host["held_bytes"] == seen > 0
        assert host["pending_bytes"] == stuck["required_bytes"] + other["required_bytes"] - seen
        lease(server, host=GIB).expect(201)
        server.post("/models/tiny/unload").expect()
        assert not reasons(server)
        server.stop()


def test_a_runtime_that_does_not_answer_is_late(start, tmp_path):
    """On a GPU without amdgpu's counters, it is the only view of the device."""
    script = tmp_path / "engine"
    script.write_text(
        '#!/bin/sh\n[ -e "$0.tried" ] && export SCRIPT_cuda="hello;gpu_memory"\n'
        f': >"$0.tried"\nexec "{SCRIPTED}"\n'
    )
    script.chmod(0o755)
    server = start(
        backend="cuda", engine_program=script, env={"SCRIPT_cuda": "hello;device;working"}
    )
    [monitor] = server.children()
    os.kill(monitor, signal.SIGSTOP)
    try:
        wait_until(lambda: budget(server)["terms"]["vram"]["state"] == "late")
    finally:
        os.kill(monitor, signal.SIGCONT)
    wait_until(lambda: budget(server)["terms"]["vram"]["state"] == "ok")


def test_it_starts_and_stops_beside_a_stuck_file(machine, start):
    with machine.blocked(machine.meminfo):
        server = start()
        assert budget(server)["terms"]["host"]["state"] == "late"
        server.stop()


@pytest.mark.unsanitized
@pytest.mark.parametrize("stalled", ["leases.json", "/plans/", "slow.gguf"])
def test_admission_goes_on_beside_a_hung_disk(start, tiny_model, make_model, tmp_path, stalled):
    """The state's writer, a plan's reader, and a reader of a header, which holds its lock."""
    control = tmp_path / "stall"
    slow = shutil.copy(tiny_model, tmp_path / "slow.gguf")
    env = {"LD_PRELOAD": str(BUILD / "tests/doubles/stall.so"), "STALL": str(control)}
    server = start(tiny_model, slow, env=env)
    plan(server, "tiny")
    with contextlib.ExitStack() as stack:
        control.write_text(stalled)
        stack.callback(control.unlink)
        make_model("slow", seed=2).replace(slow)
        body = {"name": "job", "host_bytes": 1, "ttl_seconds": 60}
        held_up = [ask(server, "slow"), server.send("POST", "/leases", body)]
        wait_until(control.with_suffix(".held").exists)

        ask(server, "tiny").read().expect()
        refusal(lease(server, host=51 * GIB))
        server.post("/models/tiny/unload").expect()
        assert "tiny" in [event["name"] for event in events(server, "unloaded")]
        assert not reasons(server)
    assert [answer.read().status for answer in held_up] == [200, 201]
    assert model(server, "slow")["state"] == "ready"


@pytest.mark.unsanitized
@pytest.mark.parametrize("stalled", ["/manifests/", "ids.json"])
def test_a_hung_scan_holds_up_no_known_model(start, tiny_model, tmp_path, stalled):
    """Ollama's clients add a tag to every name, and such a name may mean a model that is new."""
    control, store = tmp_path / "stall", OllamaStore(tmp_path / "store")
    env = {"LD_PRELOAD": str(BUILD / "tests/doubles/stall.so"), "STALL": str(control)}
    server = start(tiny_model, store.path, env=env)
    with contextlib.ExitStack() as stack:
        control.write_text(stalled)
        stack.callback(control.unlink)
        store.add("new:latest", model=tiny_model)
        for name in ("tiny:latest", "tiny", "tiny.gguf"):
            server.post(COMPLETIONS, completion(model=name)).expect()
        wait_until(control.with_suffix(".held").exists)
        held_up = server.send("POST", COMPLETIONS, completion(model="new"))
        refusal(lease(server, host=51 * GIB))
    held_up.read().expect()
    server.add_copy(tiny_model, "tiny:latest")
    wait_until(lambda: server.get("/v1/models/tiny:latest").expect()["id"] == "tiny:latest")


def count_answered(requests):
    return len(select.select([request.connection.sock for request in requests], [], [], 0)[0])


@pytest.fixture
def hang(tmp_path):
    """The environment in which a disk can hang, and a context in which it does for these paths."""
    control = tmp_path / "stall"

    @contextlib.contextmanager
    def hanging(part):
        control.write_text(part)
        try:
            yield lambda: wait_until(control.with_suffix(".held").exists)
        finally:
            control.unlink()

    hanging.env = {"LD_PRELOAD": str(BUILD / "tests/doubles/stall.so"), "STALL": str(control)}
    return hanging


@pytest.mark.unsanitized
@pytest.mark.parametrize("stalled", ["slow.gguf", "/manifests/"])
def test_those_who_wait_for_a_hung_disk_leave_connections_free(start, make_model, hang, stalled):
    tiny, slow = make_model("tiny"), make_model("other")
    server = start(tiny, env=hang.env, max_connections=16)
    store = OllamaStore(server.models_dir / "store")
    ask(server, "tiny").read().expect()
    with hang(stalled) as await_hang:
        server.add_copy(slow, "slow")
        store.add("new:latest", model=slow)
        polls = [server.send("GET", "/v1/models")]
        await_hang()
        polls += [server.send("GET", "/v1/models") for _ in range(11)]
        wait_until(lambda: count_answered(polls) == 3)
        for _ in range(20):
            assert "disk" in server.get("/v1/models").expect(429)["error"]["message"]
        ask(server, "tiny").read().expect()
    assert sorted(poll.read().status for poll in polls) == [200] * 9 + [429] * 3
    assert "slow" in [entry["id"] for entry in server.get("/v1/models").expect()["data"]]


@pytest.mark.unsanitized
def test_a_reload_that_hangs_holds_up_neither_timeouts_nor_the_stop(start, tiny_model, hang):
    server = start(tiny_model, env=hang.env, client_timeout="1s")
    with hang("tiny.gguf") as await_hang:
        server.process.send_signal(signal.SIGHUP)
        await_hang()
        with server.connect() as idle:
            assert idle.recv(1) == b""
        server.stop()


@pytest.mark.unsanitized
def test_a_later_reload_takes_the_place_of_one_that_hangs(start, tiny_model, make_model, hang):
    server = start(tiny_model, env=hang.env)
    with hang("slow.gguf") as await_hang:
        server.add_copy(make_model("other"), "slow")
        first = server.send("POST", "/reload")
        await_hang()
        (server.models_dir / "slow.gguf").unlink()
        server.post("/reload").expect()
        first.read().expect()
    ask(server, "tiny").read().expect()


@pytest.mark.unsanitized
def test_a_request_that_hangs_does_not_hold_up_the_stop(start, tiny_model, hang):
    server = start(env=hang.env, drain_timeout="100ms")
    mine = "/leases/" + lease(server, host=MIB).expect(201)["id"]
    server.send("PUT", mine, {"held_host_bytes": 7}).read().expect()
    with hang("slow.gguf") as await_hang:
        server.add_copy(tiny_model, "slow")
        with contextlib.closing(ask(server, "slow").connection):
            await_hang()
            server.stop()
    server.start()
    assert server.get(mine).expect()["held_host_bytes"] == 7


PRELOAD = "[model slow]\npreload = true\n"


@pytest.mark.unsanitized
def test_a_failed_reload_leaves_the_late_start_its_preloads(start, make_model, hang):
    with hang("slow.gguf") as await_hang:
        server = start(make_model("slow"), env=hang.env, config=PRELOAD)
        await_hang()
        server.config_path.write_text("no such setting = 1\n")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("not reloaded")
    server.wait_for_log("'slow' is ready")


@pytest.mark.unsanitized
def test_a_crowd_at_a_slow_start_waits_and_costs_no_preload(start, make_model, hang):
    """The start's list reaches the second model when the requests for it are at their limit."""
    with hang("/slow") as await_hang:
        server = start(make_model("slow"), make_model("slower"), env=hang.env, config=PRELOAD)
        await_hang()
        crowd = [server.send("GET", "/v1/models/slower") for _ in range(1 + 256 + 1)]
        wait_until(lambda: count_answered(crowd))
        with open(hang.env["STALL"], "a") as control:
            control.write("er")
        server.get("/v1/models/slow").expect()
    assert sorted(each.read().status for each in crowd) == [200] * 257 + [429]
    server.wait_for_log("'slow' is ready")


@pytest.mark.unsanitized
@pytest.mark.parametrize("reloads", [False, True])
def test_a_late_list_of_the_models_unloads_none_that_came_since(start, make_model, hang, reloads):
    slow = make_model("slow")
    if reloads:
        server = start(env=hang.env, config="\n")
        server.post("/reload").expect()  # the start's own list is then done
    with hang("slow.gguf") as await_hang:
        if reloads:
            server.add_copy(slow, "slow")
            server.config_path.write_text(PRELOAD)
            server.process.send_signal(signal.SIGHUP)
        else:
            server = start(slow, env=hang.env, config=PRELOAD)
        await_hang()
        server.add_copy(make_model("other"), "new")
        load(server, "new").expect()
    server.wait_for_log("'slow' is ready")
    assert model(server, "new")["state"] == "ready"


@pytest.mark.unsanitized
def test_a_renewal_waits_for_nobody_elses_write(start, hang):
    server = start(env=hang.env)
    mine = "/leases/" + lease(server, host=MIB).expect(201)["id"]
    with hang("leases.json") as await_hang:
        other = server.send("POST", "/leases", {"name": "other", "host_bytes": MIB})
        await_hang()
        resize = server.send("PUT", mine, {"host_bytes": 2 * MIB})
        wait_until(lambda: server.get(mine).expect()["host_bytes"] == 2 * MIB)
        server.send("PUT", mine, {"host_bytes": 2 * MIB, "held_host_bytes": 1}).read().expect()
        assert count_answered([other, resize]) == 0
    assert [other.read().status, resize.read().status] == [201, 200]
