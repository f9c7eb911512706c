"""Ollama's lists, loads and keep_alive, and what its best-known clients send and check."""

import json
import re
from datetime import UTC, datetime, timedelta

import ollama
import pytest

from harness import EMBEDDING_MODEL, room, wait_until
from harness.answers import CHAT, chat
from harness.ollama_store import OllamaStore
from harness.tool_use import CITY, TEMPLATE
from test_external import section
from test_images import write_pair

HI = [{"role": "user", "content": "Hi"}]
SHORT = {"num_predict": 2}
EMBEDDER = EMBEDDING_MODEL.stem
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
CALL = {"function": {"name": "weather", "arguments": {"city": "Oslo"}}}


@pytest.fixture(scope="module")
def server(module_roomd, make_model, template_file, embedding_model, rerank_model, tiny_model):
    agent = make_model("agent", template=template_file(TEMPLATE), ascii=True, context=8192)
    write_pair(agent.parent)
    config = "[model agent]\ncontext = 4096\nmax_tokens = 3\ntemperature = 0.25\nstop = END\n"
    config += "system_prompt = Be brief.\nmmproj = none\n"
    config += f"[model small:q8]\npath = {tiny_model}\n"
    config += f"[model hidden]\npath = {tiny_model}\nlisted = false\n"
    config += section(context=1234)
    return module_roomd(agent.parent, embedding_model, rerank_model, config=config)


def running(server):
    return {entry.model: entry for entry in server.ollama.ps().models}


def stay(server, name="tiny:latest"):
    return running(server)[name].expires_at - datetime.now(UTC)


def test_tags_have_a_tag_and_put_generating_models_first(server):
    models = server.ollama.list().models
    assert [entry.model for entry in models] == [
        "agent:latest",
        "eye:latest",
        "small:q8",
        "ext:latest",
        f"{EMBEDDER}:latest",
    ]
    assert len({entry.digest for entry in models}) == len(models)
    embedder = models[-1]
    assert re.fullmatch("[0-9a-f]{64}", embedder.digest)
    assert embedder.size == EMBEDDING_MODEL.stat().st_size
    assert embedder.modified_at.timestamp() == int(EMBEDDING_MODEL.stat().st_mtime)
    assert (embedder.details.family, embedder.details.format) == ("bert", "gguf")
    assert re.fullmatch(r"22\.\d\dM", embedder.details.parameter_size)


def test_show(server):
    agent = server.ollama.show("agent:latest")
    assert (agent.capabilities, agent.template) == (["completion", "tools", "thinking"], TEMPLATE)
    assert [line.split() for line in agent.parameters.split("\n")] == [
        ["num_ctx", "4096"],
        ["num_predict", "3"],
        ["temperature", "0.25"],
        ["stop", '"END"'],
    ]
    assert server.post("/api/show", {"name": "agent"}).expect()["system"] == "Be brief."
    assert server.ollama.show("eye").capabilities == ["completion", "vision"]
    assert server.ollama.show(EMBEDDER).capabilities == ["embedding"]
    with pytest.raises(ollama.ResponseError) as failure:
        server.ollama.show("absent")
    assert failure.value.status_code == 404


def test_a_stores_models_keep_their_names_and_modelfiles(roomd, tiny_model, tmp_path):
    store = OllamaStore(tmp_path / "models")
    names = ["hf.co/own/repo-GGUF:Q8_0", "tiny:latest"]
    for name in names:
        store.add(name, model=tiny_model, system="Be brief.", params={"num_predict": 3})
    server = roomd(models=store.path)
    assert [entry.model for entry in server.ollama.list().models] == names
    assert "num_predict" in server.ollama.show("tiny").parameters
    assert [server.ollama.chat(name, HI).eval_count for name in names] == [3, 3]


def test_vs_code(server):
    version = server.get("/api/version").expect()["version"]
    assert [int(number) for number in version.split(".")] >= [0, 6, 4]
    contexts = {}
    for entry in server.get("/api/tags").expect()["models"]:
        shown = server.post("/api/show", {"model": entry["model"]}).expect()
        info = shown["model_info"]
        if "tools" in shown["capabilities"]:
            context = info[f"{info['general.architecture']}.context_length"]
            contexts[info["general.basename"]] = context
    assert contexts == {"agent": 4096, "ext": 1234}
    server.post(CHAT, chat(model="agent:latest", tools=[WEATHER])).expect()


