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
