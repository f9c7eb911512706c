"""Two roomd instances on loopback that serve one model together."""

import contextlib
import http.server
import json
import os
import signal
import socket
import threading
import time

import pytest

from harness import BUILD, free_port, room, run, wait_until
from harness.roomctl import on_terminal

pytestmark = pytest.mark.plain_engine

MIB = 1 << 20
LIMIT = "280MiB"  # holds a dry run, and about two thirds of `big`
GREEDY = {"prompt": "The history of the Roman Empire begins", "max_tokens": 24, "temperature": 0}


@pytest.fixture(scope="module")
def big(make_model):
    """Quick to compute, and large through its KV cache: 13 MiB a layer at this context."""
    return make_model("big", layers=16, width=256, context=49152)


@pytest.fixture
def lender(roomd):
    defaults = {"lend_address": "127.0.0.1", "memory_limit": LIMIT}
    return lambda *models, **flags: roomd(*models, **defaults | flags)


@pytest.fixture
def borrower(roomd, big):
    def start(*peers, model=big, **flags):
        defaults = {"peers": [peer.url for peer in peers], "memory_limit": LIMIT, "context": 49152}
        return roomd(model, **defaults | flags)

    return start


def leases(server, **options):
    return server.get("/leases", **options).expect()["leases"]


def wait_until_free(*servers):
    def is_free(server):
        admitted = room.budget(server)["terms"]["limit"]["admitted_bytes"]
        return not (admitted or leases(server) or server.children())

    wait_until(lambda: all(map(is_free, servers)), "every lease and process to be gone")


def text(server, name):
    answer = server.post("/v1/completions", GREEDY | {"model": name}).expect()
    return answer["choices"][0]["text"]


def failure(response):
    error = response.expect(502)["error"]
    assert error["code"] == "engine_failed"
    return error["message"]


@contextlib.contextmanager
def mid_answer(server):
    """Gives a list that ends up holding the stream's error."""
    body = {"model": "big", "prompt": "a", "max_tokens": 40000, "ignore_eos": True}
    with server.stream("/v1/completions", body) as stream:
        events = iter(stream)
        next(events)
        errors = []
        yield errors
        errors += [event.json["error"] for event in events if '"error":{' in event.data]


@pytest.mark.unsanitized  # freed messages stay in quarantine, and outgrow the lease
def test_two_hosts_give_the_single_host_answer(roomd, lender, borrower, real_model):
    name = real_model.stem
    alone = roomd(real_model, context=2048)
    expected = text(alone, name)
    whole = room.plan(alone, name)["required_bytes"]
    alone.stop()
    limit = whole - 60 * MIB
    peer = lender(memory_limit=limit)
    server = borrower(peer, model=real_model, context=2048, memory_limit=limit)

    assert text(server, name) == expected

    here, [lease] = room.model(server, name), leases(peer)
    [share] = here["peers"]
    assert share["url"] == peer.url and 0 < share["layers"] < here["layers"]
    assert here["required_bytes"] == room.plan(server, name)["required_bytes"] <= limit
    assert lease["host_bytes"] == share["host_bytes"] <= limit
    assert peer.children() == [lease["pid"]]
    assert lease["held_host_bytes"] > share["layers"] * 3 * MIB  # a layer's weights
    server.post(f"/models/{name}/unload").expect()
    assert not leases(peer) and not peer.children()
    assert room.plan(server, name)["required_bytes"] == whole


def test_roomctl_tells_of_the_peers(lender, borrower):
    peer = lender()
    server = borrower(peer)
    url = f"--url={server.url}"
    assert "a load tries its peers" in on_terminal([url, "plan", "big"], NO_COLOR="1")
    [share] = room.load(server, "big").expect()["peers"]
    line = f"'big' has {share['layers']} of its layers on {peer.url}"
    assert line in on_terminal([url, "status"], NO_COLOR="1")


def test_a_model_that_fits_leaves_its_peers_alone(lender, borrower, tiny_model):
    peer = lender()
    server = borrower(peer, model=tiny_model, context=2048)

    assert "peers" not in room.load(server, "tiny").expect()
    assert not room.events(peer, "lease_granted")


def test_three_hosts_split_by_their_room(roomd, lender, borrower, big):
    expected = text(roomd(big, context=49152), "big")
    small, large = lender(memory_limit="180MiB"), lender()
    server = borrower(small, large)

    assert text(server, "big") == expected

    first, second = room.model(server, "big")["peers"]
    assert 0 < first["layers"] < second["layers"]
    server.stop()
    assert not leases(small) and not leases(large)


