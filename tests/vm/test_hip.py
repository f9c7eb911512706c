"""The package with the HIP runtime, under its hardened unit, on a made-up gfx1151."""

import shutil

import pytest

from harness import BUILD, run, write_model
from harness.answers import COMPLETIONS, completion
from harness.gpu_double import GpuDouble
from harness.machine import GIB
from vm.guest import PAYLOAD, Guest, prepare_package

TREE = "/var/cache/roomd/gpu"  # the double writes here, which both sandboxes allow
# Emulated, on a busy host, ROCm can compute for minutes without a sign of progress.
SETTINGS = "[roomd]\nload_timeout = 900s\ndecode_timeout = 900s"


def decompress(package, tree):
    """The guest would take minutes over it."""
    run(["dpkg-deb", "--raw-extract", package, tree], timeout=600)
    run(["dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, package], timeout=600)
    shutil.rmtree(tree)


@pytest.fixture
def guest(tmp_path):
    payload = tmp_path / "payload"
    GpuDouble(payload / "gpu", pool=2 * GIB)
    prepare_package(BUILD / "hip", payload)
    decompress(payload / "roomd.deb", tmp_path / "tree")
    shutil.copy(BUILD / "hip/tests/doubles/gpu.so", payload)
    write_model(payload / "tiny.gguf", ascii=True)
    guest = Guest(tmp_path, payload, memory_mib=3072)
    try:
        guest.boot()
        yield guest
        print(guest.run("journalctl --unit roomd --no-pager"))
    finally:
        guest.close()


def test_the_installed_service_serves_on_hip(guest):
    guest.run(f"""
        mkdir -p /run/systemd/system/roomd.service.d
        printf '[Service]\\nEnvironment=LD_PRELOAD={PAYLOAD}/gpu.so GPU_DOUBLE={TREE}\\n' \\
            >/run/systemd/system/roomd.service.d/gpu.conf
        dpkg --force-unsafe-io --unpack {PAYLOAD}/roomd.deb
        systemd-sysusers roomd.conf
        install -D {PAYLOAD}/tiny.gguf /var/lib/roomd/models/tiny.gguf
        mkdir -p /var/cache/roomd
        cp -a {PAYLOAD}/gpu {TREE}
        chown -R roomd: /var/lib/roomd /var/cache/roomd
        echo '{SETTINGS}' >/etc/roomd/roomd.conf
        dpkg --force-confold --configure roomd
    """)
    assert guest.show("ActiveState") == "active"
    device = guest.request("/budget").expect()["device"]
    assert (device["backend"], device["architecture"]) == ("hip", "gfx1151")

    # The long prompt goes through rocBLAS.
    guest.request(COMPLETIONS, completion(prompt="0123456789" * 20)).expect()
    entry = guest.request("/models/tiny/load", {}).expect()
    assert entry["device_layers"] == entry["layers"]
    engine = f"/proc/{entry['pid']}"
    guest.run(f"grep -P 'Seccomp:\\t2' {engine}/status; grep -P 'NoNewPrivs:\\t1' {engine}/status")
    guest.run(f"grep /usr/libexec/roomd/runtime/.*/libamdhip64 {engine}/maps")