def test_home_assistant(server):
    history = [
        ollama.Message(role="system", content="You run a house."),
        ollama.Message(role="user", content="Is it cold?"),
        ollama.Message(role="assistant", content=None, tool_calls=[CALL]),
    ]
    asked = {"tools": [WEATHER], "keep_alive": "-1s", "options": {"num_ctx": 8192.0}}

    def tokens(result):
        messages = [*history, ollama.Message(role="tool", content=result)]
        *_, last = server.ollama.chat("agent:latest", messages, stream=True, think=False, **asked)
        assert last.done
        return last.prompt_eval_count

    assert tokens("123") == tokens("1") + 2
    assert stay(server, "agent:latest") > timedelta(days=20 * 366)


def test_zed(server):
    for entry in server.get("/api/tags").expect()["models"]:
        details = entry["details"]
        texts = [entry[name] for name in ("name", "modified_at", "digest")]
        texts += [details[n] for n in ("format", "family", "parameter_size", "quantization_level")]
        assert {type(text) for text in texts} == {str} and type(entry["size"]) is int
    options = dict.fromkeys(["num_predict", "top_p"]) | {"num_ctx": 16384, "stop": []}
    messages = [
        *HI,
        {"role": "assistant", "content": "", "tool_calls": [CALL], "thinking": None},
        {"role": "tool", "tool_name": "weather", "content": "Cold"},
    ]
    body = {"model": "agent:latest", "messages": messages, "stream": True, "keep_alive": -1}
    answer = server.post("/api/chat", body | {"options": options, "tools": [], "think": None})
    assert answer.headers["X-Roomd-Ignored"] == "options.num_ctx"
    lines = [json.loads(line) for line in answer.text.split("\n")[:-1]]
    for line in lines:
        assert (line["model"], line["message"]["role"]) == ("agent:latest", "assistant")
        kinds = [type(value) for value in (line["created_at"], line["message"]["content"])]
        assert kinds == [str, str] and line["done"] is (line is lines[-1])
    assert lines[-1]["eval_count"] == 3, "a null option leaves the name's own"


def test_open_webui(server):
    name = f"{EMBEDDER}:latest"
    table = "\n".join(f"{row},item {row},{row * 7}.50" for row in range(100))
    assert len(server.post("/api/embed", {"model": name, "input": [table]}).json["embeddings"]) == 1
    (entry,) = [e for e in server.get("/api/ps").expect()["models"] if e["model"] == name]
    assert datetime.fromisoformat(entry["expires_at"]) > datetime.now(UTC)
    answer = server.post("/api/generate", {"model": name, "keep_alive": 0, "prompt": ""}).expect()
    assert (answer["done"], answer["done_reason"]) == (True, "unload")
    assert name not in running(server)


def test_a_request_without_input_loads_or_unloads(roomd, tiny_model, embedding_model):
    server = roomd(tiny_model, embedding_model)
    assert server.ollama.chat("tiny", keep_alive=0).done_reason == "unload"
    assert server.ollama.ps().models == []
    assert server.ollama.generate("tiny").done_reason == "load"
    assert server.ollama.embed(EMBEDDER, []).embeddings == []
    assert room.loaded(server) == {"tiny", EMBEDDER}
    entry, budgeted = running(server)["tiny:latest"], room.model(server, "tiny")
    assert (entry.context_length, entry.size_vram) == (budgeted["context"], 0)
    assert entry.size > tiny_model.stat().st_size
    assert server.ollama.chat("tiny", [], keep_alive="0s").done_reason == "unload"
    assert server.ollama.embeddings(EMBEDDER, keep_alive=0).embedding == []
    assert room.loaded(server) == set()


@pytest.mark.parametrize("name", ["tiny", "tiny:latest"])
def test_a_model_whose_file_is_gone_can_be_unloaded(roomd, tiny_model, name):
    server = roomd(tiny_model)
    server.ollama.generate(name)
    (server.models_dir / "tiny.gguf").unlink()
    answer = server.post("/api/generate", {"model": name, "keep_alive": 0})
    if answer.status != 404:  # on a slow machine, the engine may have ended by itself
        assert (answer.expect()["model"], answer.json["done_reason"]) == (name, "unload")
    assert room.loaded(server) == set()
    assert server.post("/api/generate", {"model": name}).status == 404
    assert server.post("/api/generate", {"model": "tin:latest", "keep_alive": 0}).status == 404


