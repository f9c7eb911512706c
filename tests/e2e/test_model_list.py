"""What /v1/models says about each model, and how a request's `model` finds one."""

import pytest

from harness import wait_until
from harness.room import load
from harness.tensors import with_tensors

CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
RANKING = {"query": "a", "documents": ["b"]}


def listed(server):
    return {model["id"]: model for model in server.get("/v1/models").expect()["data"]}


@pytest.fixture(scope="module")
def mixed(module_roomd, tiny_model, embedding_model, rerank_model):
    config = (
        f"[model a-ranker]\npath = {rerank_model}\n[model b-embedder]\npath = {embedding_model}\n"
        "[model c-external]\ncommand = /bin/false ${PORT}\nhost_bytes = 1MiB\n"
        f"[model hidden]\npath = {tiny_model}\nlisted = false\ncontext = 512\n"
    )
    return module_roomd(tiny_model, config=config)


def test_generating_models_come_first_with_kind_and_capabilities(mixed):
    assert [(name, each["kind"], each["capabilities"]) for name, each in listed(mixed).items()] == [
        ("tiny", "generate", ["completion"]),
        ("c-external", "external", []),
        ("b-embedder", "embed", ["embedding"]),
        ("a-ranker", "rerank", ["rerank"]),
    ]


def test_an_entry_describes_its_file(mixed, embedding_model):
    entry = listed(mixed)["b-embedder"]
    size = embedding_model.stat().st_size
    assert (entry["path"], entry["size_bytes"]) == (str(embedding_model), size)
    meta = entry["meta"]
    assert (meta["n_ctx"], meta["n_embd"], meta["n_vocab"], meta["size"]) == (512, 384, 30522, size)
    assert listed(mixed)["tiny"]["quantization"] == "F32"
    assert listed(mixed)["c-external"]["meta"] == {}


def test_the_state_is_current(mixed):
    def states(name):
        entry = listed(mixed)[name]
        assert entry == mixed.get(f"/v1/models/{name}").expect()
        return entry["state"], entry["status"]

    load(mixed, "tiny").expect()
    assert states("tiny") == ("ready", {"value": "loaded"})
    mixed.post("/models/tiny/unload").expect()
    assert states("tiny") == ("unloaded", {"value": "unloaded"})
    assert load(mixed, "c-external").status >= 500
    wait_until(lambda: listed(mixed)["c-external"]["state"] == "failed")
    assert states("c-external") == ("failed", {"value": "unloaded", "failed": True})


def test_a_hidden_model_answers_to_its_name(mixed):
    def in_budget():
        return "hidden" in [model["id"] for model in mixed.get("/budget").expect()["models"]]

    assert not in_budget()
    assert mixed.get("/v1/models/hidden").expect()["context_length"] == 512
    mixed.post(CHAT, HELLO | {"model": "hidden"}).expect()
    assert in_budget() and "hidden" not in listed(mixed)


@pytest.mark.parametrize("name", ["tiny:latest", "TINY.gguf"])
def test_the_answer_repeats_another_spelling(mixed, name):
    assert mixed.post(CHAT, HELLO | {"model": name}).expect()["model"] == name


@pytest.mark.parametrize("absent", [{}, {"model": None}, {"model": ""}], ids=str)
def test_without_a_name_the_only_model_of_the_kind_answers(mixed, absent):
    assert mixed.post(CHAT, HELLO | absent).expect()["model"] == "tiny"
    assert mixed.post("/v1/embeddings", {"input": "a"} | absent).expect()["model"] == "b-embedder"
    assert mixed.post("/v1/rerank", RANKING | absent).expect()["model"] == "a-ranker"
    assert mixed.post("/v1/messages/count_tokens", HELLO | absent).expect()["input_tokens"]


