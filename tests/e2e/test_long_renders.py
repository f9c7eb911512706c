"""A template that takes long keeps nobody else waiting, and stops when its client leaves."""

from pathlib import Path

import pytest

from harness import wait_until
from harness.answers import CHAT, chat, error_of

# On the word "slow", it takes all the steps that the request's size allows.
TEMPLATE = (
    "{% if messages[0].content == 'slow' %}{% for a in range(99999) %}{% for b in range(99999) %}"
    "{% endfor %}{% endfor %}{% endif %}{% for m in messages %}{{ m.content }}{% endfor %}"
)


def saying(*texts):
    roles = ("user", "assistant")
    return chat(messages=[{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)])


def cpu_ticks(server):
    return int(Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11])


def held_bytes(server):
    return server.get("/budget").expect()["daemon"]["held_bytes"]


@pytest.fixture
def rendering(roomd, tiny_model, template_file):
    """A server, and its client whose render would take many seconds."""
    server = roomd(tiny_model, chat_template=template_file(TEMPLATE))
    server.post(CHAT, chat()).expect()
    before = cpu_ticks(server)
    client = server.send("POST", CHAT, saying("slow", *["x" * 4000] * 4000))
    wait_until(lambda: cpu_ticks(server) > before + 30, "the render")
    yield server, client
    client.close()


def outcomes(server, name):
    lines = server.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if f'outcome="{name}"' in line)


def test_a_render_ends_when_its_client_leaves(rendering):
    server, client = rendering
    client.close()
    wait_until(lambda: held_bytes(server) < 1 << 20, "the render's end")
    # At its limit of steps, it would have failed.
    assert (outcomes(server, "cancelled"), outcomes(server, "failed")) == (1, 0)


def test_a_large_chat_does_not_wait_for_another_render(rendering):
    server, _ = rendering
    error_of(server.post(CHAT, saying("word " * 120_000)), 400, "context_length_exceeded")
    assert held_bytes(server) > 16_000_000
