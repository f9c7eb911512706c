"""The end-to-end fixtures, and a made-up Strix Halo to start servers on."""

import pytest

from e2e.conftest import *  # noqa: F403
from harness.gpu_double import GpuDouble
from harness.machine import GIB


@pytest.fixture
def host(tmp_path):
    return GpuDouble(tmp_path / "root", pool=8 * GIB)


@pytest.fixture
def on_hip(roomd, host):
    """As `roomd`, on the made-up GPU and its counters."""

    def start(*files, env=None, **settings):
        defaults = {"backend": "hip", "probe_root": host, "context": 512}
        return roomd(*files, env=host.env | (env or {}), **defaults | settings)

    return start


@pytest.fixture
def on_vulkan(on_hip, host):
    """The same, where Mesa's Vulkan driver finds the GPU too. It computes nothing."""
    defaults = {"backend": "vulkan", "engine_program": host.engine_with_radv()}
    return lambda *files, **settings: on_hip(*files, **defaults | settings)


@pytest.fixture(scope="session")
def moe_model(make_model):
    """The id is "moe": a quantised hybrid with experts, like most that a Strix Halo runs."""
    return make_model("moe", kind="hybrid", experts=8, quantized=True, width=256, ascii=True)