def test_among_several_default_model_decides(roomd, tiny_model, embedding_model):
    config = f"[model other]\npath = {tiny_model}\n"
    server = roomd(tiny_model, embedding_model, config=config)
    error = server.post(CHAT, HELLO).expect(400)["error"]
    assert error["param"] == "model"
    assert "default_model chooses among 'other', 'tiny'" in error["message"]
    assert "'rerank'" in server.post("/v1/rerank", RANKING).expect(400)["error"]["message"]

    server = roomd(
        tiny_model, embedding_model, config=config, default_model=f"{embedding_model.stem}, tiny"
    )
    assert server.post(CHAT, HELLO).expect()["model"] == "tiny"
    (server.models_dir / "tiny.gguf").unlink()
    assert "default_model: " in server.post(CHAT, HELLO).expect(404)["error"]["message"]


def test_no_other_model_stands_in_for_an_external_default(roomd, tiny_model):
    config = "[model x]\ncommand = /bin/false ${PORT}\nhost_bytes = 1MiB\n"
    server = roomd(tiny_model, config=config, default_model="x")
    assert "'x' is an external engine" in server.post(CHAT, HELLO).expect(400)["error"]["message"]


def test_a_namesake_takes_neither_the_id_nor_the_engine(roomd, tiny_model, make_model):
    server = roomd(tiny_model, config="[model tiny]\nalias = chat\npinned = true\n")
    pid = load(server, "chat").expect()["pid"]
    (server.models_dir / "a").mkdir()
    (server.models_dir / "a/tiny.gguf").symlink_to(make_model("tiny", context=256))
    assert list(listed(server)) == ["a/tiny", "tiny"]
    assert load(server, "chat").expect()["pid"] == pid
    server.stop()
    server.start()
    contexts = {name: each["context_length"] for name, each in listed(server).items()}
    assert contexts == {"a/tiny": 256, "tiny": 2048}


@pytest.mark.parametrize("text", ['{"version": 2, "models": []}', '{"version": 1}', "", "[\0"])
def test_ids_of_a_later_release_or_damaged_ones_are_put_aside(roomd, tiny_model, tmp_path, text):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/ids.json").write_text(text)
    server = roomd(tiny_model, state_dir=tmp_path / "kept")
    assert list(listed(server)) == ["tiny"]
    assert (tmp_path / "kept/ids.json.unreadable").read_text() == text
    server.wait_for_log("ids.json.unreadable")


def test_an_engine_whose_model_is_gone_ends(roomd, tiny_model):
    server = roomd(tiny_model, pinned="true")
    server.add_copy(tiny_model, "brief")
    kept = load(server, "tiny").expect()["pid"]
    load(server, "brief").expect()
    (server.models_dir / "brief.gguf").unlink()
    wait_until(lambda: server.children() == [kept], "the engine to end")
    assert listed(server)["tiny"]["state"] == "ready"


def test_reranking_needs_a_scoring_head(roomd, tiny_model, embedding_model, rerank_model, tmp_path):
    classifier = dict.fromkeys(["cls.output.weight", "cls.output.bias"])
    headless = with_tensors(rerank_model, tmp_path / "headless.gguf", classifier)
    server = roomd(tiny_model, embedding_model, rerank_model, headless, pooling="rank")
    for name in ("tiny", embedding_model.stem, "headless"):
        error = server.post("/v1/rerank", RANKING | {"model": name}).expect(422)["error"]
        assert "no scoring head" in error["message"] and "pooling = rank" in error["message"]
    assert server.children() == []
    assert server.post("/v1/rerank", RANKING).expect()["model"] == rerank_model.stem


def test_a_context_for_all_is_reported_only_where_it_holds(roomd, tiny_model, embedding_model):
    external = "command = /bin/false ${PORT}\nhost_bytes = 1MiB\n"
    config = f"[roomd]\ncontext = 256k\n[model x]\n{external}[model y]\n{external}context = 512\n"
    models = listed(roomd(tiny_model, embedding_model, config=config))
    assert {
        name: (
            each.get("context_length"),
            each["meta"].get("n_ctx"),
            each["meta"].get("n_ctx_train"),
        )
        for name, each in models.items()
    } == {
        "tiny": (262144, 262144, 2048),
        embedding_model.stem: (512, 512, 512),
        "x": (None, None, None),
        "y": (512, 512, None),
    }
