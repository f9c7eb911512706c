"""Routing, size limits, and clients that are slow or too many."""

import contextlib
import http.client
import json
import re
import resource
import select
from pathlib import Path

import pytest

from harness import wait_until
from harness.answers import COMPLETIONS, chat, completion, error_of, frozen
from harness.client import Stream
from harness.machine import MIB


def head(length, *extra):
    lines = [f"POST {COMPLETIONS} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *extra]
    return "\r\n".join([*lines, "", ""]).encode()


def post_chunked(server, pieces):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", COMPLETIONS, iter(pieces))
    return Stream(connection).read()


def is_closed(client):
    with contextlib.suppress(ConnectionError):
        return bool(select.select([client], [], [], 0)[0]) and client.recv(4096) == b""
    return True


def test_a_slip_in_the_base_url_is_named(tiny_server):
    for path, meant in {
        "/messages": "/v1/messages",
        "/v1//chat/completions": "/v1/chat/completions",
        "/v1/v1/messages": "/v1/messages",
        "/v1/models/": "/v1/models",
        "/v1/budget": "/budget",
    }.items():
        assert error_of(tiny_server.post(path), 404, "route_not_found")["message"].endswith(
            f"base URL, and use {meant}"
        )
    assert "base URL" not in tiny_server.get("/v1/").text


def test_unknown_routes_and_methods(tiny_server):
    error_of(tiny_server.get("/v1/nothing"), 404, "route_not_found")
    error_of(tiny_server.post("/models//load", {"a": 1}), 404, "route_not_found")
    wrong = tiny_server.request("PATCH", "/leases/x")
    error_of(wrong, 405, "method_not_allowed")
    assert wrong.headers["Allow"] == "GET, HEAD, PUT, DELETE"
    packed = tiny_server.post(COMPLETIONS, b"\x1f\x8b", headers={"Content-Encoding": "gzip"})
    error_of(packed, 415, "unsupported_encoding")


def test_one_connection_serves_every_kind_of_answer(tiny_server):
    connection = http.client.HTTPConnection("127.0.0.1", tiny_server.port)
    connection.connect()
    first_socket = connection.sock
    for method, path, body, status in [
        ("HEAD", "/health", None, 200),
        ("GET", "/nothing", None, 404),
        ("POST", f"{COMPLETIONS}?beta=true", json.dumps(completion(stream=True)), 200),
        ("POST", COMPLETIONS, "{", 400),
        ("GET", "/v1/models?limit=1000", None, 200),
    ]:
        connection.request(method, path, body)
        answer = connection.getresponse()
        assert (answer.status, bool(answer.read())) == (status, method != "HEAD")
    assert connection.sock is first_socket
    connection.close()


def test_body_limit(tiny_server):
    full = json.dumps(completion()).encode().ljust(32 * MIB)
    tiny_server.post(COMPLETIONS, full).expect()
    error_of(tiny_server.post(COMPLETIONS, full + b" "), 413, "request_too_large")
    error_of(post_chunked(tiny_server, [full, b" "]), 413, "request_too_large")
    post_chunked(tiny_server, [full[:9], full[9:200]]).expect()


def test_oversized_body_is_refused_before_it_is_sent(tiny_server):
    with tiny_server.connect() as client:
        client.sendall(head(1 << 40, "Expect: 100-continue"))
        assert client.recv(4096).startswith(b"HTTP/1.1 413")


@pytest.mark.unsanitized
def test_memory_returns_after_big_requests(roomd, tiny_model):
    server = roomd(tiny_model)
    messages = [{"role": "user", "content": "word " * 20}] * 50_000
    assert server.post("/v1/chat/completions", chat(messages=messages, n=0)).status == 400
    server.post(COMPLETIONS, completion(padding=messages)).expect()
    wait_until(lambda: server.rss_bytes() < 15 * MIB, "memory to return", 20)


@pytest.mark.unsanitized
def test_failed_allocation_fails_one_request(roomd, tiny_model):
    server = roomd(tiny_model)
    server.post(COMPLETIONS, completion()).expect()
    data_kib = re.search(r"VmData:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (int(data_kib) * 1024 + 12 * MIB,) * 2)
    for padding in ("x" * 30 * MIB, [0] * 1_000_000):  # the body, then its tree
        error_of(server.post(COMPLETIONS, completion(padding=padding)), 503, "out_of_memory")
        server.post(COMPLETIONS, completion()).expect()


def test_idle_and_trickling_clients_are_dropped(roomd):
    server = roomd(client_timeout="1s")
    with server.connect() as idle, server.connect() as headers, server.connect() as body:
        headers.sendall(b"GET /health HTTP/1.1\r\nX-Slow: ")
        body.sendall(head(MIB))

        def trickle():
            for client in (headers, body):
                with contextlib.suppress(ConnectionError):
                    client.send(b"a")
            return all(map(is_closed, (idle, headers, body)))

        wait_until(trickle, "the three to be dropped", 30)
    server.get("/health").expect()


def test_connection_limit(roomd):
    server = roomd(max_connections=2)
    with server.connect(), server.connect():
        assert "max_connections" in error_of(server.get("/budget"), 429, "queue_full")["message"]
        server.get("/health").expect()
    wait_until(lambda: server.get("/budget").status == 200, "a free connection")


def test_a_lease_is_kept_and_released_past_the_connection_limit(roomd):
    server = roomd(max_connections=2)
    lease = "/leases/" + server.post("/leases", {"name": "a", "host_bytes": MIB}).expect(201)["id"]
    with contextlib.ExitStack() as idle:

        def fill():
            idle.enter_context(server.connect())
            return server.get("/budget").status == 429

        wait_until(fill, "the connections to be full")
        for _ in range(3):
            fill()
            server.request("PUT", lease, {"held_host_bytes": 5}).expect()
        server.request("DELETE", lease).expect()


@pytest.mark.parametrize("sent", [b"", head(9)[:-2], head(9)], ids=["nothing", "part", "head"])
def test_a_crowd_past_the_limit_shuts_out_no_whole_request(roomd, sent):
    server = roomd(max_connections=1)
    with contextlib.ExitStack() as crowd:
        first = http.client.HTTPConnection("127.0.0.1", server.port)
        crowd.callback(first.close)
        first.request("POST", "/leases", json.dumps({"name": "a", "host_bytes": MIB}))
        lease = "/leases/" + json.load(first.getresponse())["id"]
        answers = []
        with frozen(server.pid):  # so that they all arrive at once
            for _ in range(5):
                for _ in range(80):
                    crowd.enter_context(server.connect()).sendall(sent)
                answers.append(server.send("PUT", lease, {}))
                answers += [server.send("GET", path) for path in ("/health", "/budget")]
        assert [answer.read().status for answer in answers] == [200, 200, 429] * 5


def test_a_resize_past_the_limit_keeps_no_place_by_waiting(roomd):
    server = roomd(max_connections=1, memory_limit="1G")
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as first:
        for name in ("large", "small"):
            size = 600 * MIB if name == "large" else MIB
            first.request("POST", "/leases", json.dumps({"name": name, "host_bytes": size}))
            lease = "/leases/" + json.load(first.getresponse())["id"]
        resize = server.send("PUT", lease, {"host_bytes": 600 * MIB, "wait_seconds": 300})
        assert resize.read().expect(503)["error"]["code"] == "no_room"
