"""One guest for all the tests of the service, with the package installed."""

import json
import shutil

import pytest

from harness import BUILD, DEPS, REAL_MODEL, write_model
from harness.greed import WIDE, greedy_requests
from vm.guest import PAYLOAD, Guest, prepare_package

SETTINGS = """
[roomd]
host_reserve = 16MiB
context = 512
[model wide]
pooling = mean
[model big]
context = 16384
"""


@pytest.fixture(scope="session")
def booted(tmp_path_factory):
    payload = tmp_path_factory.mktemp("payload")
    prepare_package(BUILD, payload)
    shutil.copy(REAL_MODEL, payload / "big.gguf")
    write_model(payload / "tiny.gguf", ascii=True)
    write_model(payload / "wide.gguf", **WIDE)
    for index, (_, body) in enumerate(greedy_requests()):
        (payload / f"greedy{index}.json").write_text(json.dumps(body))
    # llama-server's launcher looks for the runtime relative to itself.
    shutil.copytree(DEPS / "runtime", payload / "deps/runtime", symlinks=True)
    (payload / "build").mkdir()
    for name in ("with-runtime", "llama-server"):
        shutil.copy(BUILD / name, payload / "build")

    guest = Guest(tmp_path_factory.mktemp("guest"), payload)
    try:
        guest.boot()
        guest.run(f"dpkg --install {PAYLOAD}/roomd.deb; cp {PAYLOAD}/*.gguf /var/lib/roomd/models")
        yield guest
    finally:
        guest.close()


@pytest.fixture
def guest(booted):
    """The service has just started, with nothing left over from another test."""
    booted.run(f"""
        systemctl stop roomd.socket roomd.service
        rm -rf /run/systemd/system/roomd.service.d
        echo '{SETTINGS}' >/etc/roomd/roomd.conf
        systemctl daemon-reload; systemctl reset-failed; systemctl start roomd
    """)
    yield booted
    if booted.process.poll() is None:
        print(booted.run("journalctl --lines 40 --no-pager"))
