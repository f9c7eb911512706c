"""A name's own settings: each dialect gets them, a request's values win, and no engine reloads."""

import json
import signal

import pytest

from harness import BUILD, run
from harness.answers import CHAT, COMPLETIONS, engine_pid, error_of
from harness.dialects import ONLY_A

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
COUNT = "/v1/messages/count_tokens"
HI = [{"role": "user", "content": "Hi"}]
BODIES = {
    CHAT: {"messages": HI},
    COMPLETIONS: {"prompt": "Hi"},
    MESSAGES: {"messages": HI},
    RESPONSES: {"input": "Hi"},
    COUNT: {"messages": HI},
}
GENERATING = [CHAT, COMPLETIONS, MESSAGES, RESPONSES]
CONVERSING = [CHAT, MESSAGES, RESPONSES, COUNT]
LIMIT = {RESPONSES: "max_output_tokens"}
PLAIN = "{% for m in messages %}{{ m.content }}{% endfor %}"
# Refuses a conversation that ends in "Hi", with what it was given as the reason.
TELLING = """
{%- if messages[-1].content == "Hi" -%}
{{ raise_exception("<<" ~ {"messages": messages | map(attribute="content") | list,
    "effort": reasoning_effort | default(none), "thinks": enable_thinking | default(none)} | tojson
    ~ ">>") }}
{%- endif -%}
{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"""


@pytest.fixture(scope="module")
def server(module_roomd, tiny_model, template_file):
    telling = f"chat_template = {template_file(TELLING)}"
    sections = {
        "bare": "",
        "short": "max_tokens = 3",
        "greedy": "temperature = 0",
        "narrow": "top_n_sigma = 0.0000001",
        "stopping": 'max_tokens = 9\nstop = "###"\nstop = A\\n\nstop = AAAA',
        "briefed": "system_prompt = Be brief.",
        "pirate": f"{telling}\nsystem_prompt = Talk like a pirate.\\nUse C:\\dir and \\\\n.",
        "thinking": f"{telling}\nreasoning_effort = High",
        "fast": f"{telling}\nreasoning_effort = none",
    }
    # With 16-bit attention, the order of cells alone can change a greedy answer.
    config = "kv_type = f32\nflash_attention = off\n"
    config += f"context = 256\nchat_template = {template_file(PLAIN)}\n" + "".join(
        f"[model {name}]\npath = {tiny_model}\n{text}\n" for name, text in sections.items()
    )
    return module_roomd(config=config)


def ask(server, path, model, **fields):
    return server.post(path, {"model": model} | BODIES[path] | fields)


def text_of(answer):
    if "choices" in answer:
        choice = answer["choices"][0]
        return choice["message"]["content"] if "message" in choice else choice["text"]
    blocks = answer["output"][0]["content"] if answer.get("output") else answer.get("content", [])
    return "".join(block["text"] for block in blocks)


def said(server, path, model, **fields):
    return text_of(ask(server, path, model, **fields).expect()) or ""


def given(server, path, model, **fields):
    """What the template got."""
    message = ask(server, path, model, **fields).expect(400)["error"]["message"]
    return json.loads(message.partition("<<")[2].rpartition(">>")[0])


@pytest.mark.parametrize("path", GENERATING)
def test_max_tokens_is_a_default(server, path):
    limit = LIMIT.get(path, "max_tokens")
    assert said(server, path, "short", **ONLY_A) == "AAA"
    assert said(server, path, "short", **ONLY_A, **{limit: 5}) == "AAAAA"
    assert len(said(server, path, "short", **ONLY_A, **{limit: -1})) > 200


@pytest.mark.parametrize("path", GENERATING)
def test_sampling_defaults_belong_to_the_name(server, path):
    def texts(model, **fields):
        fields |= {LIMIT.get(path, "max_tokens"): 12, "ignore_eos": True}
        fields["logit_bias"] = {str(letter): 50 for letter in b"abcdefgh"}
        return {said(server, path, model, seed=seed, **fields) for seed in range(3)}

    assert len(texts("greedy")) == 1
    assert len(texts("bare")) > 1
    assert len(texts("greedy", temperature=5)) > 1
    assert texts("narrow") == texts("greedy")
    assert len(texts("narrow", top_n_sigma=-1)) > 1
    assert texts("bare", top_n_sigma=False) == texts("bare")


@pytest.mark.parametrize("path", GENERATING)
def test_stops_add_to_the_requests(server, path):
    name = "stop_sequences" if path == MESSAGES else "stop"
    only_b = {"logit_bias": {str(ord("B")): 100}}
    assert said(server, path, "stopping", **only_b) == "B" * 9
    assert said(server, path, "stopping", **ONLY_A, **{name: ["BB"]}) == ""
    assert said(server, path, "stopping", **only_b, **{name: ["BB"]}) == ""
    assert said(server, path, "stopping", logit_bias={str(ord("#")): 100}) == ""


