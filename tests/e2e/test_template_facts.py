"""What roomd says that it has learnt from a template, and does where it has learnt nothing."""

import json

import pytest

from harness import BUILD, run
from harness.answers import CHAT, chat, error_of
from harness.dialects import ONLY_A
from harness.roomctl import ROOMCTL
from harness.tool_use import CITY, TEMPLATE

THINKER = TEMPLATE + (
    "{{ '<think></think>' if enable_thinking is false }}"
    "{{ raise_exception('No') if reasoning_effort | default('low') not in ('low', 'xhigh') }}"
    "{{ ' ' if reasoning_effort == 'xhigh' }}"
)
MISTAKES = {
    "missing": ("Entry not found", "user's text"),
    "page": ("\ufeff\r\n<!DOCTYPE html><p>{{ messages }}</p>", "web page"),
    "pointer": ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS"),
    "json": (json.dumps({"chat_template": "{{ messages }}"}, indent=1), "JSON"),
}
TOOLS = [{"type": "function", "function": {"name": f"f{i}", "parameters": CITY}} for i in range(36)]


@pytest.fixture(scope="module")
def files(template_file):
    texts = {name: text for name, (text, _) in MISTAKES.items()} | {"a/thinker": THINKER}
    return {name: template_file(text) for name, text in texts.items()}


@pytest.fixture(scope="module")
def server(module_roomd, tiny_model, files):
    config = "".join(
        f"[model {name}]\npath = {tiny_model}\nchat_template = {path}\n"
        for name, path in files.items()
    )
    return module_roomd(
        tiny_model, config=f"{config}[model vectors]\npath = {tiny_model}\npooling = mean"
    )


def show(server, *words):
    return run([ROOMCTL, "--url", server.url, "show", *words], check=False)


def test_the_list_says_what_was_learnt_and_loads_nothing(server):
    models = {model["id"]: model for model in server.get("/v1/models").expect()["data"]}
    assert models["a/thinker"]["chat"] == {
        "template": "file",
        "tools": True,
        "why_no_tools": None,
        "tool_syntax": "json",
        "parallel_tool_calls": True,
        "reasoning": True,
        "thinking_switch": "enable_thinking",
        "efforts": ["low", "xhigh"],
    }
    plain = models["tiny"]["chat"]
    assert (plain["template"], plain["tools"], plain["reasoning"]) == ("model", False, False)
    assert "web page" in models["page"]["chat"]["error"] and "chat" not in models["vectors"]
    assert json.loads(show(server, "a/thinker", "--json").stdout) == models["a/thinker"]


def test_roomctl_show(server):
    assert show(server, "a/thinker").stdout.splitlines()[-4:] == [
        "template    from `chat_template`",
        "tools       yes: several calls a turn, with json arguments",
        "reasoning   yes, switched by enable_thinking",
        "efforts     low, xhigh",
    ]
    assert "tools       no: its chat template" in show(server, "tiny").stdout
    assert "web page" in show(server, "page").stdout
    absent = show(server, "absent")
    assert absent.returncode == 69 and "absent" in absent.stderr


def test_tools_are_left_out_where_the_template_has_none(server):
    bare = server.post(CHAT, chat(**ONLY_A)).expect()
    for stream in (True, False):
        answer = server.post(CHAT, chat(tools=TOOLS, stream=stream, **ONLY_A))
        assert (answer.status, answer.headers["X-Roomd-Ignored"]) == (200, "tools")
    assert answer.json["choices"] == bare["choices"]
    assert answer.json["usage"]["prompt_tokens"] == bare["usage"]["prompt_tokens"]
    server.wait_for_log("'tiny': tools; its chat template")
    assert server.log.count("'tiny': tools") == 1


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "f1"}}])
def test_a_forced_call_is_still_refused(server, choice):
    answer = server.post(CHAT, chat(tools=TOOLS[:2], tool_choice=choice))
    assert error_of(answer, 400, "invalid_request")["param"] == "tools"


@pytest.mark.parametrize("name", MISTAKES)
def test_a_file_that_is_no_template_is_named(server, files, name):
    message = error_of(server.post(CHAT, chat(model=name)), 422, "model_invalid")["message"]
    assert str(files[name]) in message and MISTAKES[name][1] in message


def test_a_models_own_template_is_checked_too(roomd, make_model, files):
    server = roomd(make_model("lost", template=files["missing"]))
    answer = server.post(CHAT, chat(model="lost"))
    assert "lost.gguf" in error_of(answer, 422, "model_invalid")["message"]


@pytest.mark.parametrize("section", ["", "[model a]\npath = {model}\n"])
@pytest.mark.parametrize("name", [*MISTAKES, "a/thinker"])
def test_check_config_refuses_a_file_that_is_no_template(
    tmp_path, tiny_model, files, name, section
):
    config = tmp_path / "roomd.conf"
    config.write_text(section.format(model=tiny_model) + f"chat_template = {files[name]}\n")
    result = run([BUILD / "roomd", "--config", config, "--check-config"], check=False)
    if name in MISTAKES:
        assert result.returncode == 78
        assert str(files[name]) in result.stderr and MISTAKES[name][1] in result.stderr
    else:
        assert result.returncode == 0, result.stderr


def test_a_daemon_starts_with_such_a_file_and_warns(roomd, tiny_model, files):
    server = roomd(tiny_model, chat_template=files["pointer"])
    server.wait_for_log(f"{files['pointer']} is not a chat template")
