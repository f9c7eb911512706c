"""/v1/messages, through Anthropic's SDK."""

import os
import signal

import anthropic
import pytest

from harness import END_OF_TURN
from harness.answers import engine_pid, error_of, frozen
from harness.dialects import ONLY_A, TERSE, Capital, call, replaying, translated
from harness.room import refusal
from harness.tool_use import CITY, SAID, TEMPLATE, VISITORS_TEMPLATE

MESSAGES, COUNT = "/v1/messages", "/v1/messages/count_tokens"
TOOLS = [{"name": name, "input_schema": CITY} for name in ("weather", "time")]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
CACHED = {"cache_control": {"type": "ephemeral"}}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(words):
    return {"type": "text", "text": words}


def ask(**fields):
    return {"model": "tiny", "max_tokens": 4, "messages": [user("Hi")]} | fields


def whole(client, **fields):
    return client.messages.create(**ask(**fields))


def streamed(client, **fields):
    with client.messages.stream(**ask(**fields)) as stream:
        return stream.get_final_message()


both_ways = pytest.mark.parametrize("answer", [whole, streamed])


@pytest.fixture(scope="module")
def server(module_roomd, make_model, template_file):
    template = template_file(TEMPLATE)
    return module_roomd(make_model("tiny", template=template), heartbeat="100ms")


@both_ways
def test_thinking_text_and_two_calls(answer):
    message = answer(replaying(anthropic.Anthropic, SAID), tools=TOOLS)
    thinking, said, *calls = message.content
    assert (thinking.thinking, said.text) == ("Two places.", "Looking.")
    assert [(c.name, c.input["city"]) for c in calls] == [("weather", "Köln"), ("time", "Oslo")]
    assert thinking.signature and calls[0].id != calls[1].id
    assert message.stop_reason == "tool_use"

    results = [{"type": "tool_result", "tool_use_id": c.id, "content": "3"} for c in calls]
    history = [user("Hi"), assistant([block.to_dict() for block in message.content]), user(results)]
    _, turn, *tools = translated(MESSAGES, ask(messages=history))["messages"]
    assert (turn["reasoning_content"], turn["content"]) == ("Two places.", "Looking.")
    assert [c["id"] for c in turn["tool_calls"]] == [tool["tool_call_id"] for tool in tools]


def test_half_a_call_is_still_an_object():
    client = replaying(anthropic.Anthropic, [SAID[: SAID.index("öln")]])
    assert isinstance(whole(client, tools=TOOLS).content[-1].input, dict)


def test_order_of_events(server):
    events = [e for e in server.stream(MESSAGES, ask(max_tokens=1) | ONLY_A) if e.name != "ping"]
    assert all(event.name == event.json["type"] for event in events)
    assert [event.name for event in events] == [
        "message_start",
        "content_block_start",
        "content_block_delta",
        "content_block_stop",
        "message_delta",
        "message_stop",
    ]


@both_ways
@pytest.mark.parametrize(
    ("fields", "said", "reason", "sequence"),
    [
        ({"extra_body": ONLY_A}, ["AAAA"], "max_tokens", None),
        ({"extra_body": ONLY_A, "stop_sequences": ["B", "AAA"]}, [], "stop_sequence", "AAA"),
        ({"extra_body": {"logit_bias": {str(END_OF_TURN): 100}}}, [], "end_turn", None),
    ],
)
def test_stop_reasons(server, answer, fields, said, reason, sequence):
    message = answer(server.anthropic, **fields)
    assert [block.text for block in message.content] == said
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)


def test_a_full_context_is_not_max_tokens(server):
    message = whole(server.anthropic, messages=[user("A" * 2000)], max_tokens=99, extra_body=ONLY_A)
    assert message.stop_reason == "model_context_window_exceeded"


@both_ways
@pytest.mark.parametrize(
    ("choice", "names"),
    [({"type": "any"}, {"weather", "time"}), ({"type": "tool", "name": "time"}, {"time"})],
)
def test_forced_calls(server, answer, choice, names):
    choice = choice | {"disable_parallel_tool_use": True}
    (use,) = answer(
        server.anthropic, tools=TOOLS, tool_choice=choice, max_tokens=400, extra_body=TERSE
    ).content
    assert use.name in names and use.input["city"] in ("Köln", "Oslo")


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({}, "none"),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}, "none"),
        ({"thinking": {"type": "adaptive"}}, None),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}, "max"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 31999}}, "high"),
    ],
)
def test_thinking_settings(fields, effort):
    assert translated(MESSAGES, ask(**fields))["effort"] == effort


