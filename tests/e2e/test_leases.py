"""Leases go through the same ledger and queue as models."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import wait_until
from harness.machine import GIB, Machine
from harness.room import budget, events, lease, refusal, wait_for_queue


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path / "root")
    machine.add_gpu()
    return machine


@pytest.fixture
def server(roomd, machine):
    return roomd(probe_root=machine, host_reserve=0, gpu_reserve=0)


def update(server, granted, **fields):
    return server.request("PUT", f"/leases/{granted['id']}", fields)


def test_checking_and_reserving_are_one_step(server):
    with ThreadPoolExecutor(16) as pool:
        statuses = list(pool.map(lambda _: lease(server, device=30 * GIB).status, range(16)))
    assert sorted(statuses) == [201] * 3 + [503] * 13


def test_what_is_held_is_not_counted_twice(server, machine):
    granted = lease(server, device=60 * GIB, host=2 * GIB).expect(201)
    assert budget(server)["terms"]["host"]["pending_bytes"] == 62 * GIB
    machine.set(available=49 * GIB).gpus[0].set(gtt_used=50 * GIB)
    update(server, granted, held_device_bytes=50 * GIB, held_host_bytes=GIB).expect()
    terms = budget(server)["terms"]
    assert terms["host"]["headroom_bytes"] == 38 * GIB
    assert terms["gtt"]["headroom_bytes"] == 60 * GIB
    assert terms["gtt"]["unowned_bytes"] == 0


def test_a_refused_growth_keeps_the_lease(server):
    granted = lease(server, device=60 * GIB).expect(201)
    assert refusal(update(server, granted, device_bytes=101 * GIB))["over_budget_bytes"] == GIB
    assert budget(server)["leases"][0]["device_bytes"] == 60 * GIB
    assert update(server, granted, device_bytes=100 * GIB).expect()["device_bytes"] == 100 * GIB
    update(server, granted, device_bytes=GIB).expect()
    assert budget(server)["terms"]["host"]["headroom_bytes"] == 99 * GIB


def test_a_lease_waits_only_for_room_that_can_come(server):
    first = lease(server, device=90 * GIB).expect(201)
    error = refusal(lease(server, device=20 * GIB, wait_seconds=0.1))
    assert error["holders"] == [{"name": "job", "bytes": 90 * GIB, "why": "lease"}]
    assert not refusal(lease(server, device=500 * GIB, wait_seconds=3600))["retryable"]
    with ThreadPoolExecutor() as pool:
        second = pool.submit(lease, server, device=20 * GIB, wait_seconds=100)
        wait_for_queue(server, 1)
        server.request("DELETE", f"/leases/{first['id']}").expect()
        second.result().expect(201)


def test_small_leases_do_not_starve_a_large_one(server):
    first = lease(server, device=40 * GIB).expect(201)
    with ThreadPoolExecutor() as pool:
        large = pool.submit(lease, server, device=80 * GIB, wait_seconds=100)
        wait_for_queue(server, 1)
        lease(server, device=10 * GIB, wait_seconds=100).expect(201)  # fits beside it
        small = pool.submit(lease, server, device=40 * GIB, wait_seconds=100)
        wait_for_queue(server, 2)
        update(server, first, device_bytes=60 * GIB, wait_seconds=100).expect()
        server.request("DELETE", f"/leases/{first['id']}").expect()
        server.request("DELETE", f"/leases/{large.result().expect(201)['id']}").expect()
        small.result().expect(201)


def test_a_lease_that_waits_for_other_programs_holds_nobody_up(server):
    with server.send(
        "POST", "/leases", {"name": "a", "host_bytes": 110 * GIB, "wait_seconds": 999}
    ):
        wait_for_queue(server, 1)
        lease(server, device=40 * GIB, wait_seconds=999).expect(201)


def test_a_dead_holders_lease_expires(server):
    granted = lease(server, device=GIB, ttl_seconds=1).expect(201)
    wait_until(lambda: events(server, "lease_expired"))
    assert budget(server)["terms"]["gtt"]["pending_bytes"] == 0
    assert update(server, granted).status == 404


def test_leases_outlast_a_crash(server):
    granted = lease(server, device=90 * GIB, name='trainer "é"').expect(201)
    released = lease(server, host=GIB).expect(201)
    server.request("DELETE", f"/leases/{released['id']}").expect()
    server.kill()
    server.start()
    assert [entry["name"] for entry in budget(server)["leases"]] == ['trainer "é"']
    refusal(lease(server, device=20 * GIB))
    assert update(server, granted).expect()["ttl_seconds"] == 600


VERSION_1 = """{"version":1,"boot_id":"BOOT","leases":[{"id":"abc","name":"old","ttl_ms":90000,
"device_bytes":5000,"host_bytes":600,"held_device_bytes":70,"held_host_bytes":8}]}"""


def restart_with(server, text):
    server.stop()
    (server.state_dir / "leases.json").write_text(text)
    server.start()
    return budget(server)["leases"]


def test_format_version_1_opens_whole(server):
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    [restored] = restart_with(server, VERSION_1.replace("BOOT", boot))
    assert restored.pop("expires_in_seconds") > 0
    stored = json.loads(VERSION_1)["leases"][0]
    stored["ttl_seconds"] = stored.pop("ttl_ms") / 1000
    assert restored == stored
    assert restart_with(server, VERSION_1) == []  # another boot's


@pytest.mark.parametrize("text", [VERSION_1[:50], VERSION_1.replace(":1,", ":2,")])
def test_an_unreadable_lease_file_is_kept_aside(server, text):
    assert restart_with(server, text) == []
    assert (server.state_dir / "leases.json.unreadable").read_text() == text
    assert "cannot restore" in server.log


def test_the_event_ring_overwrites_its_oldest(server):
    for _ in range(600):
        assert lease(server, device=500 * GIB).status == 503
    answer = server.get("/events").expect()
    assert [event["sequence"] for event in answer["events"]] == list(range(89, 601))
    assert len(server.get("/events?after=598").expect()["events"]) == 2


def test_a_field_without_its_unit_is_refused(server):
    assert lease(server, host=GIB, ttl=5).expect(400)["error"]["param"] == "ttl"
