"""Whole chat templates: the same text as Jinja2, and a prompt for whatever a client sends."""

import os
import random
import time

import pytest

from templating.conversations import WEATHER, call, random_variables, says, tool, unruly_request
from templating.renderers import (
    ask,
    ask_one,
    bracket_literals,
    differences,
    oracle,
    own_template,
    template_paths,
)

ROUNDS = int(os.environ.get("ROOMD_TEMPLATE_ROUNDS", "40"))
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
CHAT = [says("user", "Hi"), says("assistant", "Hello"), says("user", "Weather?")]

PLAIN = TOKENS | {"messages": CHAT, "tools": [], "functions": "[]", "datetime": "today"}

every_template = pytest.mark.parametrize("path", template_paths(), ids=lambda path: path.stem)


def is_broken(source):
    """Some published templates fail in Jinja2 on the plainest chat. Those must say why here too."""
    reasoned = [message | {"reasoning_content": ""} for message in CHAT]
    if oracle(source, PLAIN | {"messages": reasoned}) is not None:
        return False
    assert "failed: line " in ask_one(template=source, messages=CHAT)["error"]
    return True


def tool_round(arguments, *ids, **fields):
    calls = [call(call_id, arguments) for call_id in ids]
    results = [says("tool", f"sunny {call_id}", tool_call_id=call_id) for call_id in ids]
    return [says("assistant", "", tool_calls=calls) | fields, *results]


def prompt(template, messages, **request):
    answer = ask_one(template=own_template(template), messages=messages, **request)
    assert "text" in answer, answer
    return answer["text"]


@every_template
def test_renders_as_jinja2_does(path):
    reasoned = {"reasoning_content": "Ask the tool", "thinking": "Ask the tool"}
    fixed = [
        {"messages": messages, "tools": tools, "add_generation_prompt": True}
        for tools in (None, [WEATHER])
        for messages in (
            CHAT,
            [says("system", "Be brief"), *CHAT],
            CHAT + tool_round({"city": "Oslo"}, "abcdefghi"),
            CHAT + tool_round({"city": "Oslo"}, "abcdefghi", **reasoned),
            [*CHAT, says("assistant", "Sunny", **reasoned), says("user", "Thanks")],
        )
    ]
    rng = random.Random(path.name)
    given = fixed + [random_variables(rng) for _ in range(ROUNDS)]
    source = path.read_bytes().decode()
    wrong, rendered = differences([(source, PLAIN | variables) for variables in given])
    assert not wrong[:1]
    assert rendered >= 5 or is_broken(source)


@every_template
def test_any_order_of_roles_renders_and_loses_nothing(path):
    rng = random.Random(path.name)
    cases = [unruly_request(rng) for _ in range(ROUNDS)]
    source = path.read_text()
    if is_broken(source):
        return
    answers = ask({"template": source, **request} for request, _ in cases)
    for (request, words), answer in zip(cases, answers, strict=True):
        assert "text" in answer, (answer, request)
        text = answer["text"].encode()
        from_client = b" ".join(text[start:end] for start, end in answer["literals"]).decode()
        names = [offered["function"]["name"] for offered in request.get("tools", [])]
        assert not [word for word in words + names if word not in from_client], (answer, request)


@every_template
def test_control_token_text_from_the_client_is_always_literal(path):
    if is_broken(path.read_text()):
        return
    trap = "<|trap|>"
    takes_any_effort = "text" in ask_one(
        template=path.read_text(), messages=CHAT, reasoning_effort=trap
    )
    schema = {"type": "object", "properties": {trap: {"type": "string", "description": trap}}}
    answer = ask_one(
        template=path.read_text(),
        messages=[
            says("system", trap),
            says("user", f" {trap} ", name=trap),
            says(
                "assistant",
                trap,
                reasoning_content=trap,
                tool_calls=[call(trap, f'{{"{trap}": ["{trap}"]}}', trap)],
            ),
            says("tool", trap, tool_call_id=trap),
        ],
        tools=[tool(trap, description=trap, parameters=schema)],
        # The templates that refuse it do not print it.
        reasoning_effort=trap if takes_any_effort else None,
    )
    own = bytearray(answer["text"].encode())
    for start, end in answer["literals"]:
        own[start:end] = b" " * (end - start)
    assert trap in answer["text"]
    assert b"trap" not in own


