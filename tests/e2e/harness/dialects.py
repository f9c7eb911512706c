"""What the tests of the Responses and Messages APIs share."""

import json
from typing import Literal

import httpx2
import pydantic

from .answers import replay
from .models import END_OF_TURN
from .programs import BUILD, run
from .tool_use import TEMPLATE

CALL_START = END_OF_TURN + 3  # <tool_call>
# Random weights would reason without end before a forced call, and go on after it.
TERSE = {"logit_bias": {str(CALL_START): 50, str(END_OF_TURN): 100}, "seed": 1}
ONLY_A = {"logit_bias": {str(ord("A")): 100}}


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]


def replaying(sdk, pieces):
    """An SDK client that checks every type, and whose model says `pieces`."""

    def answer(request):
        body = json.loads(request.content)
        kind = "text/event-stream" if body.get("stream") else "application/json"
        text = replay(request.url.path, body, TEMPLATE, pieces)
        return httpx2.Response(200, text=text, headers={"Content-Type": kind})

    base_url = "http://127.0.0.1" + ("/v1" if sdk.__name__ == "OpenAI" else "")
    transport = httpx2.Client(transport=httpx2.MockTransport(answer))
    return sdk(
        base_url=base_url, api_key="none", http_client=transport, _strict_response_validation=True
    )


def translated(path, body):
    """The conversation that a route makes of a request."""
    return json.loads(run([BUILD / "tests/tools/read_request", path, json.dumps(body)]).stdout)


def call(call_id, name, arguments):
    """As a conversation holds it."""
    text = json.dumps(arguments, separators=(",", ":"))
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