@pytest.mark.parametrize("kind", ["hybrid", "swa"])
def test_other_kinds_of_memory_split_too(roomd, lender, borrower, make_model, kind):
    model = make_model(kind, kind=kind, layers=16, width=256, context=98304)
    alone = roomd(model, context=98304)
    expected = text(alone, kind)
    limit = room.plan(alone, kind)["required_bytes"] - 30 * MIB
    server = borrower(lender(memory_limit="1GiB"), model=model, context=98304, memory_limit=limit)

    assert text(server, kind) == expected
    assert room.model(server, kind)["peers"]


def test_a_full_peer_is_named_and_nothing_is_kept(lender, borrower):
    other, full = lender(), lender()
    job = room.lease(full, host=210 * MIB).expect(201)
    server = borrower(other, full)

    error = room.refusal(room.load(server, "big"))

    assert error["bound_host"] == full.url and full.url in error["message"]
    assert error["bound_by"] == "limit" and error["retryable"]
    assert not leases(other) and len(leases(full)) == 1

    more = room.lease(full, host=65 * MIB).expect(201)
    error = room.refusal(room.load(server, "big"))
    assert error["bound_host"] == full.url and error["headroom_bytes"] == 5 * MIB
    assert [holder["name"] for holder in error["holders"]] == ["job", "job"]

    for lease in (job, more):
        full.request("DELETE", f"/leases/{lease['id']}").expect()
    wait_until_free(server, other, full)
    room.load(server, "big").expect()


def test_the_refusals_figure_is_enough(lender, borrower):
    peer = lender(memory_limit="70MiB")
    error = room.refusal(room.load(borrower(peer), "big"))
    assert error["bound_host"] == peer.url and not error["retryable"]

    larger = lender(memory_limit=70 * MIB + error["over_budget_bytes"])
    room.load(borrower(larger), "big").expect()


def test_a_full_coordinator_names_itself(lender, borrower):
    peer = lender()
    server = borrower(peer)
    room.lease(server, host=200 * MIB).expect(201)

    error = room.refusal(room.load(server, "big"))

    assert error["bound_host"] == "local" and error["retryable"]
    assert not room.events(peer, "lease_granted")


def test_idle_models_make_way_on_both_hosts(lender, borrower, big, tiny_model):
    peer = lender(tiny_model)
    server = borrower(peer, context=None, config="[roomd]\ncontext=49152\n[model tiny]\ncontext=64")
    server.add_model(tiny_model)
    server.add_copy(big, "twin")
    for host in (peer, server):
        room.load(host, "tiny").expect()

    for name in ("big", "twin"):
        for answer in [room.ask(server, name) for _ in range(3)]:
            answer.read().expect()
        assert room.loaded(server) == {name} and not room.loaded(peer)
        assert [lease["name"].split()[0] for lease in leases(peer)] == [name]


def test_two_names_share_one_split(lender, borrower, big):
    peer = lender()
    server = borrower(peer)
    server.add_model(big, "link")

    for answer in [room.ask(server, name) for name in ("big", "link")]:
        answer.read().expect()

    assert len(leases(peer)) == len(server.children()) == 1
    assert room.loaded(server) == {"big", "link"}
    assert ["peers" in entry for entry in room.budget(server)["models"]] == [True, False]
    server.post("/models/link/unload").expect()
    wait_until_free(server, peer)


@pytest.mark.parametrize("victim", ["daemon", "rpc server"])
def test_a_peer_killed_mid_answer(lender, borrower, victim):
    peer = lender(listen=f"127.0.0.1:{free_port()}")
    server = borrower(peer)

    with mid_answer(server) as errors:
        os.kill(peer.pid if victim == "daemon" else leases(peer)[0]["pid"], signal.SIGKILL)

    [error] = errors
    assert error["code"] == "engine_failed" and f"peer {peer.url} is lost" in error["message"]
    wait_until(lambda: not peer.children(), "the RPC server to die")
    if victim == "daemon":
        peer.kill()
        peer.start()
    wait_until_free(server, peer)
    room.ask(server, "big").read().expect()


def test_a_peer_that_falls_silent(lender, borrower):
    peer = lender()
    server = borrower(peer, peer_timeout="3s")
    room.load(server, "big").expect()
    frozen = [peer.pid, *peer.children()]
    try:
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        assert f"peer {peer.url} is lost" in failure(room.ask(server, "big").read())
    finally:
        for pid in reversed(frozen):
            os.kill(pid, signal.SIGCONT)
    wait_until_free(server, peer)


def test_a_dead_coordinators_lease_expires(lender, borrower):
    peer = lender()
    server = borrower(peer, peer_timeout="3s")
    room.load(server, "big").expect()
    [before], since = leases(peer), time.monotonic()
    wait_until(lambda: not leases(peer) or time.monotonic() > since + 3.2, "a whole ttl")
    assert [lease["id"] for lease in leases(peer)] == [before["id"]]

    os.kill(server.pid, signal.SIGKILL)

    wait_until(lambda: not server.children(), "the engine to die")
    server.kill()
    wait_until_free(peer)
    assert room.events(peer, "lease_expired")


