"""Short ways to ask a running roomd for room."""

import contextlib
import os
import signal

from .programs import wait_until


def budget(server):
    return server.get("/budget").expect()


def model(server, name):
    """Its entry in /budget."""
    entries = [entry for entry in budget(server)["models"] if entry["id"] == name]
    return entries[-1] if entries else {"state": "unloaded"}


def loaded(server):
    return {entry["id"] for entry in budget(server)["models"] if entry["state"] == "ready"}


def plan(server, name):
    return server.get(f"/models/{name}/plan").expect()


def load(server, name):
    return server.post(f"/models/{name}/load")


def ask(server, name, **fields):
    """Sends a short completion without waiting for its answer."""
    body = {"model": name, "prompt": "a", "max_tokens": 2} | fields
    return server.send("POST", "/v1/completions", body)


def lease(server, device=0, host=0, **fields):
    body = {"name": "job", "device_bytes": device, "host_bytes": host, "ttl_seconds": 600}
    return server.post("/leases", body | fields)


def events(server, kind):
    return [event for event in server.get("/events").expect()["events"] if event["kind"] == kind]


def refusal(response):
    """Checks all that every refusal promises, and returns its error object."""
    error = response.expect(503)["error"]
    over = error["over_budget_bytes"]
    assert (error["type"], error["code"]) == ("insufficient_memory", "no_room"), error
    assert error["message"].startswith(f"no room: {over} bytes over budget")
    assert 0 < over == error["required_bytes"] - error["headroom_bytes"] - error["evictable_bytes"]
    assert error["terms"][error["bound_by"]]["state"] == "ok"
    if error["retryable"]:
        assert 1 <= int(response.headers["Retry-After"]) <= 59
        assert response.headers["x-should-retry"] != "false"
    else:
        assert response.headers["Retry-After"] is None
        assert response.headers["x-should-retry"] == "false"
    return error


@contextlib.contextmanager
def busy(server, name):
    """Keeps a model in mid-answer by pausing its engine, and then checks that answer."""
    pid = load(server, name).expect()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        answer = ask(server, name)
        wait_until(lambda: model(server, name)["requests"], "the request to be granted")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
    answer.read().expect()


def wait_for_queue(server, length):
    wait_until(lambda: len(budget(server)["waiting"]) == length, f"{length} waiting")
