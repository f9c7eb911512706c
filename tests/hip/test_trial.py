"""HIP installations that must not be served on: `auto` falls back, and the cause is told."""

import pytest

from harness import BUILD, run
from harness.gpu_double import RUNTIME
from harness.room import ask, budget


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
        (without_rocblas_code, "rocBLAS"),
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


def test_a_full_pool_is_not_taken_for_missing_code(host, tmp_path):
    host.control(refuse_from=14)
    said = start_by_hand(host, tmp_path, {}, "--backend", "hip")
    assert "refused to give more memory" in said and "no gfx1151 code" not in said
