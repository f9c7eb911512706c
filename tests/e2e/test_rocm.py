"""The HSA and HIP layer, against doubles of their libraries."""

import pytest

from harness import run, with_runtime
from harness.machine import GIB
from harness.rocm import install_rocm_doubles


def query(*words, env):
    return run(with_runtime("tests/tools/worker/rocm_query", *words), env=env).stdout.splitlines()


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
    env = install_rocm_doubles(tmp_path, hip="libamdhip64.so.9")
    libraries = sorted((tmp_path / "lib").iterdir())
    report = query(*libraries, "report", env=env | {"ROCM_PATH": ""})
    assert "hip: runtime 7.2" in report
    assert "gfx1151" in report[1]


def test_the_backends_own_libraries_win_over_any_other_rocm(tmp_path):
    env = install_rocm_doubles(tmp_path / "own")
    linked = ["-Wl,--no-as-needed", *(tmp_path / "own/lib").iterdir()]
    run(["cc", "-shared", "-o", tmp_path / "own/libggml-hip.so", *linked])
    other = tmp_path / "other/lib"
    other.mkdir(parents=True)
    for name in ("libamdhip64.so.7", "libhsa-runtime64.so.1"):
        (other / name).write_text("not a library")
    env["ROCM_PATH"] = str(other.parent)
    assert "hip: runtime 7.2" in query("report", env=env)
    assert query("0000:c5:00.0", env=env) == [str(100 * GIB)]


def test_a_broken_installation_is_named_and_not_replaced(tmp_path):
    env = install_rocm_doubles(tmp_path)
    hip, hsa = sorted((tmp_path / "lib").iterdir())
    hip.replace(hsa)
    hip.write_text("not a library")
    hsa_line, hip_line = query("report", env=env)
    assert hsa_line == "hsa: libhsa-runtime64.so has no function hsa_init"
    assert hip_line.startswith("hip: cannot load libamdhip64.so.7: ")
