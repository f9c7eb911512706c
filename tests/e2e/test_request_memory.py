"""The account that bodies, trees, renders and unsent answers share, and the daemon's real size."""

import contextlib
import re
from pathlib import Path

import pytest

from harness import wait_until
from harness.answers import CHAT, COMPLETIONS, chat, completion, engine_pid, error_of, frozen
from harness.greed import calls_with_values, wide_embedding
from harness.machine import MIB

EMBEDDINGS = "/v1/embeddings"
WIDTH = 4096
# Shows the calls, so that their arguments are parsed.
TEMPLATE = "{% for m in messages %}{{ m.content }}{{ m.tool_calls }}{% endfor %}"


@pytest.fixture(scope="module")
def wide_model(make_model):
    return make_model("wide", width=WIDTH, layers=1, feed_forward=32)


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


def test_a_waiting_request_is_charged_for_its_tree(start):
    server = start()
    with frozen(engine_pid(server)):
        waiting = server.send("POST", COMPLETIONS, completion(padding=[0] * 500_000))
        wait_until(lambda: 30 * MIB < account(server)["held_bytes"] < 50 * MIB, "the charge")
    waiting.read().expect()


def test_a_render_is_refused_for_memory_and_not_as_the_templates_fault(roomd, tiny_model, tmp_path):
    (tmp_path / "t.jinja").write_text(
        "{% set ns = namespace(all=[]) %}{% for i in range(16) %}"
        "{% set ns.all = ns.all + [('x' * 500000) ~ i] %}{% endfor %}{{ messages[0].content }}"
    )
    server = roomd(tiny_model, chat_template=tmp_path / "t.jinja")
    server.post(CHAT, chat()).expect()
    with filled(server, 30 * MIB, 4 * MIB, MIB // 2):
        error_of(server.post(CHAT, chat()), 429, "queue_full")
    wait_until(lambda: account(server)["held_bytes"] < MIB, "the room to come back")
    server.post(CHAT, chat()).expect()


@pytest.mark.unsanitized
def test_the_values_in_calls_arguments_count_with_the_body(start):
    server = start()
    for calls, values in ((3, 1_500_000), (1, 2_100_000)):
        error_of(server.post(CHAT, calls_with_values(calls, values)), 413, "request_too_large")
    assert peak_bytes(server) < 64 * MIB
    server.post(CHAT, calls_with_values(3, 10)).expect()


@pytest.mark.parametrize(
    "inputs", [256, pytest.param(2048, marks=[pytest.mark.slow, pytest.mark.unsanitized])]
)
def test_unread_answers_are_held_as_vectors_and_written_in_pieces(start, inputs):
    server = start()
    answers = [server.send("POST", EMBEDDINGS, wide_embedding(inputs)) for _ in range(5)]
    assert [answer.status for answer in answers] == [200] * 5
    vectors_bytes = 5 * inputs * WIDTH * 4
    assert vectors_bytes < account(server)["held_bytes"] < vectors_bytes + 16 * MIB
    if inputs == 2048:
        assert peak_bytes(server) < vectors_bytes + 40 * MIB
    data = answers[0].read().expect()["data"]
    assert [(each["index"], len(each["embedding"])) for each in data] == [
        (index, WIDTH) for index in range(inputs)
    ]
    for answer in answers:
        answer.close()
    wait_until(lambda: account(server)["held_bytes"] < MIB, "the room to come back")
    assert server.post(EMBEDDINGS, wide_embedding(1)).headers["Content-Length"]
