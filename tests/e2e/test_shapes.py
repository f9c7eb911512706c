"""What `auto` chooses for a model, and how its extra gives way, with real engines."""

import os
import resource
import shutil
from contextlib import ExitStack

import pytest

from harness import BUILD, run, wait_until
from harness.machine import GIB, MIB, Machine
from harness.room import ask, budget, events, lease, load, loaded, model, plan, refusal

LIMIT = 16 * GIB
TRAINED = 262144


@pytest.fixture(scope="module")
def large(make_model, tmp_path_factory):
    """Two models that count as large by the holes at their ends, and take 1 KiB a token."""
    folder = tmp_path_factory.mktemp("large")
    weights = make_model("long", context=TRAINED, layers=4)
    for name in ("one", "two"):
        os.truncate(shutil.copy(weights, folder / f"{name}.gguf"), 256 * MIB)
    return folder / "one.gguf", folder / "two.gguf"


@pytest.fixture
def box(roomd, tmp_path):
    """As `roomd`, on a made-up host of which models and leases may have LIMIT."""
    machine = Machine(tmp_path / "root")
    return lambda *files, **flags: roomd(*files, probe_root=machine, memory_limit=LIMIT, **flags)


def listed_context(server, name):
    return server.get(f"/v1/models/{name}").expect()["context_length"]


def basic_bytes(server, name):
    planned = plan(server, name)
    return planned["required_bytes"] - planned["shape"]["extra_bytes"]


def test_a_large_model_gets_a_long_context_and_eight_slots(box, large):
    server = box(*large)
    assert listed_context(server, "one") == TRAINED
    planned = plan(server, "one")
    shape = planned["shape"]
    assert (planned["context"], shape["parallel"], shape["kv_layout"]) == (TRAINED, 8, "unified")
    assert 0 < shape["extra_bytes"] <= shape["allowance_bytes"] == GIB
    shown = run([BUILD / "roomctl", "--url", server.url, "plan", "one"]).stdout
    assert "auto may add about 1.00 GiB: four times the model's weights" in " ".join(shown.split())

    error = ask(server, "one", prompt="1" * (TRAINED + 1)).read().expect(400)["error"]
    assert error["context_length"] == TRAINED


