"""No field is ignored in silence."""

import pytest

from harness.answers import CHAT, COMPLETIONS, chat, completion, error_of
from harness.tool_use import CITY, TEMPLATE

HEADER = "X-Roomd-Ignored"
MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
BODIES = {
    CHAT: chat(),
    COMPLETIONS: completion(),
    MESSAGES: chat(),
    RESPONSES: {"model": "tiny", "input": "Hi", "max_output_tokens": 4},
}
COMMON = {"temperature": 1, "top_k": 3, "seed": 1, "logit_bias": {"65": 1}, "typical_p": 1}
HARMLESS = {"user": "me", "metadata": {"a": 1}, "store": False, "unset": None, "empty": []}
NAMED = {"type": "json_schema", "json_schema": {"name": "a", "schema": CITY, "strict": True}}


@pytest.fixture(scope="module")
def server(module_roomd, tiny_model, template_file):
    return module_roomd(tiny_model, chat_template=template_file(TEMPLATE))


def ignored(server, path, fields):
    answer = server.post(path, BODIES[path] | fields)
    assert answer.status == 200, answer.text
    return answer.headers.get(HEADER)


@pytest.mark.parametrize(
    ("path", "fields", "names"),
    [
        (CHAT, {"stop": "x", "response_format": NAMED, "chat_template_kwargs": {"a": 1}}, None),
        (COMPLETIONS, {"logprobs": True, "stop": ["x"], "n": 1}, None),
        (MESSAGES, {"system": "S", "stop_sequences": ["x"]}, None),
        (RESPONSES, {"instructions": "S", "text": {"format": {"type": "text"}}}, None),
        (RESPONSES, {"truncation": "disabled"}, None),
        (
            CHAT,
            {"verbosity": "low", "skip_special_tokens": False},
            "verbosity, skip_special_tokens",
        ),
        (CHAT, {"stream": True, "options": {"num_ctx": 9}}, "options"),
        (
            CHAT,
            {"messages": [{"role": "user", "content": "Hi", "images": x} for x in ([], ["AAAA"])]},
            "messages[1].images",
        ),
        (COMPLETIONS, {"tools": [1], "max_new_tokens": 9}, "tools, max_new_tokens"),
        (
            MESSAGES,
            {"stop": "x", "output_config": {"task_budget": 1}},
            "stop, output_config.task_budget",
        ),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web"}]}, "tools[0]"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "tools[0]"),
        (
            RESPONSES,
            {"truncation": "auto", "text": {"verbosity": "low"}},
            "truncation, text.verbosity",
        ),
        (CHAT, {"a\r\nb: é": 1}, "a??b????"),
    ],
)
def test_a_header_names_what_had_no_effect(server, path, fields, names):
    assert ignored(server, path, COMMON | HARMLESS | fields) == names


def user(*parts, **more):
    return {"role": "user", "content": list(parts) or "Hi"} | more


def part(kind="text", **more):
    return {"type": kind, "text": "Hi"} | more


