"""Each term of the budget, on made-up counters. Leases stand in for loads on the GPU."""

import json

import pytest

from harness import wait_until
from harness.driver import SCRIPTED
from harness.machine import GIB, KIB, MIB, Machine
from harness.room import ask, budget, lease, load, plan, refusal


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "root")


@pytest.fixture
def start(roomd, machine):
    bare = {"probe_root": machine, "host_reserve": 0, "gpu_reserve": 0}
    return lambda *files, **flags: roomd(*files, **bare | flags)


def assert_largest_lease(server, side, size, term):
    error = refusal(lease(server, **{side: size + 1}))
    assert (error["bound_by"], error["over_budget_bytes"]) == (term, 1)
    granted = lease(server, **{side: size}).expect(201)
    server.request("DELETE", f"/leases/{granted['id']}").expect()


def test_the_gpu_gets_the_lesser_of_gtt_and_host(machine, start):
    gpu = machine.add_gpu(gtt_used=20 * GIB)
    server = start(gpu_reserve="16GiB")
    used = int(74.8 * GIB)

    machine.make_unreadable(machine.meminfo)
    assert_largest_lease(server, "device", 84 * GIB, "gtt")
    machine.restore(machine.meminfo)
    machine.set(available=15 * GIB)
    assert_largest_lease(server, "device", 15 * GIB, "host")
    gpu.set(gtt_used=used)
    assert refusal(lease(server, device=16481936998))["message"] == (
        "no room: 375809638 bytes over budget (358.4 MiB): 'job' needs 15.35 GiB, "
        "headroom now 15.00 GiB, bound by host MemAvailable"
    )
    machine.set(available=100 * GIB)
    assert_largest_lease(server, "device", 104 * GIB - used, "gtt")
    machine.set(available=0)
    assert refusal(lease(server, device=1))["headroom_bytes"] == 0


def test_a_carve_out_is_not_bound_by_host_memory(machine, start):
    machine.set(total=31 * GIB, available=20 * GIB).add_carve_out_gpu(vram_used=24 * GIB)
    server = start()
    assert_largest_lease(server, "device", 72 * GIB, "vram")
    assert_largest_lease(server, "host", 20 * GIB, "host")
    assert budget(server)["terms"]["gtt"] == {"state": "absent", "headroom_bytes": None}
    assert budget(server)["device"]["pool"] == "vram"


def test_the_kfd_bank_caps_gtt(machine, start):
    machine.add_gpu(kfd_bank=62 * GIB, gtt_used=2 * GIB)
    assert_largest_lease(start(), "device", 60 * GIB, "gtt")


def test_two_gpus_are_told_apart_by_address(machine, start):
    card = machine.add_discrete_gpu()
    apu = machine.add_gpu(gtt_used=40 * GIB)
    server = start()
    assert budget(server)["device"]["pci"] == apu.pci
    assert_largest_lease(server, "device", 80 * GIB, "gtt")
    assert_largest_lease(start(gpu=card.pci), "device", 16 * GIB, "vram")


def test_cma_pages_are_not_headroom(machine, start):
    machine.set(available=10 * GIB, cma_free=9 * GIB, gpu_reclaim=20 * GIB).add_gpu()
    assert_largest_lease(start(), "device", GIB, "host")


def test_cma_stays_out_once_the_page_cache_fills_it(machine, start):
    machine.set(available=10 * GIB, cma_free=9 * GIB).add_gpu()
    saw_it_free = start()
    machine.set(cma_free=0)
    machine.add_cma_zones(GIB, 8 * GIB)
    for server in saw_it_free, start():
        assert_largest_lease(server, "device", GIB, "host")
        assert "kho=off" in refusal(lease(server, device=2 * GIB))["message"]
        assert not refusal(lease(server, device=119 * GIB + 1))["retryable"]


@pytest.fixture
def start_on_vulkan(start):
    script = {"SCRIPT_vulkan": "hello;device;working"}
    return lambda **flags: start(backend="vulkan", engine_program=SCRIPTED, env=script, **flags)


def test_vulkan_takes_the_reserve_from_gtt_only(machine, start_on_vulkan):
    machine.set(available=126 * GIB).add_gpu(vram_used=148 * MIB)
    now = budget(start_on_vulkan(gpu_reserve="1GiB"))
    assert now["terms"]["vram"]["headroom_bytes"] == 364 * MIB
    assert now["headroom_bytes"] == 119 * GIB + 364 * MIB


@pytest.mark.parametrize("module", ["ttm", "amdttm", None])
def test_the_ttm_limit_caps_gtt_on_vulkan(machine, start_on_vulkan, module):
    """Where the parameter is hidden, KFD's bank shows it."""
    machine.add_gpu(gtt_used=5 * GIB, kfd_bank=12 * GIB, kfd=not module)
    if module:
        machine.set_parameter("ttm.pages_limit", 9999999)
        machine.set_parameter(f"{module}.pages_limit", 3145728)
    assert budget(start_on_vulkan())["terms"]["gtt"]["headroom_bytes"] == 7 * GIB


def test_a_lowered_ttm_limit_caps_gtt_on_hip(machine, start):
    machine.add_gpu(gtt_used=5 * GIB)
    server = start()
    machine.set_parameter("ttm.pages_limit", 3145728)
    assert_largest_lease(server, "device", 7 * GIB, "gtt")


