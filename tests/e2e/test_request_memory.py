"""The account that bodies, trees, renders and unsent answers share, and the daemon's real size."""

import contextlib
import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import tool_use, wait_until
from harness.answers import CHAT, COMPLETIONS, chat, completion, engine_pid, error_of, frozen
from harness.greed import WIDE, calls_with_values, greedy_requests, wide_embedding
from harness.machine import GIB, MIB, Machine
from harness.room import load

EMBEDDINGS = "/v1/embeddings"
# Shows the calls, so that their arguments are parsed.
TEMPLATE = "{% for m in messages %}{{ m.content }}{{ m.tool_calls }}{% endfor %}"


@pytest.fixture(scope="module")
def wide_model(make_model):
    return make_model("wide", **WIDE)


@pytest.fixture
def start(roomd, tiny_model, wide_model, template_file):
    config = (
        f"[model wide]\npooling = mean\n[model tiny]\nchat_template = {template_file(TEMPLATE)}"
    )
    return lambda **settings: roomd(tiny_model, wide_model, config=config, **settings)


def account(server):
    return server.get("/budget").expect()["daemon"]


def peak_bytes(server):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) << 10
    )


def announce(server, size_bytes):
    """A connection that has been given room for a body, and sends none."""
    client = server.connect()
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {size_bytes}\r\nExpect: 100-continue"
    client.sendall(f"{head}\r\n\r\n".encode())
    return client, int(client.recv(4096).split()[1])


@contextlib.contextmanager
def filled(server, *sizes_bytes):
    """Bodies of each size in turn take the account, until they are refused."""
    with contextlib.ExitStack() as clients:
        for size_bytes in sizes_bytes:
            status = 100
            while status == 100:
                client, status = announce(server, size_bytes)
                clients.enter_context(client)
            assert status == 429
        yield


def test_large_requests_leave_room_for_small_ones(start):
    server = start()
    large = completion(padding="x" * 30 * MIB)
    with filled(server, 30 * MIB):
        assert 400 * MIB < account(server)["held_bytes"] <= 448 * MIB
        refused = server.post(COMPLETIONS, large)
        assert "512" in error_of(refused, 429, "queue_full")["message"]
        assert refused.headers["Retry-After"] == "1"
        server.post(CHAT, chat(padding="x" * MIB)).expect()
    wait_until(lambda: account(server)["held_bytes"] < MIB, "the room to come back")
    server.post(COMPLETIONS, large).expect()