def test_an_rpc_server_that_outgrows_its_lease_is_ended(lender, borrower):
    peer = lender()
    server = borrower(peer)

    with mid_answer(server) as errors:
        peer.request("PUT", f"/leases/{leases(peer)[0]['id']}", {"host_bytes": 40 * MIB}).expect()

    assert peer.url in errors[0]["message"]
    assert "outgrew" in room.events(peer, "failed")[0]["message"]
    wait_until_free(server, peer)


@pytest.mark.unsanitized
def test_a_peers_allocator_refuses(lender, borrower):
    peer = lender(memory_limit="1GiB", prefix=["prlimit", f"--data={200 * MIB}"])
    server = borrower(peer, context=65536)

    error = room.refusal(room.load(server, "big"))

    assert (error["bound_host"], error["bound_by"]) == (peer.url, "allocator")
    wait_until_free(server, peer)


def test_two_coordinators_race_for_each_others_memory(lender, big):
    ports = [free_port(), free_port()]
    hosts = [
        lender(big, listen=f"127.0.0.1:{own}", peers=f"127.0.0.1:{other}", context=49152)
        for own, other in (ports, ports[::-1])
    ]
    for host in hosts:
        assert not room.plan(host, "big")["fits"]

    pending = [host.send("POST", "/models/big/load") for host in hosts]
    answers = [answer.read() for answer in pending]

    refused = [room.refusal(answer) for answer in answers if answer.status != 200]
    assert refused and all(error["retryable"] for error in refused)
    if len(refused) == 2:
        wait_until_free(*hosts)
        room.load(hosts[0], "big").expect()
    [winner] = [host for host in hosts if room.loaded(host)]
    [loser] = [host for host in hosts if host is not winner]
    winner.post("/models/big/unload").expect()
    wait_until_free(*hosts)
    room.ask(loser, "big").read().expect()


def test_lending_is_off_by_default(roomd, borrower):
    peer = roomd()

    assert room.budget(peer)["lending"] is None
    assert room.lease(peer, host=64 * MIB, rpc=True).expect(400)["error"]["param"] == "rpc"
    assert f"{peer.url} lends no memory" in failure(room.load(borrower(peer), "big"))


def test_the_rpc_server_listens_only_on_its_address_and_for_its_lease(lender):
    peer = lender(lend_address="127.0.0.2")
    lease = room.lease(peer, host=64 * MIB, rpc=True).expect(201)
    address, port = lease["rpc_endpoint"].split(":")
    assert address == "127.0.0.2"
    with open(f"/proc/{lease['pid']}/net/tcp") as table:
        assert f"0200007F:{int(port):04X} 00000000:0000 0A" in table.read()

    peer.stop()
    peer.start()

    assert not leases(peer)


def test_a_peers_key_comes_from_a_file(lender, borrower, tmp_path):
    key = tmp_path / "key"
    key.write_bytes(b"\xef\xbb\xbf# the other box\r\nsesame\r\n")
    peer = lender(api_key_file=key)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        env = {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": ""}

        assert "put one in peer_key_file" in failure(room.load(borrower(peer), "big"))
        room.load(borrower(peer, peer_key_file=key, env=env), "big").expect()


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ({"lending": {"runtime": "ggml 0.0.1 (old)"}}, "runs ggml 0.0.1 (old), but this host runs"),
        ("not roomd", "lends no memory"),
    ],
)
def test_a_peer_that_cannot_take_part_is_named(borrower, budget, words):
    class Peer(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(budget).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Peer) as peer:
        peer.url = f"http://127.0.0.1:{peer.server_port}"
        server = borrower(peer)
        threading.Thread(target=peer.handle_request, daemon=True).start()
        assert f"peer {peer.url} {words}" in failure(room.load(server, "big"))

    assert f"peer {peer.url} cannot be reached" in failure(room.load(server, "big"))


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        ("--lend-address", "0.0.0.0", "one interface"),
        ("--lend-address", "127.0.0.1:50052", "with no port"),
        ("--peers", "ftp://127.0.0.1", "another roomd's address"),
        ("--peers", ",".join(f"127.0.0.1:{port}" for port in range(1, 6)), "at most 4 peers"),
    ],
)
def test_a_bad_setting_is_named(flag, value, words):
    result = run([BUILD / "roomd", "--check-config", flag, value], check=False)

    assert result.returncode and flag in result.stderr and words in result.stderr
