"""/v1/responses, through OpenAI's SDK."""

import itertools
import json
import os
import signal

import openai
import pytest

from harness.answers import engine_pid, error_of, frozen
from harness.dialects import ONLY_A, TERSE, Capital, call, replaying, translated
from harness.room import refusal
from harness.tool_use import CITY, SAID, TEMPLATE, VISITORS_TEMPLATE

RESPONSES = "/v1/responses"
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}


def function(name):
    return {"type": "function", "name": name, "parameters": CITY, "strict": False}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "", "tools": list(tools)}


PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: hunk+"},
}
TOOLS = [function("weather"), function("time")]
MIXED = [PATCH, namespace("mcp__maps", function("find")), {"type": "web_search"}]
SAID_MIXED = (
    '<tool_call>\n{"name": "apply_patch", "arguments": {"input": "*** Begin\\n+\\"é\\""}}\n'
    '</tool_call>\n<tool_call>\n{"name": "mcp__maps__find", "arguments": {"city":"Oslo"}}\n'
    "</tool_call>"
)


def ask(**fields):
    return {"model": "tiny", "input": "Hi", "max_output_tokens": 4} | fields


def whole(client, **fields):
    return client.responses.create(**ask(**fields))


def streamed(client, **fields):
    with client.responses.stream(**ask(**fields)) as stream:
        return list(stream)[-1].response


both_ways = pytest.mark.parametrize("answer", [whole, streamed])


@pytest.fixture(scope="module")
def server(module_roomd, make_model, template_file):
    template = template_file(TEMPLATE)
    return module_roomd(make_model("tiny", template=template))


@both_ways
def test_reasoning_text_and_two_calls(answer):
    response = answer(replaying(openai.OpenAI, SAID), tools=TOOLS)
    reasoning, _, *calls = response.output
    assert (reasoning.content[0].text, response.output_text) == ("Two places.", "Looking.")
    cities = [(item.name, json.loads(item.arguments)["city"]) for item in calls]
    assert cities == [("weather", "Köln"), ("time", "Oslo")]
    assert len({item.id for item in response.output}) == 4 and response.status == "completed"

    results = [{"type": "function_call_output", "call_id": c.call_id, "output": "3"} for c in calls]
    history = [item.to_dict(warnings=False) for item in response.output] + results
    turn, *tools = translated(RESPONSES, ask(input=history))["messages"]
    assert (turn["reasoning_content"], turn["content"]) == ("Two places.", "Looking.")
    assert [c["id"] for c in turn["tool_calls"]] == [tool["tool_call_id"] for tool in tools]


def test_every_event_in_order():
    client = replaying(openai.OpenAI, SAID + SAID_MIXED)
    events = list(whole(client, tools=TOOLS + MIXED, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))

    def item(stem, parts):
        inner = [f"{stem}.delta", f"{stem}.done"]
        inner = ["content_part.added", *inner, "content_part.done"] if parts else inner
        return ["output_item.added", *inner, "output_item.done"]

    types = [name for name, _ in itertools.groupby(e.type.split(".", 1)[1] for e in events)]
    assert types == [
        "created",
        "in_progress",
        *item("reasoning_text", parts=True),
        *item("output_text", parts=True),
        *item("function_call_arguments", parts=False) * 2,
        *item("custom_tool_call_input", parts=False),
        *item("function_call_arguments", parts=False),
        "completed",
    ]
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert done == events[-1].response.output
    for entry in done:
        deltas = (e.delta for e in events if e.type.endswith(".delta") and e.item_id == entry.id)
        fields = entry.to_dict()
        final = fields.get("arguments") or fields.get("input") or entry.content[0].text
        assert "".join(deltas) == final


@both_ways
def test_custom_and_namespaced_calls_come_back_as_offered(answer):
    patch, find = answer(replaying(openai.OpenAI, SAID_MIXED), tools=MIXED).output
    assert (patch.type, patch.input) == ("custom_tool_call", '*** Begin\n+"é"')
    assert (find.type, find.namespace, find.name) == ("function_call", "mcp__maps", "find")


def codex():
    """The shape of Codex's requests."""

    def message(role, *texts):
        parts = [{"type": "input_text", "text": text} for text in texts]
        return {"type": "message", "id": "msg_1", "role": role, "content": parts}

    find = {"type": "function_call", "namespace": "mcp__maps", "name": "find", "arguments": "{}"}
    return ask(
        instructions="You code.",
        input=[
            message("developer", "Skills", "Permissions"),
            message("user", "Fix it."),
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "web_search_call", "status": "completed"},
            {"type": "custom_tool_call", "call_id": "1", "name": "apply_patch", "input": "+a"},
            find | {"call_id": "2"},
            {"type": "custom_tool_call_output", "call_id": "1", "output": "Done"},
            {"type": "function_call_output", "call_id": "2", "output": [IMAGE]},
            {"type": "additional_tools", "tools": [namespace("functions", function("late"))]},
        ],
        tools=MIXED,
        tool_choice="auto",
        parallel_tool_calls=True,
        reasoning=None,
        store=False,
        include=["reasoning.encrypted_content"],
        prompt_cache_key="1",
        text={"verbosity": "low"},
        service_tier="auto",
        client_metadata={"turn_id": "1"},
    )


