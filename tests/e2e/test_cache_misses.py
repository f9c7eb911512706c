"""A prompt that missed the cache says where it parted from the nearest one, and why."""

import copy
import itertools

import pytest

from harness import ROOT, media, run
from harness.answers import CHAT, COMPLETIONS
from harness.records import line_of, record_of
from harness.roomctl import ROOMCTL
from test_images import write_pair
from test_serving_cache import text

SEEDS = itertools.count()
TEMPLATES = sorted((ROOT / "tests/templates").glob("*.jinja"))
SETTINGS = {"context": 4096, "parallel": 1, "save_conversations": "off"}


def said(role, length=100):
    return {"role": role, "content": text(next(SEEDS), length)}


def conversation():
    return [said(role) for role in ("system", "user", "assistant", "user", "assistant", "user")]


def edited(messages, index, at=70):
    changed = copy.deepcopy(messages)
    content = changed[index]["content"]
    changed[index]["content"] = f"{content[:at]}~{content[at:]}"
    return changed


def tool(name, description="Does it"):
    function = {"name": name, "description": description, "parameters": {"type": "object"}}
    return {"type": "function", "function": function}


def ask(server, model, messages, path=CHAT, key=None, **fields):
    options = {"headers": {"x-api-key": key}} if key else {}
    body = {"model": model, "messages": messages, "max_tokens": 1} | fields
    response = server.post(path, body, **options)
    response.expect()
    return record_of(server, response, **options)


def place(record):
    return tuple(record["cache_miss"][name] for name in ("cause", "part", "message", "role"))


@pytest.fixture(scope="module")
def models(make_model):
    return [make_model(kind, kind=kind, context=4096) for kind in ("dense", "hybrid")]


@pytest.fixture(scope="module")
def server(module_roomd, models):
    names = [f"[model {t.stem}]\npath = {models[0]}\nchat_template = {t}\n" for t in TEMPLATES]
    return module_roomd(*models, config="".join(names), **SETTINGS)


@pytest.mark.parametrize("model", ["dense", "hybrid"])
def test_a_first_turn_a_next_one_and_an_edit(server, model):
    server.post(f"/models/{model}/unload").expect()
    messages = conversation()
    assert place(ask(server, model, messages[:4])) == ("empty", None, None, None)
    assert ask(server, model, messages)["cache_miss"] is None
    assert ask(server, model, messages)["cache_miss"] is None
    record = ask(server, model, edited(messages, 3, 90))
    miss = record["cache_miss"]
    assert place(record) == ("changed", "message", 4, "user")
    assert (miss["messages"], miss["offset_bytes"], miss["on_disk"]) == (6, 90, False)
    words = "parted from the nearest cached prompt in message 4 of 6 (user), near byte 90"
    if model == "hybrid":
        assert record["cached_tokens"] < miss["shared_tokens"]
        words += f"; of the {miss['shared_tokens']} tokens before that, the model could resume "
        words += f"only after {record['cached_tokens']}"
    else:
        assert record["cached_tokens"] == miss["shared_tokens"]
    assert miss["explanation"] == line_of(server, record["id"])["cache_miss"] == words
    assert words in run([ROOMCTL, "--url", server.url, "requests"]).stdout