def picture(**more):
    return {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"} | more}


FUNCTION = {"name": "f", "description": "F", "parameters": CITY, "strict": False}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CACHED = {"cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("path", "fields", "names"),
    [
        (CHAT, {"messages": [user(), user(weight=0)]}, "messages[1].weight"),
        (CHAT, {"messages": [user(part(), part(lang="no"))]}, "messages[0].content[1].lang"),
        (CHAT, {"messages": [user(tool_calls=[CALL])]}, "messages[0].tool_calls"),
        (
            CHAT,
            {"messages": [user(picture(detail="low")), user()]},
            "messages[0].content[0].image_url.detail",
        ),
        (
            CHAT,
            {"tools": [{"function": FUNCTION | {"input_schema": CITY}, "examples": [1]}]},
            "tools[0].function.input_schema, tools[0].examples",
        ),
        (MESSAGES, {"messages": [user(tool_calls=[CALL])]}, "messages[0].tool_calls"),
        (MESSAGES, {"system": [part(priority=1)]}, "system[0].priority"),
        (MESSAGES, {"tools": [FUNCTION]}, "tools[0].parameters"),
        (RESPONSES, {"input": [user(part("input_text", lang="no"))]}, "input[0].content[0].lang"),
        (RESPONSES, {"tools": [{"type": "web_search", "filters": {"a": 1}}]}, "tools[0]"),
        (
            RESPONSES,
            {"input": [user(), {"type": "web_search_call", "action": {"query": "a"}}]},
            "input[1].action",
        ),
    ],
)
def test_members_inside_arrays_are_named(server, path, fields, names):
    assert ignored(server, path, fields) == names


AS_CLIENTS_SEND = {
    CHAT: {
        "tools": [{"type": "function", "function": FUNCTION | {"name": n}} | CACHED for n in "fg"],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "f"}}]},
        },
        "messages": [
            user(part(**CACHED), picture(detail="auto"), name="me"),
            {
                "role": "assistant",
                "content": [{"type": "thinking", "thinking": "Hm"}],
                "refusal": None,
                "annotations": [],
                "prefix": False,
                "reasoning": "Hm",
                "reasoning_details": [{"type": "reasoning.text", "text": "Hm", "format": "x"}],
                "provider_specific_fields": {"refusal": None},
                "tool_calls": [CALL | {"index": 0}],
            },
            {"role": "tool", "tool_call_id": "1", "name": "f", "content": "Sun"},
        ],
    },
    MESSAGES: {
        "system": [part(**CACHED)],
        "tools": [{"name": "f", "input_schema": CITY, "eager_input_streaming": True} | CACHED],
        "messages": [
            user(
                {"type": "image", "source": {"type": "base64", "media_type": "a/b", "data": "AA"}},
                {"type": "document", "source": {"type": "text", "media_type": "a/b", "data": "A"}},
            ),
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm", "signature": "abc"},
                    part(citations=None),
                    {"type": "tool_use", "id": "1", "name": "f", "input": {"a": [{"b": 1}]}},
                ],
            },
            user({"type": "tool_result", "tool_use_id": "1", "content": "Sun"} | CACHED),
        ],
    },
    RESPONSES: {
        "tools": [
            {"type": "function"} | FUNCTION,
            {"type": "custom", "name": "g", "format": {"syntax": "lark", "definition": "a"}},
        ],
        "input": [
            user(part("input_text"), type="message"),
            {
                "type": "reasoning",
                "id": "rs_1",
                "summary": [part("summary_text")],
                "content": [part("reasoning_text")],
                "encrypted_content": "abc",
            },
            user(part("output_text", annotations=[]), role="assistant", phase="commentary"),
            {"type": "function_call", "call_id": "1", "status": "completed"} | CALL["function"],
            {"type": "function_call_output", "call_id": "1", "output": "Sun"},
        ],
    },
}


@pytest.mark.parametrize("path", AS_CLIENTS_SEND)
def test_what_clients_always_send_makes_no_noise(server, path):
    assert ignored(server, path, AS_CLIENTS_SEND[path]) is None


def test_a_member_of_thousands_of_messages_is_named_once(server):
    messages = [user(content="", weight=1)] * 5000 + [user(last=1)]
    body = {"model": "tiny", "messages": messages, "max_tokens": 1, "knob": 1}
    names = server.post(MESSAGES, body).headers.get(HEADER)
    assert names == "messages[0].weight, messages[5000].last, knob"


def test_the_header_stays_short(server):
    names = ignored(server, CHAT, {f"{'x' * 99}{number}": 1 for number in range(2000)})
    assert len(names) < 256 and names.endswith(", ...")


def test_the_log_says_it_once(server):
    for name in ("first_knob", "first_knob", "second_knob"):
        ignored(server, CHAT, {name: 1})
    server.wait_for_log("second_knob")
    assert server.log.count("first_knob") == 1


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("name", ["regex", "ebnf", "structural_tag", "lora_path", "prompt_embeds"])
def test_what_would_make_the_answer_wrong_is_refused(server, path, name):
    answer = server.post(path, BODIES[path] | {name: "x"})
    assert error_of(answer, 400, "invalid_request")["param"] == name
