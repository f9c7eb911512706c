"""HIP installations that must not be served on: `auto` falls back, and the cause is told."""

import pytest

from harness import BUILD, run, wait_until
from harness.gpu_double import RUNTIME, GpuDouble
from harness.machine import MIB
from harness.room import ask, budget, refusal


def without_rocblas_code(host, folder):
    return {"ROCBLAS_TENSILE_LIBPATH": str(folder)}


def without_gfx1151_code(host, folder):
    (backend,) = RUNTIME.glob("lib/*/ggml/backends*/libggml-hip.so")
    for other in set(backend.parent.iterdir()) - {backend}:
        (folder / other.name).symlink_to(other)
    (folder / backend.name).write_bytes(backend.read_bytes().replace(b"gfx1151", b"gfx1100"))
    return {"ROOMD_BACKEND_DIR": str(folder)}


def mixing_up_answers(host, folder):
    host.control(reads_host_buffers=1)
    return {}


@pytest.fixture(
    params=[
        (without_rocblas_code, "rocBLAS cannot read its gfx1151 kernels"),
        (without_gfx1151_code, "the runtime's backend has no gfx1151 code"),
        (mixing_up_answers, "another's answer: update llama.cpp"),
    ],
    ids=lambda case: case[0].__name__,
)
def flawed(request, host, tmp_path):
    """The environment of such an installation, and words that name its flaw."""
    install, cause = request.param
    (tmp_path / "flawed").mkdir()
    return install(host, tmp_path / "flawed"), cause


def start_by_hand(host, tmp_path, env, *flags):
    """With no Vulkan driver. Returns what roomd says as it gives up."""
    words = [BUILD / "roomd", "--listen", "127.0.0.1:0", "--probe-root", host, *flags]
    words += ["--models", tmp_path, "--state-dir", tmp_path / "state"]
    result = run(words, check=False, env=host.env | env | {"VK_DRIVER_FILES": "/dev/null"})
    assert result.returncode == 69, result.stderr
    return result.stderr


def test_auto_falls_back_to_vulkan(flawed, on_vulkan, tiny_model):
    env, cause = flawed
    server = on_vulkan(tiny_model, backend="auto", env=env)
    device = budget(server)["device"]
    assert device["backend"] == "vulkan" and cause in device["reason"]
    ask(server, "tiny").read().expect()


def test_without_vulkan_the_cause_comes_before_any_advice(flawed, host, tmp_path):
    env, cause = flawed
    said = start_by_hand(host, tmp_path, env)
    assert f"no backend can use the AMD GPU at {host.gpu.pci}: not hip: " in said
    assert said.index(cause) < said.index("make hip")
    assert "Give this user access" not in said


def test_asking_for_it_by_name_does_not_get_it(flawed, host, tmp_path):
    env, cause = flawed
    said = start_by_hand(host, tmp_path, env, "--backend", "hip")
    assert "backend = hip cannot be used" in said and cause in said


def test_a_gpu_that_cannot_be_opened_asks_for_access(host, tmp_path):
    (host.root / "dev/kfd").unlink()
    assert "Give this user access to /dev/kfd" in start_by_hand(host, tmp_path, {})


def fill(host, free=0):
    host.others_hold(host.gpu.gtt_total - free)


@pytest.mark.parametrize(("free", "backend"), [(0, "auto"), (30 * MIB, "auto"), (0, "hip")])
def test_a_pool_that_is_full_at_start_costs_no_hip(on_vulkan, host, tiny_model, free, backend):
    fill(host, free)
    server = on_vulkan(tiny_model, backend=backend)
    device = budget(server)["device"]
    assert (device["backend"], device["architecture"]) == ("hip", "gfx1151")
    assert "memory was full" in device["reason"] and "no gfx1151 code" not in device["reason"]
    assert refusal(ask(server, "tiny").read())["retryable"]

    host.others_hold(0)
    ask(server, "tiny").read().expect()
    server.wait_for_log("models run on hip .*: (it computed correctly|the backend setting asks)")
    ask(server, "tiny").read().expect()
    assert server.log.count("listening on") == 1


def test_a_flaw_that_a_full_pool_hid_still_leads_to_vulkan(flawed, on_vulkan, host, tiny_model):
    env, cause = flawed
    fill(host)
    server = on_vulkan(tiny_model, backend="auto", env=env)
    host.others_hold(0)
    wait_until(lambda: server.log.count("listening on") == 2, "the move")
    device = budget(server)["device"]
    assert device["backend"] == "vulkan" and cause in device["reason"]
    ask(server, "tiny").read().expect()


def test_a_trial_that_is_refused_unseen_is_repeated(on_hip, host, tiny_model):
    host.control(refuse_from=14)
    server = on_hip(tiny_model)
    server.wait_for_log("refused memory again")
    host.control(refuse_from=0)
    server.wait_for_log("the backend setting asks for it")
    ask(server, "tiny").read().expect()


def test_no_engine_runs_on_a_build_that_mixes_up_answers(on_hip, host, tiny_model):
    server = on_hip(tiny_model)
    host.control(reads_host_buffers=1)
    assert "another's answer" in ask(server, "tiny").read().expect(502)["error"]["message"]


def test_an_old_kernel_that_has_the_fix_keeps_hip(roomd, tiny_model, tmp_path):
    host = GpuDouble(tmp_path / "oem", kernel="6.14.0-1018-oem", kfd_minor=18)
    server = roomd(tiny_model, env=host.env, backend="auto", probe_root=host)
    device = budget(server)["device"]
    assert device["backend"] == "hip" and "unsafe" not in device["reason"]
