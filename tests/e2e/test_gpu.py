"""On a real GPU, through whichever backend `auto` chooses."""

import pytest

from harness import BUILD, run
from harness.machine import GIB, Machine
from harness.room import ask, budget, events, load, plan, refusal

pytestmark = pytest.mark.hardware


@pytest.fixture(scope="module")
def device(module_roomd):
    device = budget(module_roomd(backend="auto"))["device"]
    if device["backend"] == "cpu":
        pytest.skip("there is no GPU")
    print(run([BUILD / "roomd-engine", "--probe"]).stdout)
    return device


@pytest.mark.parametrize("kind", ["dense", "swa", "hybrid", "recurrent"])
def test_every_layer_is_on_the_device(device, roomd, make_model, kind):
    path = make_model("m", kind=kind, ascii=True)
    gpu, cpu = roomd(path, backend="auto"), roomd(path)
    entry = load(gpu, "m").expect()
    assert entry["device_layers"] == entry["layers"] > 0
    assert entry["backend"] == device["backend"] and entry["device_bytes"] > 0

    def likeliest(server):
        body = ask(server, "m", prompt="abc abd", max_tokens=1, temperature=0, logprobs=1)
        return body.read().expect()["choices"][0]["logprobs"]["token_logprobs"][0]

    assert likeliest(gpu) == pytest.approx(likeliest(cpu), abs=0.1)


def test_a_refused_device_allocation_is_the_503(device, roomd, make_model, tiny_model, tmp_path):
    if device["backend"] == "hip":
        pytest.skip("the HIP runtime's own figure refuses this load before it is tried")
    # Counters that promise far more than the device has, so that the load is really tried.
    machine = Machine(tmp_path / "root", total=4096 * GIB, available=4096 * GIB)
    machine.add_discrete_gpu(device["pci"], vram_total=4096 * GIB)
    server = roomd(
        make_model("huge", shape="0.6b"),
        tiny_model,
        config="[model huge]\ncontext = 131072\nparallel = 32\nkv_layout = split\n",
        backend="auto",
        probe_root=machine,
    )
    kv_bytes = plan(server, "huge")["breakdown"]["kv"]["device_bytes"]

    error = refusal(ask(server, "huge", stream=True).read())

    print(error["message"], events(server, "failed")[0]["message"], sep="\n")
    assert error["bound_by"] == "allocator" and error["over_budget_bytes"] <= kv_bytes * 1.01
    assert refusal(load(server, "huge"))["bound_by"] == "allocator"
    assert len(events(server, "failed")) == 1
    ask(server, "tiny").read().expect()