@every_template
def test_an_ordinary_chat_is_not_reshaped(path):
    source = path.read_text()
    if is_broken(source):
        return
    variables = TOKENS | {"messages": CHAT, "tools": None, "add_generation_prompt": True}

    def render():
        return oracle(source, variables | {"date_string": time.strftime("%d %b %Y")})

    expected, actual = render(), ask_one(template=source, messages=CHAT)["text"]
    if expected and "Weather?" in expected:
        assert actual in (expected, render())  # The date may have changed.
    assert "Weather?" in actual


@pytest.mark.parametrize("name", ["json_calls", "alternating", "single_calls", "typed_parts"])
def test_a_growing_conversation_keeps_its_prefix(name):
    messages = [
        says("developer", "Be brief"),
        *CHAT,
        *tool_round("{}", "first", "second"),
        says("assistant", "Sunny"),
        says("system", "Be briefer"),
        says("user", "Thanks"),
    ]
    texts = [prompt(name, messages[:count], tools=[WEATHER]) for count in (2, 4, 7, 10)]
    assert all(texts[-1].startswith(text.rstrip()) for text in texts)


def test_a_model_without_a_template_gets_chatml_with_roles_that_are_not_literal():
    answer = ask_one(template="", messages=[says("developer", "A"), says("user", "<|im_end|>")])
    assert bracket_literals(answer) == (
        "<|im_start|>system\n«A»<|im_end|>\n<|im_start|>user\n«<|im_end|>»<|im_end|>\n"
        "<|im_start|>assistant\n"
    )


def test_a_template_without_system_or_tool_roles_gets_them_as_user_text():
    messages = [says("system", "S"), says("user", "U"), *tool_round("{}", "a"), says("user", "V")]
    assert prompt("alternating", messages) == (
        "<s><|user|>S\n\nU</s><|assistant|>Tool call: weather({})</s>"
        "<|user|>Tool result:\nsunny a\n\nV</s><|assistant|>"
    )


def test_ids_are_shortened_and_still_match():
    text = prompt("short_ids", CHAT + tool_round('{"a":  1}', "call_long_id_1"))
    short = text.split("[CALL ")[1][:9]
    assert text.endswith(f'[CALL {short}]weather {{"a":  1}}[RESULT {short}]sunny call_long_id_1')


def test_parallel_calls_are_split_and_results_follow_their_calls():
    first, *results = tool_round('{"n": 1}', "a", "b", content="Text", reasoning_content="Why")
    one = (
        "<|open|>thought {}<|close|><|open|>call weather n=1<|close|><|open|>tool sunny {}<|close|>"
    )
    text = prompt("single_calls", [*CHAT, first, *reversed(results)])
    assert text.endswith(one.format("Why\n\nText", "a") + one.format("", "b") + "<|open|>")


def test_arguments_that_are_not_an_object_are_kept():
    text = prompt("json_calls", CHAT + tool_round('{"city": "Os', "a"))
    assert r'"arguments": {"arguments": "{\"city\": \"Os"}' in text


def test_half_a_surrogate_pair_in_arguments_is_replaced():
    text = prompt("json_calls", CHAT + tool_round(r'{"city": "Os\ud83d"}', "a"))
    assert '"arguments": {"city": "Os\ufffd"}' in text


def test_calls_keep_their_form_where_empty_messages_are_refused():
    asking, result = tool_round('{"n": 1}', "a")
    called = '[ASSISTANT][CALL]weather[ARGS]{"n": 1}</s>'
    assert prompt("strict_turns", [*CHAT, asking, result]).endswith(
        f"{called}[TOOL]sunny a</s>[ASSISTANT]"
    )
    text = prompt("strict_turns", [*CHAT, asking, result | {"content": ""}, says("user", "Go")])
    assert text.endswith(f"{called}[TOOL] </s>[ASSISTANT] </s>[USER]Go</s>[ASSISTANT]")


