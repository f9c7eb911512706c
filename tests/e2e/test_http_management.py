"""The model list, and the routes that relay to admission."""

import pytest

from harness import wait_until
from harness.answers import COMPLETIONS, completion, error_of


def state_of(server, model):
    states = {m["id"]: m["state"] for m in server.get("/budget").expect()["models"]}
    return states.get(model, "unloaded")


def test_models_aliases_and_awkward_ids(roomd, tiny_model):
    server = roomd(tiny_model, config="[model tiny]\nalias = org/small é\ncontext = 512\n")
    (listed,) = server.openai.models.list()
    assert (listed.id, listed.object, listed.owned_by) == ("tiny", "model", "roomd")
    assert (listed.context_length, listed.aliases) == (512, ["org/small é"])
    assert server.openai.models.retrieve("org/small é") == listed
    assert server.get("/models/org/small%20%C3%A9/plan").expect()["fits"]
    assert server.post(COMPLETIONS, completion(model="org/small é")).json["model"] == "org/small é"
    assert server.get("/v1/models?client_version=1.0").expect()["models"] == []


def test_load_and_unload_a_model_whose_file_goes(tiny_server, tiny_model):
    tiny_server.add_copy(tiny_model, "brief")
    tiny_server.post("/models/brief/load").expect()
    assert state_of(tiny_server, "brief") == "ready"
    (tiny_server.models_dir / "brief.gguf").unlink()
    tiny_server.post("/models/brief/unload").expect()
    assert state_of(tiny_server, "brief") == "unloaded"
    for action in ("load", "unload"):
        error_of(tiny_server.post(f"/models/never/{action}"), 404, "model_not_found")


def test_events_after(tiny_server):
    tiny_server.post("/models/tiny/load").expect()
    assert tiny_server.get("/events").expect()["events"]
    assert tiny_server.get(f"/events?after={2**62}").expect()["events"] == []
    for after in ("", "x", "-1", "9" * 30):
        error_of(tiny_server.get(f"/events?after={after}"), 400, "invalid_request")


@pytest.mark.parametrize("stream", [False, True])
def test_final_refusal(roomd, tiny_model, stream):
    answer = roomd(tiny_model, memory_limit="1MiB").post(COMPLETIONS, completion(stream=stream))
    error = error_of(answer, 503, "no_room")
    assert error["message"].startswith(f"no room: {error['over_budget_bytes']} bytes over budget")
    assert (error["type"], error["param"]) == ("insufficient_memory", "model")
    assert (answer.headers["x-should-retry"], answer.headers["Retry-After"]) == ("false", None)


def test_lease_life_and_retryable_refusal(roomd):
    server = roomd(memory_limit="3MiB")
    ask = {"name": "train", "host_bytes": 2 << 20}
    lease = server.post("/leases", ask).expect(201)
    path = f"/leases/{lease['id']}"
    assert lease["ttl_seconds"] == 60
    refused = server.post("/leases", ask)
    assert error_of(refused, 503, "no_room")["over_budget_bytes"] == 1 << 20
    assert 1 <= int(refused.headers["Retry-After"]) <= 59 and not refused.headers["x-should-retry"]
    server.request("PUT", path).expect()
    server.request("PUT", path, {"held_host_bytes": 5}).expect()
    kept = server.get(path).expect()
    assert (kept["host_bytes"], kept["held_host_bytes"]) == (2 << 20, 5)
    assert [each["id"] for each in server.get("/leases").expect()["leases"]] == [lease["id"]]
    server.request("DELETE", path).expect()
    error_of(server.get(path), 404, "lease_not_found")


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "name": [None, "", 1, "x" * 128],
        "host_bytes": ["1GiB", -1, 0.5, 2**50 + 1],
        "ttl_seconds": [0, "60", 10**9],
        "wait_seconds": [-1],
    }.items(),
)
def test_bad_lease_fields(tiny_server, name, values):
    for value in values:
        answer = tiny_server.post("/leases", {"name": "a", "host_bytes": 1, name: value})
        assert error_of(answer, 400, "invalid_request")["param"] == name


def test_a_what_if_plan_leaves_no_trace(roomd, tiny_model):
    server = roomd(tiny_model, context=512, pinned=True, memory_limit="400MiB")
    cold = server.get("/models/tiny/plan?context=98304").expect()
    (model,) = server.get("/budget").expect()["models"]
    assert (model["state"], model["required_bytes"]) == ("unloaded", None)
    loaded = server.post("/models/tiny/load").expect()
    (stored,) = wait_until(lambda: list(server.state_dir.glob("plans/*.json")), "the stored plan")
    before = stored.read_bytes()

    plan = server.get("/models/tiny/plan?context=98304").expect()
    assert (plan["context"], plan["fits"], plan["would_evict"]) == (98304, True, [])
    configured = server.get("/models/tiny/plan").expect()
    # It fits only in the room of the engine that it would replace.
    assert plan["required_bytes"] == cold["required_bytes"] > plan["headroom_bytes"]
    assert configured["context"] == 512
    (model,) = server.get("/budget").expect()["models"]
    assert (model["state"], model["pid"], model["context"]) == ("ready", loaded["pid"], 512)
    for context in ("", "0", "-1", "8k", 2**20 + 1):
        error_of(server.get(f"/models/tiny/plan?context={context}"), 400, "invalid_request")
    server.stop()
    assert [path.read_bytes() for path in server.state_dir.glob("plans/*")] == [before]