def test_a_refusal_by_a_low_gtt_limit_says_how_to_raise_it(machine, start):
    gpu = machine.set(available=117 * GIB).add_gpu(gtt_total=62 * GIB)
    server = start()
    message = refusal(lease(server, device=63 * GIB))["message"]
    assert "only 62.00 GiB of 128.00 GiB" in message
    assert "ttm.pages_limit" in message and "roomctl doctor" in message
    gpu.set(gtt_total=117 * GIB)
    assert "pages_limit" not in refusal(lease(server, device=118 * GIB))["message"]


def test_a_refusal_names_the_zfs_arc(machine, start):
    machine.set(available=20 * GIB).add_gpu()
    server = start()
    assert budget(server)["terms"]["host"]["advice"] is None
    machine.set_zfs_arc(100 * GIB, limit=127 * GIB)
    host = budget(server)["terms"]["host"]
    assert (host["zfs_arc_bytes"], host["headroom_bytes"]) == (100 * GIB, 20 * GIB)
    assert "ARC holds 100.00 GiB" in host["advice"] and f"zfs_arc_max={8 * GIB}" in host["advice"]
    assert refusal(lease(server, device=63 * GIB))["message"].endswith(host["advice"])


@pytest.mark.parametrize("version", [1, 2])
def test_a_cgroup_binds_models_and_not_leases(machine, start, tiny_model, version):
    group = machine.add_cgroup(version, usage=26 * GIB, active_file=20 * GIB, inactive_file=5 * GIB)
    server = start(tiny_model)
    assert budget(server)["terms"]["cgroup"]["state"] == "unlimited"
    need = plan(server, "tiny")["required_bytes"]
    group.parent.set(limit=32 * GIB, usage=57 * GIB - need + 1, active_file=25 * GIB)

    error = refusal(load(server, "tiny"))
    assert (error["bound_by"], error["over_budget_bytes"]) == ("cgroup", 1)
    lease(server, host=50 * GIB).expect(201)
    group.parent.set(usage=57 * GIB - need)
    load(server, "tiny").expect()


def test_n_more_bytes_admit_a_model_and_fewer_do_not(machine, start, tiny_model):
    server = start(tiny_model, host_reserve="1GiB")
    plan(server, "tiny")
    machine.set(available=GIB // 2)
    error = refusal(ask(server, "tiny").read())
    assert error["headroom_bytes"] == -GIB // 2
    assert error["param"] == "model" and error["retryable"] and not error["over_budget_is_estimate"]

    enough = GIB // 2 + error["over_budget_bytes"]
    machine.set(available=enough - 1)  # meminfo counts whole KiB
    assert refusal(ask(server, "tiny").read())["over_budget_bytes"] <= KIB
    machine.set(available=enough + KIB - 1)
    ask(server, "tiny").read().expect()


def test_memory_limit_is_exact_and_plans_outlast_a_restart(roomd, tiny_model, tmp_path):
    state = {"state_dir": tmp_path / "state", "models": tiny_model.parent}
    first = roomd(**state)
    planned = plan(first, "tiny")
    need = planned["required_bytes"]
    assert need == sum(sum(part.values()) for part in planned["breakdown"].values())
    first.stop()

    tight = roomd(memory_limit=need - 1, **state)
    error = refusal(ask(tight, "tiny", stream=True).read())
    assert (error["bound_by"], error["over_budget_bytes"]) == ("limit", 1)
    assert not error["retryable"]
    assert tight.get("/events").json["events"][0]["kind"] == "refused"  # no engine was started
    assert tight.get("/health").json["status"] == "ok"
    tight.stop()
    ask(roomd(tiny_model, memory_limit=need), "tiny").read().expect()


@pytest.mark.parametrize("damage", ["cut", "edited", "newer"])
def test_a_damaged_plan_is_made_again(roomd, tiny_model, damage):
    server = roomd(tiny_model)
    need = plan(server, "tiny")["required_bytes"]
    server.stop()
    [path] = (server.state_dir / "plans").iterdir()
    stored = json.loads(path.read_text())
    stored["steps"][0]["host_bytes"] = 1
    stored["version"] += damage == "newer"
    path.write_text(json.dumps(stored)[: 40 if damage == "cut" else None])
    server.start()
    assert abs(plan(server, "tiny")["required_bytes"] - need) < 8 * MIB
    assert server.get("/events").json["events"][0]["kind"] == "planned"


def test_no_room_for_the_dry_run_gives_an_estimate(roomd, tiny_model):
    server = roomd(tiny_model, memory_limit="1MiB")
    assert refusal(ask(server, "tiny").read())["over_budget_is_estimate"]
    assert refusal(server.get("/models/tiny/plan"))["over_budget_is_estimate"]
    assert server.children() == []


def test_unreadable_counters_degrade_and_recover(machine, start, tiny_model):
    gpu = machine.add_gpu()
    server = start(tiny_model)
    machine.make_unreadable(gpu.counter("gtt_used"))
    assert budget(server)["terms"]["gtt"] == {"state": "unreadable", "headroom_bytes": None}
    assert_largest_lease(server, "device", 100 * GIB, "host")
    health = server.get("/health").expect()
    assert health["status"] == "degraded" and "gtt" in health["reasons"][0]

    machine.make_unreadable(machine.meminfo)
    assert budget(server)["headroom_bytes"] is None
    assert ask(server, "tiny").read().expect(503)["error"]["code"] == "budget_unknown"

    machine.restore(machine.meminfo)
    machine.restore(gpu.counter("gtt_used"))
    ask(server, "tiny").read().expect()
    wait_until(lambda: server.get("/health").json == {"status": "ok", "reasons": []})