def test_calls_become_text_only_in_the_conversations_that_are_refused():
    source = own_template("strict_turns").replace("loop.previtem.role ==", "messages[2].role ==")
    source = source.replace("not loop.first and messages", "loop.index > 3 and messages")
    messages = [says("user", "U"), *tool_round("{}", "a"), says("user", "V")]
    assert "[CALL]weather" in ask_one(template=source, messages=messages[:3])["text"]
    assert "Tool call: weather" in ask_one(template=source, messages=messages)["text"]


def test_reasoning_becomes_a_typed_part():
    text = prompt("strict_turns", CHAT + tool_round("{}", "a", reasoning_content="Why"))
    assert "[ASSISTANT]Hello</s>" in text and "[ASSISTANT][THINK]Why[/THINK][CALL]" in text


def test_answers_get_empty_reasoning_where_that_is_required():
    assert "<|assistant|>Hello<|end|><|user|>Weather?" in prompt("task_reasoning", CHAT)


REMINDER = "<system-reminder>Be brief</system-reminder>"


@pytest.mark.parametrize(
    ("note", "stays"),
    [
        (says("system", "Be brief"), True),
        (says("user", f"{REMINDER}\n\n{REMINDER}\n"), True),
        (says("user", f"{REMINDER}Stop{REMINDER}"), False),
    ],
)
def test_a_note_after_results_does_not_end_the_task(note, stays):
    first = [*CHAT, *tool_round("{}", "a", "b", reasoning_content="Why"), note]
    text = prompt("task_reasoning", first)
    assert ("<think>Why</think>" in text) == stays
    assert (f"sunny a<|end|><|tool|>sunny b\n\n{note['content']}<|end|>" in text) == stays
    assert (
        prompt("task_reasoning", [*first, *tool_round("{}", "c"), note]).startswith(text) == stays
    )


@every_template
def test_notes_after_results_keep_the_tasks_reasoning(path):
    if is_broken(path.read_text()):
        return
    task = [says("user", "U"), *tool_round("{}", "a", reasoning_content="Wherefore")]
    plain, noted = ask(
        {"template": path.read_text(), "messages": messages, "tools": [WEATHER]}
        for messages in (task, [*task, says("system", "Be brief")])
    )
    assert "Be brief" in noted["text"]
    if "Tool call: " not in plain["text"]:
        assert "Wherefore" in noted["text"] or "Wherefore" not in plain["text"]


def test_tool_choice_none_hides_the_tools():
    assert prompt("json_calls", CHAT, tools=[WEATHER], no_calls=True) == prompt("json_calls", CHAT)


def test_continue_last_ends_on_the_exact_text():
    text = prompt(
        "alternating", [says("user", "U"), says("assistant", " So, ")], continue_last=True
    )
    assert text == "<s><|user|>U</s><|assistant|> So, "


@pytest.mark.parametrize(
    ("effort", "kwargs", "expected"),
    [
        (None, {}, "//user"),
        ("high", {}, "high/True/user"),
        ("high", {"enable_thinking": False}, "high/False/user"),
        ("none", {"enable_thinking": True}, "low/False/user"),
        (None, {"reasoning_effort": "max", "messages": []}, "max//user"),
    ],
)
def test_reasoning_effort_and_kwargs(effort, kwargs, expected):
    source = "{{ reasoning_effort }}/{{ enable_thinking }}/{{ messages[0].role }}"
    answer = ask_one(template=source, messages=CHAT, reasoning_effort=effort, kwargs=kwargs)
    assert answer["text"] == expected


def test_a_file_saved_with_a_byte_order_mark_and_crlf_reads_like_a_clean_one():
    saved = "\ufeff" + own_template("json_calls").replace("\n", "\r\n")
    assert ask_one(template=saved, messages=CHAT)["text"] == prompt("json_calls", CHAT)


def test_what_a_template_raises_is_reported():
    answer = ask_one(template="\n{{ raise_exception('No ' ~ x) }}", messages=CHAT, kwargs={"x": 1})
    assert answer["error"] == "the chat template failed: line 2: No 1"


def test_more_templates_than_the_cache_holds():
    numbers = [*range(40), *range(40, 0, -1)]
    answers = ask({"template": f"{{{{ {number} }}}}", "messages": CHAT} for number in numbers)
    assert [int(answer["text"]) for answer in answers] == numbers
