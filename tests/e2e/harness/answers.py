"""Small requests and checks that the API's tests share."""

import contextlib
import json
import os
import signal

from .programs import BUILD, run

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"


def completion(**fields):
    return {"model": "tiny", "prompt": "Hi", "max_tokens": 4} | fields


def chat(**fields):
    messages = [{"role": "user", "content": "Hi"}]
    return {"model": "tiny", "messages": messages, "max_tokens": 4} | fields


def error_of(response, status, code):
    """Asserts the envelope, and returns the error in it."""
    error = response.expect(status)["error"]
    assert response.headers["Content-Type"] == "application/json"
    assert error.keys() >= {"message", "type", "code", "param"}
    assert error["code"] == code, error
    return error


def engine_pid(server, model="tiny"):
    """Loads the model, if need be."""
    server.post(f"/models/{model}/load").expect()
    return next(m["pid"] for m in server.get("/budget").json["models"] if m["id"] == model)


@contextlib.contextmanager
def frozen(pid):
    """Holds an engine still, so that a request stays at the stage it has reached."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def replay(path, body, template, pieces):
    """The body that the route answers with when the model says `pieces`."""
    program = BUILD / "tests/tools/replay_answer"
    return run([program, path, json.dumps(body), template, *pieces]).stdout
