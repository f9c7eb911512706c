"""The runtime that set-up gets: `make run` picks it, and an installed copy has all of it."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import BUILD, DEPS, ROOT, run, wait_until, with_runtime
from harness.answers import COMPLETIONS, completion
from test_first_run import MakeRun

RUNTIME = (DEPS / "hip/root").resolve()


def mapped(pids):
    text = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in pids)
    return {Path(name) for name in re.findall(r" (/.*)$", text, re.MULTILINE)}


def test_make_run_serves_the_starter_model_on_hip(host, tmp_path):
    flags = f"ARGS=--listen 127.0.0.1:0 --state-dir {tmp_path} --threads 1 --threads-batch 1"
    command = ["make", "run", "HIP=auto", f"BUILD={os.path.relpath(BUILD, ROOT)}", flags]
    # Otherwise make would rebuild the other tests' programs against another runtime.
    assert run(["scripts/get-hip", "--root"], cwd=ROOT, env=host.env | {"HIP": "auto"}).stdout
    with MakeRun(tmp_path / "run") as server:
        preloaded = ["env", *(f"{name}={value}" for name, value in host.env.items())]
        server.spawn([*preloaded, *command], cwd=ROOT)
        answer = json.loads(run(["sh", "-c", server.curl[0].replace("256}", "4}")]).stdout)
        assert answer["choices"][0]["message"]["content"]
        address = re.search(r"http://[\d.:]+", server.curl[0])[0]
        assert json.loads(run(["curl", f"{address}/budget"]).stdout)["device"]["backend"] == "hip"
        os.killpg(server.pid, signal.SIGINT)
        wait_until(lambda: not server.children(), "Ctrl-C to end everything")


@pytest.mark.timeout(1800)
def test_a_fresh_clone_answers_on_the_made_up_gpu(tmp_path, tiny_model):
    """It is lent the HIP runtime, which takes long to get, and must fetch no other."""
    clone = tmp_path / "clone"
    run(["git", "clone", ROOT.as_uri(), clone])
    (clone / "deps").mkdir()
    for name in ("hip", "rocm-headers"):
        (clone / "deps" / name).symlink_to((DEPS / name).resolve())
    (clone / "models").mkdir()
    shutil.copy(tiny_model, clone / "models")
    inherited = ("MAKEFLAGS", "DEPS", "MODELS_DIR", "BUILD", "ROOMD_BUILD", "HIP")
    command = ["env", *(f"--unset={name}" for name in inherited), "tests/doubles/with_gpu.py"]
    flags = f"ARGS=--listen 127.0.0.1:0 --state-dir {tmp_path} --threads 1 --threads-batch 1"
    command += ["--root", tmp_path / "gpu", "make", "run", "CFLAGS=-O0", flags]
    with MakeRun(tmp_path / "run") as server:
        server.spawn(command, cwd=clone, timeout_s=1500)
        assert json.loads(run(["sh", "-c", server.curl[0].replace("256}", "4}")]).stdout)["choices"]
        assert "models run on hip" in server.log
        os.killpg(server.pid, signal.SIGINT)
        wait_until(lambda: not server.children(), "Ctrl-C to end everything")
    assert not (clone / "deps/runtime").exists()


def test_the_engine_takes_a_backend_that_was_added_to_its_runtime(on_hip, tiny_model, tmp_path):
    (backend,) = RUNTIME.glob("usr/lib/*/ggml/backends*/libggml-hip.so")
    for other in backend.parent.glob("libggml-cpu*"):
        (tmp_path / other.name).symlink_to(other)
    env = {"ROOMD_BACKEND_DIR": str(tmp_path), "GGML_BACKEND_PATH": str(backend)}
    on_hip(tiny_model, env=env).post(COMPLETIONS, completion()).expect()


def test_every_process_has_only_the_backends_hip_and_hsa(on_hip, tiny_model, tmp_path):
    other = tmp_path / "rocm/lib"
    other.mkdir(parents=True)
    for name in ("libamdhip64.so.7", "libhsa-runtime64.so.1"):
        shutil.copy(next(RUNTIME.glob(f"usr/lib/*/{name}")), other)
    server = on_hip(tiny_model, env={"ROCM_PATH": str(other.parent)})
    server.post(COMPLETIONS, completion()).expect()
    rocm = [path for path in mapped(server.children()) if re.match("lib(amdhip|hsa)", path.name)]
    assert [path.is_relative_to(RUNTIME) for path in rocm] == [True, True]


@pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="this machine has the driver")
def test_without_the_driver_the_real_libraries_say_so():
    report = run(with_runtime("tests/tools/worker/rocm_query", "report")).stdout
    assert "hsa: HSA cannot start (status 0x1008): /dev/kfd: No such file" in report
    assert "hip: HIP finds no usable device (hipError" in report


def test_an_installed_copy_is_whole(on_hip, make_model, tmp_path):
    variables = [f"BUILD={BUILD}", f"DESTDIR={tmp_path}", "PREFIX=/usr", "HIP=yes"]
    run(["make", "--old-file=all", "install", *variables], cwd=ROOT)
    bundle = tmp_path / "usr/libexec/roomd/runtime"

    # A long prompt on F16 weights goes through rocBLAS, which then reads its kernels.
    server = on_hip(make_model("tiny", ascii=True), program=tmp_path / "usr/bin/roomd")
    server.post(COMPLETIONS, completion(prompt="0123456789" * 20)).expect()
    libraries = {path for path in mapped(server.children()) if ".so" in path.name}
    outside = {path.name for path in libraries if not path.is_relative_to(bundle)}
    assert not {name for name in outside if re.search("amd|hip|hsa|roc|ggml|llama|LLVM", name)}
    assert list(bundle.glob("usr/lib/*/rocblas/**/*gfx1151*"))

    for copyright in bundle.glob("usr/share/doc/*/copyright"):
        for cited in re.findall(rb"usr/share/common-licenses/[\w.-]*\w", copyright.read_bytes()):
            assert (bundle / cited.decode()).read_text(), copyright

    shipped = {"/" + str(path.relative_to(bundle)) for path in bundle.rglob("*.so*")}
    assert {"libggml-vulkan.so", "libvulkan_radeon.so"} < {Path(name).name for name in shipped}
    for listing in RUNTIME.glob("var/lib/dpkg/info/*.list"):
        if owned := shipped.intersection(listing.read_text().splitlines()):
            assert (bundle / "usr/share/doc" / listing.stem / "copyright").read_text()
            shipped -= owned
    # Set-up makes these two: the first from libggml's source, and the second is an empty stand-in.
    assert {Path(name).name.split(".")[0] for name in shipped} <= {"libggml-hip", "librocsolver"}