def test_the_choice_follows_the_size_of_the_box_and_not_what_is_free(roomd, large, tmp_path):
    def choice(name, **figures):
        server = roomd(large[0], probe_root=Machine(tmp_path / name, **figures))
        return listed_context(server, "one"), plan(server, "one")["shape"]["allowance_bytes"]

    assert choice("full", total=8 * GIB, available=2 * GIB) == (TRAINED, 8 * GIB // 10)
    assert choice("small", total=4 * GIB, available=3 * GIB) == (32768, 0)


def test_a_small_model_keeps_its_basic_shape(box, make_model):
    planned = plan(box(make_model("small", context=TRAINED)), "small")
    assert (planned["context"], planned["shape"]["parallel"]) == (32768, 4)
    assert "smaller than 256 MiB" in planned["shape"]["reason"]


def test_a_model_takes_a_smaller_shape_and_evicts_nobody_for_its_extra(box, large, tiny_model):
    server = box(*large, tiny_model)
    held = load(server, "tiny").expect()["required_bytes"]
    lease(server, host=LIMIT - held - basic_bytes(server, "one")).expect(201)
    assert f"it would take context {TRAINED}" in plan(server, "one")["shape"]["reason"]

    ask(server, "one").read().expect()

    assert loaded(server) == {"tiny", "one"}
    assert listed_context(server, "one") == model(server, "one")["context"] == 32768
    error = ask(server, "one", prompt="1" * 40000).read().expect(400)["error"]
    assert error["context_length"] == 32768
    assert f"it would be {TRAINED}, but there is no memory" in error["message"]
    body = {"model": "one", "max_tokens": 1, "messages": [{"role": "user", "content": "1" * 40000}]}
    assert "there is no memory" in server.post("/v1/messages", body).expect(400)["error"]["message"]
    assert loaded(server) == {"tiny", "one"} and not events(server, "unloading")


@pytest.mark.parametrize("busy", [False, True])
def test_a_prompt_that_needs_a_larger_shape_gets_it_once_that_has_room(box, large, busy):
    server = box(large[0])
    held = lease(server, host=LIMIT - basic_bytes(server, "one")).expect(201)
    ask(server, "one").read().expect()
    server.request("DELETE", f"/leases/{held['id']}").expect()
    assert f"room again for context {TRAINED}" in plan(server, "one")["shape"]["reason"]
    ask(server, "one").read().expect()
    assert listed_context(server, "one") == 32768
    body = {"model": "one", "prompt": "a", "max_tokens": 30000, "ignore_eos": True}

    with ExitStack() as stack:
        if busy:
            next(iter(stack.enter_context(server.stream("/v1/completions", body))))
        # Reading all of the prompt would take minutes, so it is only seen to begin.
        long = ask(server, "one", prompt="1" * 40000)
        if busy:
            wait_until(lambda: model(server, "one")["state"] == "draining", "the answer's end")

    def is_served():
        entry = model(server, "one")
        return (entry["state"], entry.get("context"), entry.get("requests")) == (
            "ready",
            TRAINED,
            1,
        )

    wait_until(is_served, "the larger shape")
    server.wait_for_log("a prompt needs its shape")
    long.close()


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.plain_engine
def test_an_idle_model_shrinks_for_another_and_both_stay(box, large, pinned):
    server = box(*large, config=f"[model one]\npinned = {pinned}\n")
    room = basic_bytes(server, "one") + basic_bytes(server, "two")
    assert plan(server, "one")["required_bytes"] > basic_bytes(server, "one")
    load(server, "one").expect()
    lease(server, host=LIMIT - room).expect(201)

    ask(server, "two").read().expect()

    wait_until(lambda: loaded(server) == {"one", "two"}, "both to be loaded")
    assert [listed_context(server, name) for name in ("one", "two")] == [32768, 32768]
    for name in ("one", "two", "one"):
        ask(server, name).read().expect()
    assert not events(server, "evicting")


@pytest.mark.plain_engine
def test_a_pinned_model_gives_a_lease_no_more_of_its_extra_than_it_must(box, large):
    server = box(large[0], pinned=True)
    basic = basic_bytes(server, "one")
    need = load(server, "one").expect()["required_bytes"]
    assert refusal(lease(server, host=LIMIT - basic + 1))["over_budget_bytes"] == 1
    assert model(server, "one")["context"] == TRAINED

    lease(server, host=LIMIT - need + 1).expect(201)

    wait_until(lambda: loaded(server) == {"one"}, "the model to be back")
    assert 32768 < listed_context(server, "one") < TRAINED
    assert budget(server)["terms"]["limit"]["headroom_bytes"] >= 0


@pytest.mark.unsanitized
def test_a_shape_that_the_allocator_refuses_gives_way_to_a_smaller_one(box, large):
    server = box(large[0])
    assert plan(server, "one")["context"] == TRAINED
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (400 * MIB, resource.RLIM_INFINITY))

    ask(server, "one").read().expect()

    assert events(server, "failed")
    assert listed_context(server, "one") < TRAINED


def test_a_context_past_the_trained_length_is_warned_of(roomd, tiny_model, embedding_model):
    server = roomd(tiny_model, embedding_model, context="8k")
    assert listed_context(server, embedding_model.stem) == 512
    assert listed_context(server, "tiny") == 8192
    assert "passes the 2048 tokens" in plan(server, "tiny")["shape"]["reason"]
    load(server, "tiny").expect()
    server.wait_for_log("'tiny' was trained for 2048 tokens")


def test_context_max_is_the_trained_length(roomd, tiny_model, make_model):
    small = make_model("small", context=TRAINED)
    server = roomd(tiny_model, small, config="[roomd]\ncontext = Max\nmin_context = 4k\n")
    assert [listed_context(server, name) for name in ("tiny", "small")] == [2048, TRAINED]
