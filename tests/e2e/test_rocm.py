"""The HSA and HIP layer, against the installed libraries and against doubles."""

import os
import re

import pytest

from harness import run, with_runtime
from harness.machine import GIB
from harness.rocm import install_rocm_doubles


def query(*words, env):
    return run(with_runtime("tests/tools/worker/rocm_query", *words), env=env).stdout.splitlines()


def test_the_real_libraries_load_and_answer():
    env = {
        "ASAN_OPTIONS": "detect_leaks=0",  # ROCm never frees what it allocates at start-up
        "GLIBC_TUNABLES": "glibc.rtld.execstack=2",  # old HIP builds ask for an executable stack
    }
    *report, available = query("report", "0000:ff:1f.7", env=env)
    text = "\n".join(report)
    assert re.search(r"^hip: runtime \d+\.\d+$", text, re.M) or "finds no usable device" in text
    assert "not installed" not in text and "cannot load" not in text
    assert available == "-1"
    if not os.path.exists("/dev/kfd"):
        assert "hsa: HSA cannot start (status 0x1008): /dev/kfd: No such file" in text
        assert "hip: HIP finds no usable device (hipError" in text


def test_gpus_are_listed_without_the_cpu_and_npu(tmp_path):
    assert query("report", "device", env=install_rocm_doubles(tmp_path)) == [
        "hsa: 0001:03:00.0 gfx1100 (Card), pool 16.00 GiB, available 15.00 GiB",
        "hsa: 0000:c5:00.0 gfx1151 APU (Radeon 8060S), pool 120.00 GiB, available 100.00 GiB",
        "hip: runtime 7.2",
        "hip: 0000:c5:00.0 device 0 (Radeon 8060S), total 62.00 GiB, free 120.00 GiB",
        "hip: 0001:03:00.0 device 1 (Card), total 16.00 GiB, free 15.00 GiB",
        "0",
    ]


def test_available_bytes_are_fresh_and_bound_by_address(tmp_path):
    addresses = ["0000:c5:00.0", "0000:c5:00.0", "0000:03:00.0", "0000:c6:00.1", ""]
    found = query(*addresses, env=install_rocm_doubles(tmp_path))
    assert list(map(int, found)) == [100 * GIB, 100 * GIB - 1, -1, -1, -1]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("hsa-init-fails", "hsa: HSA cannot start (status 0x1008)"),
        ("no-gpu", "hsa: HSA lists no GPU agent"),
        ("no-gpu", "hip: HIP finds no usable device (hipErrorNoDevice)"),
        ("old-runtime", "gfx1151 (Radeon 8060S), pool 120.00 GiB, available unknown"),
        ("info-fails", "device 0 (Radeon 8060S), total unknown, free unknown"),
    ],
)
def test_failures_are_explained_and_cleared(tmp_path, script, expected):
    assert expected in "\n".join(query("report", env=install_rocm_doubles(tmp_path, script)))


def test_a_runtime_that_is_already_loaded_is_reused(tmp_path):
    install_rocm_doubles(tmp_path, hip="libamdhip64.so.9")
    libraries = sorted((tmp_path / "lib").iterdir())
    report = query(*libraries, "report", env={"ROCM_PATH": ""})
    assert "hip: runtime 7.2" in report
    assert "gfx1151" in report[1]


def test_a_broken_installation_is_named_and_not_replaced(tmp_path):
    env = install_rocm_doubles(tmp_path)
    hip, hsa = sorted((tmp_path / "lib").iterdir())
    hip.replace(hsa)
    hip.write_text("not a library")
    hsa_line, hip_line = query("report", env=env)
    assert hsa_line == "hsa: libhsa-runtime64.so has no function hsa_init"
    assert hip_line.startswith("hip: cannot load libamdhip64.so.7: ")
