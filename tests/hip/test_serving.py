"""Discovery, answers and accounting on HIP."""

import json

import pytest

from harness import BUILD, run, wait_until
from harness.machine import GIB, MIB
from harness.room import ask, budget, events, lease, load, loaded, model, plan, refusal

WIDE_PROMPT = "0123456789" * 20  # a token each, which takes the kernels for whole batches


def gtt(server):
    return budget(server)["terms"]["gtt"]


def test_the_starter_model_answers_on_hip_with_no_settings(roomd, host, real_model):
    server = roomd(real_model, backend=None, env=host.env)
    device = budget(server)["device"]
    found = [device[key] for key in ("backend", "architecture", "pci", "pool")]
    assert found == ["hip", "gfx1151", host.gpu.pci, "gtt"]
    question = {"role": "user", "content": "What is the capital of France?"}
    answer = server.openai.chat.completions.create(
        model=real_model.stem, messages=[question], temperature=0, max_tokens=12
    )
    assert "Paris" in answer.choices[0].message.content
    entry = model(server, real_model.stem)
    assert entry["device_layers"] == entry["layers"] == 30


def test_the_probe_shows_the_gpu_through_ggml_hsa_and_hip(host):
    report = run([BUILD / "roomd-engine", "--probe"], env=host.env).stdout
    assert f"works on AMD Radeon 8060S Graphics (gfx1151) at {host.gpu.pci}" in report
    assert "backend = auto takes hip" in report
    assert f"hsa: {host.gpu.pci} gfx1151 APU (AMD Radeon 8060S Graphics), pool 8.00 GiB" in report
    assert f"hip: {host.gpu.pci} device 0 (AMD Radeon 8060S Graphics), total 8.00 GiB" in report


def test_doctor_passes(host, tiny_model, tmp_path):
    host.gpu.set(gtt_total=120 * GIB)
    config = tmp_path / "roomd.conf"
    config.write_text(f"[roomd]\nprobe_root = {host}\nmodels = {tiny_model.parent}\n")
    flags = ["--config", config]
    report = json.loads(run([BUILD / "roomctl", "doctor", "--json", *flags], env=host.env).stdout)
    passed = {found["check"] for found in report["findings"] if found["status"] == "ok"}
    assert {"kfd", "hsa", "hip", "hip_malloc", "hip_backend", "engine"} <= passed


@pytest.mark.parametrize(
    "shape",
    [
        {"kind": "dense"},
        {"kind": "swa"},
        {"kind": "hybrid"},
        {"kind": "dense", "experts": 8},
        {"kind": "hybrid", "experts": 8, "quantized": True, "width": 256},
    ],
    ids=["dense", "swa", "hybrid", "moe", "hybrid-moe-q4"],
)
def test_each_shape_answers_within_its_plan(on_hip, roomd, host, make_model, shape):
    path = make_model("shaped", ascii=True, **shape)
    server = on_hip(path)
    planned = plan(server, "shaped")
    answers = [ask(server, "shaped", prompt=f"{n}{WIDE_PROMPT}", max_tokens=8) for n in range(4)]
    assert [answer.read().expect()["usage"]["completion_tokens"] for answer in answers] == [8] * 4

    entry = model(server, "shaped")
    assert entry["device_layers"] == entry["layers"]
    parts = planned["breakdown"]
    buffers = sum(parts[name]["device_bytes"] for name in ("weights", "kv", "compute"))
    assert buffers < host.peak(entry["pid"]) <= planned["device_bytes"]
    wait_until(lambda: model(server, "shaped")["held_device_bytes"] == host.held(entry["pid"]))
    assert model(server, "shaped")["peak_host_bytes"] <= planned["host_bytes"]
    assert not events(server, "plan_raised")

    # The CPU repacks quantised weights, and then rounds in another way.
    if not shape.get("quantized"):
        greedy = {"prompt": WIDE_PROMPT, "temperature": 0, "max_tokens": 8}
        on_gpu, on_cpu = (ask(s, "shaped", **greedy).read().expect() for s in (server, roomd(path)))
        assert on_gpu["choices"][0]["text"] == on_cpu["choices"][0]["text"]


def test_a_large_cache_is_planned_counted_once_and_given_back(on_hip, host, make_model):
    server = on_hip(make_model("long", layers=32, context=32768), context=32768)
    wait_until(lambda: gtt(server)["runtime_free_bytes"], "HSA's view")
    before = host.held()
    planned = plan(server, "long")
    kv_bytes = planned["breakdown"]["kv"]["device_bytes"]
    assert kv_bytes >= 256 * MIB

    pid = load(server, "long").expect()["pid"]
    assert kv_bytes < host.held(pid) <= planned["device_bytes"]
    wait_until(lambda: gtt(server)["held_bytes"] == host.held(pid), "the engine's fdinfo")
    wait_until(lambda: gtt(server)["used_bytes"] == host.held(), "the pool's counter")
    assert gtt(server)["pending_bytes"] == planned["device_bytes"] - host.held(pid)
    assert model(server, "long")["peak_host_bytes"] < kv_bytes

    server.post("/models/long/unload").expect()
    assert host.held() == before
    wait_until(lambda: (gtt(server)["used_bytes"], gtt(server)["pending_bytes"]) == (before, 0))
    assert not events(server, "not_released")


def test_eviction_and_leases_follow_the_live_counters(on_hip, host, make_model):
    server = on_hip(make_model("first"), make_model("second"), gpu_reserve=0, max_wait=0)
    need = plan(server, "first")["device_bytes"]
    host.others_hold(host.gpu.gtt_total - need * 3 // 2)
    first = load(server, "first").expect()["pid"]

    ask(server, "second").read().expect()
    assert loaded(server) == {"second"} and host.held(first) == 0

    granted = lease(server, device=need).expect(201)
    assert loaded(server) == set() and host.held() < 16 * MIB
    assert refusal(ask(server, "first").read())["bound_by"] == "gtt"

    assert server.request("DELETE", f"/leases/{granted['id']}").status < 300
    ask(server, "first").read().expect()
