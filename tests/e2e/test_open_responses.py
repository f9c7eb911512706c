"""The members that the Open Responses schema and the vendors' own schemas require."""

import json

import anthropic
import openai
import pytest

from harness.answers import replay
from harness.dialects import replaying
from harness.tool_use import CITY, SAID, TEMPLATE

NULL = type(None)
NUMBER = (int, float)
RESPONSE = {
    "completed_at": (int, NULL),
    "previous_response_id": NULL,
    "background": bool,
    "service_tier": str,
    "top_logprobs": int,
    "presence_penalty": NUMBER,
    "frequency_penalty": NUMBER,
    "temperature": NUMBER,
    "top_p": NUMBER,
    "max_output_tokens": (int, NULL),
    "max_tool_calls": (int, NULL),
    "safety_identifier": (str, NULL),
    "prompt_cache_key": (str, NULL),
}
WEATHER = {"type": "function", "name": "weather", "parameters": CITY}


def events_of(**fields):
    body = {"model": "tiny", "input": "Hi", "stream": True, "tools": [WEATHER]} | fields
    lines = replay("/v1/responses", body, TEMPLATE, [SAID]).splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


def test_every_response_object_has_every_member():
    events = events_of(reasoning={"effort": "low"}, text={"verbosity": "low"}, prompt_cache_key="k")
    responses = [event["response"] for event in events if "response" in event]
    for response in responses:
        assert [
            name for name, kind in RESPONSE.items() if not isinstance(response[name], kind)
        ] == []
        assert response["tools"] == [WEATHER | {"description": None, "strict": False}]
        assert response["reasoning"] == {"effort": "low", "summary": None}
        assert response["text"] == {"verbosity": "low", "format": {"type": "text"}}
        assert response["prompt_cache_key"] == "k"
    assert [response["completed_at"] is None for response in responses] == [True, True, False]


def test_finished_arguments_name_their_function():
    done = [event for event in events_of() if event["type"].endswith("arguments.done")]
    assert done[0]["name"] == "weather"


def test_a_chat_message_has_a_refusal():
    client = replaying(openai.OpenAI, ["Hi"])
    answer = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "a"}])
    assert answer.choices[0].message.to_dict()["refusal"] is None


@pytest.fixture(scope="module")
def server(module_roomd, make_model):
    return module_roomd(make_model("tiny"), temperature=0.25, max_tokens=2)


def test_a_response_tells_the_settings_in_force(server):
    answer = server.post("/v1/responses", {"model": "tiny", "input": "Hi", "top_p": 0.5}).expect()
    told = [answer[name] for name in ("temperature", "top_p", "max_output_tokens")]
    assert told == [0.25, 0.5, 2]


def test_anthropics_client_reads_the_model_list(server):
    client = anthropic.Anthropic(
        base_url=server.anthropic.base_url, api_key="none", _strict_response_validation=True
    )
    page = client.models.list()
    assert (page.has_more, page.first_id, page.last_id) == (False, "tiny", "tiny")
    assert client.models.retrieve("tiny").created_at == page.data[0].created_at
    assert "display_name" not in server.get("/v1/models/tiny").expect()