def test_codexs_conversation(server):
    conversation = translated(RESPONSES, codex())
    calls = [call("1", "apply_patch", {"input": "+a"}), call("2", "mcp__maps__find", {})]
    note = "[Image left out: this model reads only text]"
    assert conversation["messages"] == [
        {"role": "system", "content": "You code."},
        {"role": "developer", "content": "Skills\nPermissions"},
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "1", "content": "Done"},
        {"role": "tool", "tool_call_id": "2", "content": note},
    ]
    tools = {tool["function"]["name"]: tool["function"] for tool in conversation["tools"]}
    assert list(tools) == ["apply_patch", "mcp__maps__find", "late"]
    assert "hunk+" in tools["apply_patch"]["parameters"]["properties"]["input"]["description"]

    server.post(RESPONSES, codex()).expect()
    usage = server.stream(RESPONSES, codex()).chunks()[-1]["response"]["usage"]
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]
    assert usage["input_tokens_details"]["cached_tokens"] > usage["input_tokens"] - 10


@both_ways
def test_the_token_limit_makes_it_incomplete(server, answer):
    response = answer(server.openai, extra_body=ONLY_A)
    assert (response.output_text, response.usage.output_tokens) == ("AAAA", 4)
    assert response.status == response.output[0].status == "incomplete"
    assert response.incomplete_details.reason == "max_output_tokens"


@both_ways
@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("required", {"weather", "time", "find"}),
        ({"type": "function", "name": "time"}, {"time"}),
        ({"type": "function", "name": "find", "namespace": "maps"}, {"find"}),
        ({"type": "allowed_tools", "mode": "required", "tools": [function("time")]}, {"time"}),
    ],
)
def test_forced_calls(server, answer, choice, names):
    (item,) = answer(
        server.openai,
        tools=[*TOOLS, namespace("maps", function("find"))],
        tool_choice=choice,
        parallel_tool_calls=False,
        reasoning={"effort": "none"},
        max_output_tokens=400,
        extra_body=TERSE,
    ).output
    assert item.name in names and json.loads(item.arguments)["city"] in ("Köln", "Oslo")


def test_real_typed_parsing_and_tool_round_trip(roomd, real_model, tmp_path):
    (tmp_path / "tools.jinja").write_text(VISITORS_TEMPLATE)
    responses = roomd(
        real_model, context=512, chat_template=tmp_path / "tools.jinja"
    ).openai.responses
    greedy = ask(model=real_model.stem, temperature=0, max_output_tokens=64)
    question = {"input": "What is the capital of France?"}
    with responses.stream(**greedy | question, text_format=Capital) as stream:
        assert stream.get_final_response().output_parsed == Capital(city="Paris")

    history = [{"role": "user", "content": "How many people visited Paris today?"}]
    greedy |= {"input": history, "tools": [openai.pydantic_function_tool(Capital, name="visitors")]}
    (item,) = responses.parse(**greedy, tool_choice="required", parallel_tool_calls=False).output
    assert item.parsed_arguments == Capital(city="Paris")
    result = "Exactly 731 people visited Paris today."
    history += [item, {"type": "function_call_output", "call_id": item.call_id, "output": result}]
    assert "731" in responses.parse(**greedy | {"max_output_tokens": 12}).output_text


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole history"),
        ({"conversation": {"id": "1"}}, "conversation", "whole history"),
        ({"prompt": {"id": "1"}}, "prompt", "stores no"),
        ({"background": True}, "background", "stores no"),
        ({"input": [{"id": "msg_1"}]}, "input[0]", "item_reference"),
        ({"input": [{"type": "compaction"}]}, "input[0]", "compaction"),
        ({"input": [{"role": "user", "content": [IMAGE]}]}, "input[0].content[0]", "no images"),
        ({"input": []}, "input", "at least one"),
        ({"top_logprobs": 2}, "top_logprobs", "not supported"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type", "web_search"),
        ({"tools": TOOLS, "tool_choice": function("x")}, "tool_choice", "'x'"),
        ({"tools": [namespace("a", function("b")), function("a__b")]}, "tools[1].name", "clashes"),
        ({"tools": [function("f")] * 2049}, "tools[2048]", "2048"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "required"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, fields, param, words):
    error = error_of(server.post(RESPONSES, ask(**fields)), 400, "invalid_request")
    assert error["param"] == param and words in error["message"]


def test_overflow_is_a_400_or_a_failed_event(server):
    error = error_of(server.post(RESPONSES, ask(input="A" * 3000)), 400, "context_length_exceeded")
    assert (error["param"], error["context_length"]) == ("input", 2048)
    *_, last = whole(server.openai, input="A" * 3000, stream=True)
    assert (last.type, last.response.status) == ("response.failed", "failed")
    assert last.response.error.to_dict(warnings=False) == error


def test_refusal_and_unknown_model(roomd, tiny_model):
    full = roomd(tiny_model, memory_limit="1MiB")
    for stream in (False, True):
        error = refusal(full.post(RESPONSES, ask(stream=stream)))
        with pytest.raises(openai.InternalServerError) as raised:
            whole(full.openai, stream=stream)
        assert raised.value.body["over_budget_bytes"] == error["over_budget_bytes"]
        with pytest.raises(openai.NotFoundError, match="absent"):
            whole(full.openai, model="absent", stream=stream)


def test_heartbeats_in_the_stream_helper_and_an_engine_killed_mid_answer(roomd, make_model):
    server = roomd(make_model("tiny", context=32768), heartbeat="50ms", header_wait="50ms")
    pid = engine_pid(server)
    with frozen(pid):
        helper = server.openai.responses.stream(**ask(max_output_tokens=None), extra_body=ONLY_A)
        stream = helper.__enter__()
        assert [next(stream).type for _ in range(5)][1:] == ["response.in_progress"] * 4
    next(event for event in stream if event.type == "response.output_text.delta")
    os.kill(pid, signal.SIGKILL)
    events = list(stream)
    stream.close()
    assert "response.output_item.done" not in {event.type for event in events}
    assert (events[-1].type, events[-1].response.error.code) == ("response.failed", "engine_failed")
