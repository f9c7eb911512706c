"""Wherever the GPU runs out of memory, the answer is the 503; and nothing else is."""

import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Roomd, wait_until
from harness.gpu_double import GpuDouble
from harness.machine import MIB
from harness.room import ask, budget, events, load, model, refusal

WIDE_PROMPT = "0123456789" * 8
BACKENDS = ["hip", "vulkan"]
SWEEP_SERVERS = 3  # RADV sleeps for a second on each refused submission


def answer(server, name="moe"):
    return ask(server, name, prompt=WIDE_PROMPT).read()


def last_failure(server):
    return events(server, "failed")[-1]["message"]


def wait_for_hsa(server):
    """The process that reads HSA's figures takes some memory when it starts."""
    if budget(server)["device"]["backend"] == "hip":
        wait_until(lambda: budget(server)["terms"]["gtt"]["runtime_free_bytes"], "HSA's view")


def sweep(folder, path, backend, control, points):
    """Runs out at each of a first request's allocations. Returns the stage that each one hit."""
    host = GpuDouble(folder / "root")
    copy = folder / path.name
    copy.write_bytes(path.read_bytes())
    settings = {"backend": backend, "probe_root": host, "context": 512, "max_wait": 0}
    stages = []
    with Roomd(
        folder, copy, env=host.env, engine_program=host.engine_with_radv(), **settings
    ) as server:
        wait_for_hsa(server)
        for point in points:
            copy.touch()  # so that it is planned again
            logged, refused = len(server.log), host.allocations + point
            host.control(**{control: refused})
            response = answer(server)
            if host.allocations < refused:
                response.expect()
                return stages
            log = server.log[logged:]
            assert response.status == 503, f"allocation {point}: {response.text}\n{log}"
            error = refusal(response)
            assert error["bound_by"] == "allocator", log
            assert error["over_budget_bytes"] <= error["required_bytes"], log
            stages.append("answer" if "is ready" in log else "load" if "loading" in log else "plan")

            host.control(**{control: 0})
            host.others_hold(0)  # what fill_at took
            response = answer(server)
            assert response.status == 200, f"after allocation {point}: {response.text}\n{log}"
            server.post("/models/moe/unload").expect()


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("backend", "control", "stride"),
    [
        ("vulkan", "refuse_from", 1),  # no counter shows these
        ("hip", "refuse_from", 1),
        ("hip", "fill_at", 3),  # these they do
        ("vulkan", "fill_at", 17),
    ],
)
def test_every_point_of_refusal_gives_no_room(tmp_path, moe_model, backend, control, stride):
    def share(index):
        points = itertools.count(1 + index * stride, SWEEP_SERVERS * stride)
        return sweep(tmp_path / str(index), moe_model, backend, control, points)

    with ThreadPoolExecutor(SWEEP_SERVERS) as pool:
        stages = sum(pool.map(share, range(SWEEP_SERVERS)), [])
    print({stage: stages.count(stage) for stage in stages})
    assert set(stages) == {"plan", "load", "answer"}


def test_refusals_in_a_row_pause_loads_for_as_long_as_retry_after_says(on_hip, host, moe_model):
    server = on_hip(moe_model)
    wait_for_hsa(server)
    host.control(refuse_from=host.allocations + 3)

    def refused_until(failures):
        response = answer(server)
        assert refusal(response)["bound_by"] == "allocator"
        return len(events(server, "failed")) >= failures and response

    pause_s = int(wait_until(lambda: refused_until(3), "a third try").headers["Retry-After"])
    assert pause_s == 10
    host.control(refuse_from=0)
    time.sleep(pause_s)  # as a client does
    answer(server).expect()


@pytest.mark.parametrize("planned", [False, True], ids=["dry-run", "load"])
@pytest.mark.parametrize("limit", [50 * MIB, 155 * MIB])
def test_no_room_for_the_runtime_s_own_scratch(on_hip, host, moe_model, limit, planned):
    server = on_hip(moe_model)
    wait_for_hsa(server)
    if planned:
        server.get("/models/moe/plan").expect()
    host.control(refuse_above=limit)
    assert refusal(answer(server))["bound_by"] == "allocator"


def test_a_pool_that_fills_after_the_load_leaves_no_room_for_code(on_hip, host, moe_model):
    server = on_hip(moe_model, pinned=True)
    load(server, "moe").expect()
    host.others_hold(host.gpu.gtt_total - host.held())
    assert refusal(answer(server))["bound_by"] == "allocator"


def test_a_refused_submission_in_mid_stream_is_an_error_event(on_vulkan, host, moe_model):
    server = on_vulkan(moe_model)
    stream = iter(ask(server, "moe", max_tokens=500, ignore_eos=True, stream=True))
    assert next(stream).json["choices"]
    host.control(refuse_from=1)
    assert stream.chunks()[-1]["error"]["code"] == "no_room"


def crash_in_an_answer(server, sent, before):
    pid = load(server, "moe").expect()["pid"]
    request = ask(server, "moe", max_tokens=480)
    wait_until(lambda: model(server, "moe")["requests"], "the request to be granted")
    # One that has not begun would be tried again. It has, once a later one is under way.
    with ask(server, "moe", max_tokens=4, stream=True) as later:
        later.chunks()
    os.kill(pid, signal.SIGSTOP)
    before()
    os.kill(pid, sent)
    os.kill(pid, signal.SIGCONT)
    return request.read()


@pytest.mark.parametrize("sent", [signal.SIGSEGV, signal.SIGABRT])
def test_a_silent_crash_with_a_full_pool_is_no_room(on_hip, host, moe_model, sent):
    server = on_hip(moe_model)

    def fill():
        host.others_hold(host.gpu.gtt_total - host.held() - 200 * MIB)

    refusal(crash_in_an_answer(server, sent, fill))
    assert last_failure(server).endswith(f"{sent.name}: the GPU's memory was full when it crashed")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("sent", [signal.SIGSEGV, signal.SIGABRT])
def test_a_crash_with_room_is_a_failed_engine(request, moe_model, backend, sent):
    server = request.getfixturevalue(f"on_{backend}")(moe_model)
    error = crash_in_an_answer(server, sent, lambda: None).expect(502)["error"]
    assert error["code"] == "engine_failed" and f"died of {sent.name}" in error["message"]
    answer(server).expect()


@pytest.mark.parametrize("loaded", [False, True], ids=["load", "answer"])
def test_a_lost_device_is_neither_a_bad_file_nor_no_room(on_vulkan, host, moe_model, loaded):
    server = on_vulkan(moe_model)
    if loaded:
        load(server, "moe").expect()
    host.control(gpu_was_reset=1)
    message = answer(server).expect(502)["error"]["message"]
    assert "damaged" not in message and "amdgpu.lockup_timeout" in message


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_damaged_file_is_still_named(request, moe_model, tmp_path, backend):
    damaged = tmp_path / "damaged.gguf"
    damaged.write_bytes(moe_model.read_bytes().replace(b"blk.1.attn_q.", b"blk.1.attn_?."))
    server = request.getfixturevalue(f"on_{backend}")(damaged)
    error = answer(server, "damaged").expect(422)["error"]
    assert "damaged.gguf" in error["message"] and "attn_q" in error["message"]