def test_keep_alive_stands_in_for_idle_ttl(roomd, tiny_model):
    server = roomd(tiny_model, idle_ttl="10h")

    def hours_after(keep_alive):
        server.ollama.chat("tiny", HI, options=SHORT, keep_alive=keep_alive)
        return round(stay(server) / timedelta(hours=1), 1)

    asked = [None, 7200, "1h30m", "1800.0s", "3600", None, "1d", None]
    assert [hours_after(value) for value in asked] == [10, 2, 1.5, 0.5, 1, 10, 24, 24]
    assert hours_after("-1m") > 10**5
    server.post("/models/tiny/unload").expect()
    assert hours_after(None) == 10
    assert server.ollama.chat("tiny", HI, options=SHORT, keep_alive=0).eval_count == 2
    wait_until(lambda: room.model(server, "tiny")["state"] == "unloaded", "the unload")
    assert "keep_alive" in room.events(server, "unloading")[-1]["message"]


def test_keep_alive_neither_pins_nor_unpins(roomd, make_model, tiny_model):
    server = roomd(tiny_model, make_model("kept"), config="[model kept]\npinned = true\n")
    server.ollama.chat("kept", HI, options=SHORT, keep_alive=0)
    server.ollama.generate("tiny", keep_alive=-1)
    assert stay(server, "kept:latest") > timedelta(days=366)
    assert [room.model(server, name)["pinned"] for name in ("kept", "tiny")] == [True, False]


@pytest.mark.parametrize("stream", [False, True])
def test_pull_succeeds_for_a_model_that_is_here(server, stream):
    answer = server.ollama.pull("agent:latest", stream=stream)
    assert [line.status for line in (answer if stream else [answer])] == ["success"]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("hf.co/unsloth/Qwen3-8B-GGUF:Q4_K_M", "`roomctl pull unsloth/Qwen3-8B-GGUF:Q4_K_M`"),
        ("qwen3:8b", "`ollama pull qwen3:8b`"),
        ("hf.co/a/b; date", "`ollama pull NAME`"),
    ],
)
def test_pull_says_what_to_run(server, name, command):
    with pytest.raises(ollama.ResponseError, match=re.escape(command)):
        list(server.ollama.pull(name, stream=True))


def test_the_root_answers_programs_that_look_for_ollama_on_its_port(server):
    moved = {"Host": "localhost:11434"}
    assert server.get("/", headers=moved).text == "Ollama is running"
    assert server.request("HEAD", "/", headers=moved).status == 200
    for headers in ({}, moved | {"Accept": "text/html,*/*;q=0.8"}):
        assert server.get("/", headers=headers).headers["Content-Type"].startswith("text/html")


def test_an_external_engine_gets_requests_as_they_came_but_no_loads(server):
    assert server.ollama.generate("ext:latest", keep_alive=0).done_reason == "unload"
    server.ollama.show("ext")
    assert "ext" not in [event["name"] for event in room.events(server, "admitted")]
    assert server.ollama.generate("ext").done_reason == "load"
    assert running(server)["ext:latest"].context_length == 1234
    body = {"model": "ext:latest", "messages": HI}
    seen = server.post("/api/chat", body).expect()
    assert (seen["path"], json.loads(seen["body"])) == ("/api/chat", body | {"model": "ext"})
    lines = {"send": '{"done":true}\n', "type": "application/x-ndjson", "stream": True}
    assert server.post("/api/chat", body | lines).text == lines["send"]


@pytest.mark.parametrize("path", ["/api/chat", "/api/generate", "/api/embed"])
def test_an_external_engine_without_ollamas_routes_is_explained(server, path):
    body = {"model": "ext", "messages": HI, "prompt": "Hi", "input": "Hi", "status": 404}
    for reply in ({"error": {"message": "File Not Found"}}, {"detail": "Not Found"}):
        message = server.post(path, body | {"reply": reply}).expect(400)["error"]
        assert all(words in message for words in ("'ext'", path, "/v1"))
    its_own = {"error": "model 'ext' not found"}
    assert server.post(path, body | {"reply": its_own}).expect(404) == its_own