def agent_turns():
    """Each text begins as an earlier one does, and the results need escaping."""
    messages = [said("system"), said("user")]
    for number in range(2):
        function = {"name": "read", "arguments": f'{{"path": "{text(next(SEEDS), 80)}"}}'}
        call = {"id": f"call0000{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        result = f'{{"path": "a",\n"text": "{text(next(SEEDS), 120)}"}}'
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return [*messages, said("assistant"), said("user", 150)]


@pytest.mark.parametrize("template", [each.stem for each in TEMPLATES])
def test_each_message_is_found_in_any_template(server, template):
    messages, tools = agent_turns(), [tool("read")]
    ask(server, template, messages, tools=tools)
    for index in reversed(range(len(messages))):
        if messages[index]["content"]:
            messages = edited(messages, index)
        else:
            function = messages[index]["tool_calls"][0]["function"]
            function["arguments"] = function["arguments"].replace(': "', ': "~')
        found = place(ask(server, template, messages, tools=tools))
        assert found == ("changed", "message", index + 1, messages[index]["role"])


@pytest.mark.parametrize("change", [[tool("read", "Other"), tool("write")], [tool("read")]])
def test_tools_that_change(server, change):
    messages = conversation()
    ask(server, "json_calls", messages, tools=[tool("read"), tool("write")])
    record = ask(server, "json_calls", messages, tools=change)
    assert place(record) == ("changed", "tools", None, None)
    assert record["cache_miss"]["explanation"].endswith("in the tool definitions")


def test_reasoning_that_the_template_drops(server):
    messages = agent_turns()
    messages[2]["reasoning_content"] = text(1, 60)
    ask(server, "task_reasoning", messages[:6], tools=[tool("read")])
    record = ask(server, "task_reasoning", messages, tools=[tool("read")])
    assert place(record) == ("changed", "template", 3, "assistant")
    assert "just before message 3 of 8" in record["cache_miss"]["explanation"]


def test_a_message_that_was_cut_short_and_a_long_one(server):
    messages = conversation()
    ask(server, "dense", messages)
    messages[1]["content"] = messages[1]["content"][:40]
    record = ask(server, "dense", messages)
    assert (place(record)[2], record["cache_miss"]["offset_bytes"]) == (2, 40)
    messages[1]["content"] = "  déjà vu, in the end\n" * 100
    ask(server, "dense", messages)
    miss = ask(server, "dense", edited(messages, 1, 22 * 90))["cache_miss"]
    assert (miss["message"], miss["offset_bytes"]) == (2, pytest.approx(24 * 90, abs=4))


def test_anthropics_system_prompt_counts_as_a_message(server):
    system, *messages = conversation()
    ask(server, "dense", messages, "/v1/messages", system=system["content"])
    record = ask(server, "dense", edited(messages, 1), "/v1/messages", system=system["content"])
    assert place(record) == ("changed", "message", 3, "assistant")


def test_a_plain_prompt_parts_at_a_token(server):
    for ending in "AB":
        body = {"model": "dense", "prompt": text(1, 50) + ending * 50, "max_tokens": 1}
        record = record_of(server, server.post(COMPLETIONS, body))
    assert record["cache_miss"]["explanation"].endswith(f"after {record['cached_tokens']} tokens")
    assert record["cached_tokens"] >= 50


@pytest.mark.parametrize("lost_to", ["another chat", "an unload"])
def test_a_conversation_that_was_lost_is_not_blamed(server, lost_to):
    messages = conversation()
    earlier = ask(server, "dense", messages[:4])
    if lost_to == "an unload":
        server.post("/models/dense/unload").expect()
    else:
        ask(server, "dense", [messages[0], said("user")])
    miss = ask(server, "dense", messages)["cache_miss"]
    assert (miss["cause"], miss["earlier_request"]) == ("evicted", earlier["id"])


def test_a_prompt_that_was_trimmed_for_another(roomd, models):
    server = roomd(models[0], **SETTINGS | {"context": 1024, "parallel": 2, "kv_layout": "unified"})
    for prompt in ("A" * 600, "B" * 600, "A" * 650):
        body = {"model": "dense", "prompt": prompt, "max_tokens": 1}
        record = record_of(server, server.post(COMPLETIONS, body))
    assert record["cache_miss"]["cause"] == "evicted" and 0 < record["cached_tokens"] < 600


def test_a_hybrid_model_that_cannot_go_back(server):
    messages = [said("user", 400)]
    for length in (400, 200):
        body = {"model": "hybrid", "prompt": messages[0]["content"][:length], "max_tokens": 1}
        miss = record_of(server, server.post(COMPLETIONS, body))["cache_miss"]
    assert miss["cause"] == "no_resume_point" and miss["shared_tokens"] >= 199


@pytest.mark.parametrize("model", ["dense", "hybrid"])
def test_the_nearest_may_be_on_disk_from_before_a_restart(roomd, models, model):
    server = roomd(*models, **SETTINGS | {"save_conversations": None})
    messages = conversation()
    ask(server, model, messages)
    server.stop()
    server.start()
    record = ask(server, model, edited(messages, 2))
    assert place(record) == ("changed", "message", 3, "assistant")
    assert record["cache_miss"]["on_disk"]
    assert "nearest saved conversation" in record["cache_miss"]["explanation"]


def test_pictures(roomd, tmp_path):
    server = roomd(write_pair(tmp_path, "dense"), **SETTINGS)

    def showing(seed):
        return [*messages[:3], media.user(media.chat_part(media.noise(seed)), "So?"), *messages[4:]]

    messages = conversation()
    ask(server, "eye", showing(1))
    assert place(ask(server, "eye", edited(showing(1), 4)))[2] == 5
    earlier = ask(server, "eye", showing(2))
    assert place(earlier)[2] == 4
    ask(server, "eye", conversation())
    assert ask(server, "eye", showing(2))["cache_miss"]["earlier_request"] == earlier["id"]


def test_a_key_learns_no_more_of_anothers_prompt_than_the_message(roomd, models, tmp_path):
    (tmp_path / "keys").write_text("alpha\nbeta\n")
    server = roomd(models[1], api_key_file=tmp_path / "keys", **SETTINGS)
    messages = conversation()
    theirs = ask(server, "hybrid", messages[:4], key="alpha")
    guess = ask(server, "hybrid", edited(messages, 1, 95), key="beta")
    miss = guess["cache_miss"]
    assert (miss["message"], miss["offset_bytes"], miss["shared_tokens"]) == (2, None, None)
    assert miss["explanation"].endswith("in message 2 of 6 (user)")
    assert "near byte 95" in line_of(server, guess["id"])["cache_miss"]
    assert theirs["id"] not in str(ask(server, "hybrid", messages, key="beta"))