def claude_code(attribution):
    """The shape of version 2.1's requests."""
    read = {"type": "tool_use", "id": "1", "name": "Read", "input": {"path": "a.png"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [text("a.png"), IMAGE]}
    failed = {"type": "tool_result", "tool_use_id": "2", "content": "No.", "is_error": True}
    return ask(
        system=[
            text(f"x-anthropic-billing-header: cc_version=2.1; cch={attribution};"),
            text("You code.") | CACHED,
            text("Be brief.") | CACHED,
        ],
        messages=[
            user([text("<system-reminder>Hm</system-reminder>"), text("Look.")]),
            {"role": "system", "content": "# Environment"},
            assistant([{"type": "redacted_thinking", "data": "x"}, read, read | {"id": "2"}]),
            user([result, failed, text("Well?") | CACHED]),
        ],
        tools=[
            {"name": "Read", "input_schema": {"type": "object"}, "defer_loading": True},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        metadata={"user_id": "{}"},
        thinking={"type": "adaptive", "display": "omitted"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        output_config={"effort": "high"},
    )


def test_claude_codes_conversation():
    conversation = translated(MESSAGES, claude_code(1))
    note = "a.png\n\n[Image left out: this model reads only text]"
    assert conversation["messages"] == [
        {"role": "system", "content": "You code.\n\nBe brief."},
        user("<system-reminder>Hm</system-reminder>\n\nLook."),
        {"role": "system", "content": "# Environment"},
        assistant("") | {"tool_calls": [call(n, "Read", {"path": "a.png"}) for n in "12"]},
        {"role": "tool", "tool_call_id": "1", "content": note},
        {"role": "tool", "tool_call_id": "2", "content": "The call failed.\n\nNo."},
        user("Well?"),
    ]
    assert [tool["function"]["name"] for tool in conversation["tools"]] == ["Read"]


def test_a_changing_attribution_keeps_the_prefix(server):
    beta = server.anthropic.beta.messages
    beta.create(**claude_code("a1"))
    with beta.stream(**claude_code("b2")) as stream:
        usage = stream.get_final_message().usage
    counted = beta.count_tokens(
        **{k: v for k, v in claude_code("c3").items() if k not in ("max_tokens", "metadata")}
    )
    assert usage.input_tokens < 10 < usage.cache_read_input_tokens
    assert usage.input_tokens + usage.cache_read_input_tokens == counted.input_tokens


@pytest.fixture(scope="module")
def real(module_roomd, real_model, template_file):
    template = template_file(VISITORS_TEMPLATE)
    server = module_roomd(context=512, chat_template=template, temperature=0)
    server.add_model(real_model, "tiny")
    return server.anthropic


def test_real_prefill_and_typed_parsing(real):
    question = user("What is the capital of France?")
    begun = whole(real, messages=[question, assistant("The capital of France is")], max_tokens=1)
    assert begun.content[0].text == " Paris"
    typed = real.messages.parse(**ask(messages=[question], max_tokens=40), output_format=Capital)
    assert typed.parsed_output == Capital(city="Paris")


def test_real_tool_round_trip(real):
    tools = [{"name": "visitors", "input_schema": Capital.model_json_schema()}]
    choice = {"type": "any", "disable_parallel_tool_use": True}
    messages = [user("How many people visited Paris today?")]
    (use,) = streamed(
        real, messages=messages, tools=tools, tool_choice=choice, max_tokens=64
    ).content
    assert use.input == {"city": "Paris"}
    result = "Exactly 731 people visited Paris today."
    messages += [
        assistant([use]),
        user([{"type": "tool_result", "tool_use_id": use.id, "content": result}]),
    ]
    assert "731" in whole(real, messages=messages, tools=tools, max_tokens=12).content[0].text


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"messages": [user([text("See"), IMAGE])]}, "messages[0].content[1]", "no images"),
        ({"messages": [user([{"type": "tool_use"}])]}, "messages[0].content[0]", "tool_use"),
        ({"messages": [], "system": "Hi"}, "messages", "at least one"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role", "tool"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "x"}}, "tool_choice", "'x'"),
        ({"mcp_servers": [{}]}, "mcp_servers", "not supported"),
    ],
)
def test_bad_input_names_its_field(server, fields, param, words):
    for path in (MESSAGES, COUNT):
        error = error_of(server.post(path, ask(**fields)), 400, "invalid_request")
        assert error["param"] == param and words in error["message"]


@both_ways
def test_overflow_has_the_words_that_claude_code_knows(server, answer):
    messages = [user("A" * 3000)]
    tokens = server.anthropic.messages.count_tokens(model="tiny", messages=messages).input_tokens
    with pytest.raises(anthropic.BadRequestError) as raised:
        answer(server.anthropic, messages=messages)
    error = anthropic.types.ErrorResponse.model_validate(raised.value.body).error
    assert error.type == "invalid_request_error"
    assert error.message.startswith(f"prompt is too long: {tokens} tokens > 2048 maximum")
    assert "this model's maximum context length is 2048 tokens" in error.message
    assert "`context` setting" in error.message


def test_refusals_in_anthropics_envelope(roomd, tiny_model, tmp_path):
    (tmp_path / "keys").write_text("none\n")
    full = roomd(tiny_model, memory_limit="1MiB", api_key_file=tmp_path / "keys")
    for path, stream in [(MESSAGES, False), (MESSAGES, True), (COUNT, False)]:
        answer = full.post(path, ask(stream=stream), headers={"x-api-key": "none"})
        assert refusal(answer) and answer.json["type"] == "error"
    with pytest.raises(anthropic.InternalServerError, match=r"no room: \d+ bytes over budget"):
        whole(full.anthropic)
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        whole(full.anthropic, model="absent")
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        whole(full.anthropic.with_options(api_key="wrong"))


def test_pings_and_an_engine_killed_mid_answer(roomd, make_model):
    server = roomd(make_model("tiny", context=32768), heartbeat="50ms", header_wait="50ms")
    pid = engine_pid(server)
    with frozen(pid):
        waiting = server.stream(MESSAGES, ask())
        assert [next(waiting).name for _ in range(3)] == ["message_start", "ping", "ping"]
    assert waiting.chunks()[-2]["usage"]["input_tokens"] > 0

    with server.anthropic.messages.stream(**ask(max_tokens=30000), extra_body=ONLY_A) as stream:
        next(stream.text_stream)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(anthropic.APIStatusError) as raised:
            stream.until_done()
    error = raised.value.body["error"]
    assert (error["type"], error["code"]) == ("api_error", "engine_failed")
