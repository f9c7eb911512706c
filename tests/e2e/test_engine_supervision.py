"""The client's deadlines, verdicts and choice of backend, against an engine that is scripted."""

import pytest

from harness.driver import SCRIPTED, Driver

WORKS = "hello;device;working"


def scripted(script, **settings):
    return Driver(program=SCRIPTED, env={"SCRIPT_cpu": script}, **settings)


@pytest.mark.parametrize(
    ("script", "fault", "words"),
    [
        ("hello=0.0.1 protocol 0", "engine", "restart roomd"),
        ("working", "engine", "malformed"),
        ("hello;ready", "engine", "out of turn"),
        ("print=libfoo.so: cannot open shared object file;exit", "engine", "status 3: libfoo.so"),
        ("hello;print=ROCm error: out of memory;abort", "no_room", "SIGABRT: ROCm error"),
        ("hello;print=info: general.name = out of memory;abort", "engine", "SIGABRT"),
        ("hello;reading;print=GGML_ASSERT(n_head > 0) failed;abort", "bad_file", "none.gguf"),
        ("hello;reading;print=failed to allocate 900000.00 MB;abort", "bad_file", "none.gguf"),
        ("hello;reading;print=failed to allocate 9.00 MB;abort", "no_room", "9.00 MB"),
    ],
)
def test_each_death_gets_its_verdict(script, fault, words):
    with scripted(script) as engine:
        failure = engine.failure()
    assert (failure["fault"], failure["killed"]) == (fault, False)
    assert words in failure["message"]


@pytest.mark.parametrize("script", ["hello", "hello;spin"])
def test_a_load_that_stalls_or_spins_is_killed(script):
    with scripted(script, load_timeout_ms=100) as engine:
        failure = engine.failure()
    assert (failure["fault"], failure["killed"]) == ("timeout", False)


def test_an_engine_that_ignores_stop_is_killed_without_a_failure():
    with scripted("hello;ready", load_context=512, stop_timeout_ms=50) as engine:
        engine.expect("ready")
        engine.send("stop").expect("exited")


def test_a_program_that_cannot_start_is_reported(tmp_path):
    with Driver(program=tmp_path) as engine:
        assert "cannot start roomd-engine" in engine.failure()["message"]


def test_an_installed_engine_is_found(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/roomd").touch()
    folder = tmp_path / "libexec/roomd"
    folder.mkdir(parents=True)
    (folder / "roomd-engine").write_text(f'#!/bin/sh\nSCRIPT_cpu="hello;ready" exec "{SCRIPTED}"\n')
    (folder / "roomd-engine").chmod(0o755)
    with Driver(beside=tmp_path / "bin/roomd", load_context=512, stop_timeout_ms=0) as engine:
        engine.expect("ready")


def prober(bus, scripts, **settings):
    env = {f"SCRIPT_{name}": script for name, script in ({"cpu": WORKS} | scripts).items()}
    return Driver(program=SCRIPTED, env=env, probe=bus, **{"backend": "auto"} | settings)


def probe(bus, scripts, **settings):
    with prober(bus, scripts, **settings) as driver:
        return driver.expect("probed")


@pytest.mark.parametrize(
    ("scripts", "backend", "words"),
    [
        ({"hip": WORKS, "cuda": WORKS, "vulkan": WORKS}, "hip", "computed correctly"),
        ({"hip": "hello;device;abort", "cuda": WORKS, "vulkan": WORKS}, "cuda", "SIGABRT"),
        (
            {
                "hip": "hello;device;print=ROCm error: invalid device function;abort",
                "vulkan": WORKS,
            },
            "vulkan",
            "not hip: the runtime's backend has no gfx1151 code",
        ),
        ({"vulkan": "hello;device=llvmpipe (LLVM 19);working"}, "cpu", "is not a GPU"),
    ],
)
def test_auto_takes_the_first_backend_that_computes(tmp_path, scripts, backend, words):
    device = probe(tmp_path, scripts)
    assert device["backend"] == backend
    assert words in device["reason"]


def test_a_hanging_backend_rules_out_only_itself(tmp_path):
    device = probe(tmp_path, {"hip": "hello;device", "vulkan": WORKS}, trial_timeout_ms=2000)
    assert device["backend"] == "vulkan"
    assert "hung" in device["reason"]


def test_a_slow_trial_that_advances_is_no_hang(tmp_path):
    device = probe(tmp_path, {"hip": f"crawl=300;{WORKS}", "vulkan": WORKS}, trial_timeout_ms=2000)
    assert device["backend"] == "hip"


@pytest.mark.parametrize(
    ("said", "backend"), [("ROCm error: out of memory", "hip"), ("std::bad_alloc", "vulkan")]
)
def test_only_a_full_gpu_puts_a_trial_off(tmp_path, said, backend):
    device = probe(tmp_path, {"hip": f"hello;print={said};abort", "vulkan": WORKS})
    assert (device["backend"], "put off" in device["reason"]) == (backend, backend == "hip")


def test_a_named_backend_never_falls_back(tmp_path):
    assert "backend = hip" in probe(tmp_path, {"vulkan": WORKS}, backend="hip")["message"]
    assert "names no GPU" in probe(tmp_path, {}, pci="0000:01:00.0")["message"]


@pytest.mark.parametrize(
    ("ids", "is_gpu"),
    [
        ((0x038000, 0x1002, 0x1586), True),
        ((0x030200, 0x10DE, 0x2330), True),
        ((0x040300, 0x1002, 0x1640), False),  # the GPU's audio
        ((0x030000, 0x1A03, 0x2000), False),  # ASPEED's BMC
        ((0x030000, 0x1002, 0x515E), False),  # ATI's
        ((0x030000, 0x1234, 0x1111), False),  # QEMU
    ],
)
def test_a_gpu_that_no_backend_can_use_is_an_error(tmp_path, ids, is_gpu):
    (tmp_path / "0000:c5:00.0").mkdir()
    for name, value in zip(("class", "vendor", "device"), ids, strict=True):
        (tmp_path / "0000:c5:00.0" / name).write_text(f"{value:#x}\n")
    result = probe(tmp_path, {})
    if is_gpu:
        assert "0000:c5:00.0" in result["message"]
        assert "backend = cpu" in result["message"]
    else:
        assert result["backend"] == "cpu"


def test_the_memory_monitor_gives_a_fresh_figure_each_time(tmp_path):
    script = tmp_path / "engine"
    script.write_text(
        f'#!/bin/sh\n[ -e "$0.tried" ] && export SCRIPT_hip="hello;gpu_memory"\n'
        f': >"$0.tried"\nexec "{SCRIPTED}"\n'
    )
    script.chmod(0o755)
    with Driver(
        program=script, env={"SCRIPT_hip": WORKS}, probe=tmp_path, backend="hip"
    ) as monitor:
        monitor.expect("probed")

        def read():
            reading = monitor.send("read").expect("gpu_memory")
            return reading if reading["free_bytes"] >= 0 else None

        # The scripted monitor gives its pid as the total, and counts its answers as free bytes.
        first = read()
        assert read()["free_bytes"] == first["free_bytes"] + 1