def test_leases_and_monitoring_outlast_a_full_account(start):
    server = start()
    lease = server.post("/leases", {"name": "a", "host_bytes": MIB}).expect(201)
    with filled(server, 30 * MIB, 4 * MIB, MIB // 2, MIB // 16):
        server.request("PUT", f"/leases/{lease['id']}", {"ttl_seconds": 100}).expect()
        held = re.search(r"\nroomd_daemon_held_bytes (\d+)", server.get("/metrics").text)
        assert 510 * MIB < int(held[1]) < 513 * MIB


def test_a_waiting_request_is_charged_for_its_tree(start):
    server = start()
    with frozen(engine_pid(server)):
        waiting = server.send("POST", COMPLETIONS, completion(padding=[0] * 500_000))
        wait_until(lambda: 30 * MIB < account(server)["held_bytes"] < 50 * MIB, "the charge")
    waiting.read().expect()


def test_a_render_is_refused_for_memory_and_not_as_the_templates_fault(roomd, tiny_model, tmp_path):
    (tmp_path / "t.jinja").write_text(
        "{% set ns = namespace(all=[]) %}"
        "{% for i in range(16 if messages[0].content == 'Grow' else 0) %}"
        "{% set ns.all = ns.all + [('x' * 500000) ~ i] %}{% endfor %}{{ messages[0].content }}"
    )
    growing = chat(messages=[{"role": "user", "content": "Grow"}])
    server = roomd(tiny_model, chat_template=tmp_path / "t.jinja")
    server.post(CHAT, growing).expect()
    with filled(server, 30 * MIB, 4 * MIB, MIB // 2):
        error_of(server.post(CHAT, growing), 429, "queue_full")
    wait_until(lambda: account(server)["held_bytes"] < MIB, "the room to come back")
    server.post(CHAT, growing).expect()


def test_some_of_a_burst_that_overfills_the_account_get_through(
    roomd, tiny_model, template_file, tmp_path
):
    machine = Machine(tmp_path / "root", available=0)
    server = roomd(tiny_model, chat_template=template_file(tool_use.TEMPLATE), probe_root=machine)
    wait_until(lambda: account(server)["ceiling_bytes"] == 64 * MIB, "the ceiling")
    turns = [{"role": ("user", "assistant")[i % 2], "content": "x"} for i in range(16_001)]
    body = json.dumps(chat(messages=turns)).encode()
    server.post("/apply-template", body).expect()
    for _ in range(5):
        wait_until(lambda: account(server)["held_bytes"] < MIB, "the room to come back")
        burst = [server.send("POST", "/apply-template", body) for _ in range(8)]
        assert {answer.read().status for answer in burst} - {429} == {200}


@pytest.mark.unsanitized
def test_the_values_in_calls_arguments_count_with_the_body(start):
    server = start()
    for calls, values in ((3, 1_500_000), (1, 2_100_000)):
        error_of(server.post(CHAT, calls_with_values(calls, values)), 413, "request_too_large")
    assert peak_bytes(server) < 64 * MIB
    server.post(CHAT, calls_with_values(3, 10)).expect()


def test_the_ceiling_follows_the_room_that_the_host_has(start, tmp_path):
    machine = Machine(tmp_path / "root")
    server = start(probe_root=machine, host_reserve="1GiB", memory_limit="3MiB")

    def await_ceiling(size_bytes):
        wait_until(lambda: abs(account(server)["ceiling_bytes"] - size_bytes) < MIB, "the ceiling")

    await_ceiling(512 * MIB)
    machine.set(available=300 * MIB)
    await_ceiling(150 * MIB)
    machine.set(available=0)
    await_ceiling(64 * MIB)
    refused = server.post(COMPLETIONS, completion(padding="x" * 30 * MIB))
    assert "while memory is short" in error_of(refused, 429, "queue_full")["message"]


def test_room_for_a_body_is_not_given_to_a_lease_too(start, tmp_path):
    machine = Machine(tmp_path / "root", available=2 * GIB)
    server = start(probe_root=machine, host_reserve=0, memory_limit=2 * GIB)
    everything = {"name": "all", "host_bytes": 2 * GIB}
    client, status = announce(server, 30 * MIB)
    with client:
        assert status == 100
        error = server.post("/leases", everything).expect(503)["error"]
        assert (error["bound_by"], error["over_budget_bytes"]) == ("host", 60 * MIB)
        assert error["terms"]["host"]["model_bytes"] == 0
        assert error["terms"]["limit"]["headroom_bytes"] == 2 * GIB
    wait_until(lambda: account(server)["pending_bytes"] == 0, "the room to come back")
    server.post("/leases", everything | {"padding": "x" * 4 * MIB}).expect(201)


@pytest.mark.parametrize(
    "inputs", [256, pytest.param(2048, marks=[pytest.mark.slow, pytest.mark.unsanitized])]
)
def test_unread_answers_are_held_as_vectors_and_written_in_pieces(start, inputs):
    server = start()
    answers = [server.send("POST", EMBEDDINGS, wide_embedding(inputs)) for _ in range(5)]
    assert [answer.status for answer in answers] == [200] * 5
    vectors_bytes = 5 * inputs * WIDE["width"] * 4
    assert vectors_bytes < account(server)["held_bytes"] < vectors_bytes + 16 * MIB
    if inputs == 2048:
        assert peak_bytes(server) < vectors_bytes + 40 * MIB
    data = answers[0].read().expect()["data"]
    assert [(each["index"], len(each["embedding"])) for each in data] == [
        (index, WIDE["width"]) for index in range(inputs)
    ]
    for answer in answers:
        answer.close()
    wait_until(lambda: account(server)["held_bytes"] < MIB, "the room to come back")
    assert server.post(EMBEDDINGS, wide_embedding(1)).headers["Content-Length"]


def test_an_inputs_rows_are_written_one_at_a_time(roomd, wide_model):
    """The first input fills the first piece, after which nothing can be refused."""
    server = roomd(wide_model, pooling="none")
    body = {"model": "wide", "input": [[65] * 30, [66] * 300]}
    with server.send("POST", "/embedding", body) as answer:
        start = answer.response.read(3 * MIB)
        assert account(server)["held_bytes"] < 330 * WIDE["width"] * 4 + 8 * MIB
        entries = json.loads(start + answer.response.read())
    assert [(each["index"], len(each["embedding"])) for each in entries] == [(0, 30), (1, 300)]
    assert {len(row) for each in entries for row in each["embedding"]} == {WIDE["width"]}


def test_a_long_text_is_written_in_pieces(start):
    server = start()
    text = "\x01é" * MIB
    body = chat(messages=[{"role": "user", "content": text}])
    with server.send("POST", "/apply-template", body) as answer:
        start = answer.response.read(100)
        # The body's tree, the render with its marks and the answer each have the text unescaped.
        assert account(server)["held_bytes"] < 6 * len(text.encode()) + 2 * MIB
        assert json.loads(start + answer.response.read())["prompt"].startswith(text)


def test_lists_are_whole_or_refused_when_the_account_is_full(roomd, tiny_model, template_file):
    template = template_file(tool_use.TEMPLATE + "{#" + "x" * 900_000 + "#}")
    server, spared = (roomd(tiny_model, chat_template=template) for _ in range(2))
    for _ in range(256):
        server.post(COMPLETIONS, completion(model="absent")).expect(404)
    lists = [("GET", path, None) for path in ("/props?model=tiny", "/api/tags", "/v1/models")]
    lists.append(("POST", "/api/show", {"model": "tiny"}))
    with filled(server, 30 * MIB, 4 * MIB, MIB // 2, MIB // 16):
        for request in [*lists, ("GET", "/requests", None)]:
            refused = server.request(*request)
            assert refused.status == 429 and "queue_full" in refused.text, request
        for path in ("/api/version", "/api/ps", "/budget", "/budget/history", "/leases"):
            server.get(path).expect()
    wait_until(lambda: account(server)["held_bytes"] < MIB, "the room to come back")
    for request in lists:
        got, wanted = (each.request(*request).text for each in (server, spared))
        assert "tools" in got and got.replace(str(server.folder), str(spared.folder)) == wanted


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("available_bytes", "ceiling_bytes"), [(GIB * 100, 512 * MIB), (64 * MIB, 64 * MIB)]
)
def test_500_greedy_clients_stay_within_the_ceiling(
    start, tmp_path, available_bytes, ceiling_bytes
):
    machine = Machine(tmp_path / "root")
    server = start(probe_root=machine, host_reserve=0)
    for name in ("tiny", "wide"):
        load(server, name).expect()
    machine.set(available=available_bytes)
    wait_until(lambda: account(server)["ceiling_bytes"] == ceiling_bytes, "the ceiling")
    requests = [(path, json.dumps(body).encode()) for path, body in greedy_requests()]
    together = threading.Barrier(500)

    def ask(index):
        together.wait()
        answer = server.send("POST", *requests[index % len(requests)], timeout_s=300)
        return answer, answer.status

    with ThreadPoolExecutor(500) as pool:
        answers, statuses = zip(*pool.map(ask, range(500)), strict=True)
    server.post(COMPLETIONS, completion()).expect()
    for answer in answers:
        answer.close()
    print(Counter(statuses), f"peak {peak_bytes(server) / MIB:.0f} MiB")
    assert {200, 429} <= set(statuses) <= {200, 413, 429}
    # Each connection also has a stack and a buffer.
    assert peak_bytes(server) < ceiling_bytes + 64 * MIB
