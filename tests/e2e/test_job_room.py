"""An engine's ceiling on jobs: what is charged to it, and who goes first."""

import contextlib
import json
import random
import select
from pathlib import Path

import pytest

from harness import room, wait_until
from harness.answers import COMPLETIONS, chat, completion, engine_pid


@pytest.mark.slow
def test_a_short_request_passes_batches_that_wait_for_room(roomd, embedding_model):
    server = roomd(embedding_model)
    name = embedding_model.stem
    room.load(server, name).expect()
    batch = {"model": name, "input": ["!" * 500] * 2000}  # a million tokens, or 4 MB
    with contextlib.ExitStack() as stack:
        batches = [server.send("POST", "/v1/embeddings", batch) for _ in range(17)]
        for pending in batches:
            stack.callback(pending.close)
        wait_until(lambda: room.model(server, name)["requests"] == len(batches))
        assert server.post("/v1/embeddings", {"model": name, "input": "word"}).expect()["data"]


@pytest.mark.unsanitized
def test_many_choices_under_a_large_grammar_are_within_the_plan(roomd, tiny_model):
    server = roomd(tiny_model, parallel=128, context=256)
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghijklmnop", k=24)) for _ in range(10_000)]
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"enum": words}}}
    body = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "n": 128}
    answer = server.post("/v1/chat/completions", body | {"response_format": form}).expect()
    said = [json.loads(choice["message"]["content"]) for choice in answer["choices"]]
    assert len(said) == 128 and set(said) <= set(words)
    with open(f"/proc/{engine_pid(server)}/status") as status:
        peak_kib = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert peak_kib * 1024 < room.model(server, "tiny")["required_bytes"]
    assert not room.events(server, "plan_raised")


def test_two_huge_prompts_leave_a_reader_for_a_short_one(roomd, tiny_model):
    server = roomd(tiny_model)
    stat = Path(f"/proc/{engine_pid(server)}/stat")

    def cpu_ticks():
        return int(stat.read_text().rpartition(")")[2].split()[11])

    huge = chat(messages=[{"role": "user", "content": "some words " * 400_000}])
    with contextlib.ExitStack() as stack:
        counts = [server.send("POST", "/v1/messages/count_tokens", huge) for _ in range(2)]
        sockets = [stack.enter_context(count).connection.sock for count in counts]
        wait_until(lambda: room.model(server, "tiny")["requests"] == 2)
        before = cpu_ticks()
        wait_until(lambda: cpu_ticks() > before + 5, "the tokenizing")
        server.post(COMPLETIONS, completion()).expect()
        assert not select.select(sockets, [], [], 0)[0]
        assert [count.status for count in counts] == [200, 200]