def test_a_client_hears_only_of_its_own_stops(server):
    def ending(stop):
        answer = ask(server, MESSAGES, "stopping", **ONLY_A, stop_sequences=[stop]).expect()
        return answer["stop_reason"], answer["stop_sequence"]

    assert ending("AA") == ("stop_sequence", "AA")
    assert ending("B") == ("end_turn", None)


def test_too_many_stops_in_all_are_refused(server):
    assert ask(server, CHAT, "stopping", stop=list(map(str, range(61)))).status == 200
    refused = ask(server, CHAT, "stopping", stop=list(map(str, range(62))))
    assert "at most 64" in error_of(refused, 400, "invalid_request")["message"]


@pytest.mark.parametrize("path", CONVERSING)
def test_the_system_prompt_is_for_a_conversation_without_one(server, path):
    def with_own(text):
        if path == CHAT:
            return {"messages": [{"role": "developer", "content": text}, *HI]}
        return {"instructions" if path == RESPONSES else "system": text}

    wanted = ["Talk like a pirate.\nUse C:\\dir and \\n.", "Hi"]
    assert given(server, path, "pirate")["messages"] == wanted
    assert given(server, path, "pirate", **with_own(""))["messages"] == wanted
    assert given(server, path, "pirate", **with_own("Mine."))["messages"] == ["Mine.", "Hi"]


def test_the_system_prompt_is_counted_but_not_put_before_a_completion(server):
    counted = ask(server, COUNT, "briefed").expect()["input_tokens"]
    assert counted > ask(server, COUNT, "bare").expect()["input_tokens"]
    assert counted == ask(server, CHAT, "briefed", max_tokens=1).expect()["usage"]["prompt_tokens"]
    usages = [ask(server, COMPLETIONS, name, max_tokens=1).expect() for name in ("bare", "briefed")]
    assert usages[0]["usage"]["prompt_tokens"] == usages[1]["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("path", "model", "fields", "wanted"),
    [
        *[(path, "thinking", {}, ("high", True)) for path in CONVERSING],
        *[(path, "fast", {}, ("low", False)) for path in CONVERSING],
        (CHAT, "thinking", {"reasoning_effort": "none"}, ("low", False)),
        (CHAT, "fast", {"reasoning_effort": "medium"}, ("medium", True)),
        (CHAT, "fast", {"chat_template_kwargs": {"enable_thinking": True}}, (None, True)),
        (CHAT, "thinking", {"chat_template_kwargs": {"enable_thinking": False}}, ("high", False)),
        (CHAT, "thinking", {"chat_template_kwargs": {"reasoning_effort": "low"}}, ("low", None)),
        (RESPONSES, "fast", {"reasoning": {"effort": "medium"}}, ("medium", True)),
        (MESSAGES, "thinking", {"thinking": {"type": "disabled"}}, ("low", False)),
        (MESSAGES, "thinking", {"thinking": {"type": "adaptive"}}, ("high", True)),
        (MESSAGES, "fast", {"thinking": {"type": "adaptive"}}, (None, None)),
    ],
)
def test_the_reasoning_effort_is_a_default(server, path, model, fields, wanted):
    variables = given(server, path, model, **fields)
    assert (variables["effort"], variables["thinks"]) == wanted


def test_a_reload_of_the_profile_takes_effect_and_unloads_nothing(roomd, tiny_model, template_file):
    server = roomd(tiny_model, config="")
    pid = engine_pid(server)
    server.config_path.write_text(
        "temperature = 0\nmax_tokens = 2\nstop = B\nreasoning_effort = low\nsystem_prompt = Sir\n"
        f'chat_template = {template_file(TELLING)}\nchat_template_kwargs = {{"a": 1}}\n'
    )
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("reloaded")
    assert given(server, CHAT, "tiny") == {
        "messages": ["Sir", "Hi"],
        "effort": "low",
        "thinks": True,
    }
    assert said(server, COMPLETIONS, "tiny", **ONLY_A) == "AA"
    assert said(server, COMPLETIONS, "tiny", logit_bias={str(ord("B")): 100}) == ""
    assert engine_pid(server) == pid


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([f"--stop={number}" for number in range(33)], "at most 32 stop texts"),
        (["--stop", "x" * 1025], "longer than 1024 bytes"),
        (["--system-prompt", "caf\udce9"], "not UTF-8"),
    ],
)
def test_a_setting_past_its_limit_is_refused(flags, cause):
    result = run([BUILD / "roomd", *flags, "--check-config"], check=False)
    assert result.returncode == 78
    assert cause in result.stderr
