"""What the daemon says of its requests: their records and their log lines."""

import shlex

from . import wait_until


def running(server, **options):
    return server.get("/requests", **options).expect()["running"]


def record_of(server, response, **options):
    """A request's record, once it has ended, which may be just after its last byte."""

    def ended():
        recent = server.get("/requests", **options).expect()["recent"]
        return next((each for each in recent if each.get("id") == wanted), None)

    wanted = response if isinstance(response, str) else response.headers["X-Request-Id"]
    return wait_until(ended, f"the record of {wanted}")


def wait_for_state(server, state):
    """The record of a running request, once one is in that state."""
    return wait_until(
        lambda: next((each for each in running(server) if each["state"] == state), None), state
    )


def line_of(server, request_id):
    """The pairs of a request's only log line, with its method and path."""
    method, path, *pairs = shlex.split(server.wait_for_log(rf"request {request_id} (\w.*)\n")[1])
    assert server.log.count(f": request {request_id} ") == 1
    return {"method": method, "path": path} | dict(pair.split("=", 1) for pair in pairs)


def hog(server, model="tiny"):
    """A request that takes every slot for minutes, unless it is closed."""
    body = {"model": model, "prompt": "A", "n": 128, "ignore_eos": True}
    return server.send("POST", "/v1/completions", body)
